"""nvFuser's `idm` module: which axes of a fusion are known to run over the same indices.

It answers a user's questions. Neither the lowering nor a proof reads it, so `map_vals` cannot
change a kernel or a verdict.
"""

from __future__ import annotations

from enum import Enum, auto

from schedproof.core.fusion.correspondence import Partition, paired_axes
from schedproof.core.fusion.domains import history, inputs_of, outputs_of, transforms_of
from schedproof.core.fusion.view import Graph
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import Axis, AxisKind, Split

__all__ = ["DisjointSets", "IdMappingMode", "IdModel", "ValGraph"]


class IdMappingMode(Enum):
    """Which axes count as mapped. Only `exact` and `broadcast` are supported."""

    exact = auto()
    almost_exact = auto()
    broadcast = auto()
    permissive = auto()
    loop = auto()


class DisjointSets:
    """The classes of mapped axes. They follow later calls of `map_vals`."""

    def __init__(self, owners: dict[Axis, str]) -> None:
        self._owners, self._classes = owners, Partition(())

    def leader(self, axis: Axis) -> Axis:
        if not isinstance(axis, Axis) or axis not in self._owners:
            raise FusionError(f"{axis!r} was not an axis of the fusion when its IdModel was made")
        found: Axis = self._classes[axis]
        return found

    def join(self, one: Axis, other: Axis) -> bool:
        """Whether they were apart."""
        apart = not self.strict_are_mapped(one, other)
        self._classes.join(one, other)
        return apart

    def strict_are_mapped(self, entry0: Axis, entry1: Axis) -> bool:
        """Whether the two axes are mapped."""
        return self.leader(entry0) is self.leader(entry1)

    def __str__(self) -> str:
        members: dict[Axis, list[str]] = {}
        for axis, owner in self._owners.items():
            members.setdefault(self.leader(axis), []).append(f"{owner} {axis!r}")
        return "\n".join(f"{{{', '.join(each)}}}" for each in members.values())


class ValGraph:
    """Axes are mapped if an operation pairs them, or equal transforms make them of mapped axes."""

    def __init__(self, owners: dict[Axis, str], pairs: list[tuple[Axis, Axis]]) -> None:
        self._sets, self._steps = DisjointSets(owners), history(owners)
        for pair in pairs:
            self._sets.join(*pair)
        self._follow_transforms()

    def disjoint_val_sets(self) -> DisjointSets:
        """The classes of mapped axes."""
        return self._sets

    def map_vals(self, val0: Axis, val1: Axis) -> None:
        """Takes the caller's word that the two correspond."""
        self._sets.join(val0, val1)
        self._follow_transforms()

    def _follow_transforms(self) -> None:
        changed = True
        while changed:
            changed = False
            first: dict[object, tuple[Axis, ...]] = {}
            for step in self._steps:
                how = (step.factor, step.inner_split) if isinstance(step, Split) else type(step)
                made = outputs_of(step)
                twins = first.setdefault((how, *map(self._sets.leader, inputs_of(step))), made)
                for pair in zip(twins, made, strict=True):
                    changed |= self._sets.join(*pair)

    def __str__(self) -> str:
        return str(self._sets)


class IdModel:
    """Describes the fusion as it is scheduled at this moment."""

    def __init__(self, fusion: Graph) -> None:
        if not isinstance(fusion, Graph):
            raise FusionError(f"IdModel takes fd.fusion, not a {type(fusion).__name__}")
        self._owners: dict[Axis, str] = {}
        for tensor in fusion.made:
            made = (axis for step in transforms_of(tensor) for axis in outputs_of(step))
            self._owners |= dict.fromkeys((*tensor.root, *made), tensor.name)
        self._pairs = [pair for tensor in fusion.made for pair in paired_axes(tensor)]
        self._graphs: dict[IdMappingMode, ValGraph] = {}

    def maybe_build_graph(self, mode: IdMappingMode) -> ValGraph:
        """`broadcast` also maps a broadcast axis to what it is expanded to. `exact` does not."""
        if mode not in (IdMappingMode.exact, IdMappingMode.broadcast):
            raise FusionError(f"the mode {mode} is not supported: use exact or broadcast")
        if mode not in self._graphs:
            pairs = [
                (a, b)
                for a, b in self._pairs
                if mode is IdMappingMode.broadcast
                or (a.kind is AxisKind.BROADCAST) == (b.kind is AxisKind.BROADCAST)
            ]
            self._graphs[mode] = ValGraph(self._owners, pairs)
        return self._graphs[mode]

    def __str__(self) -> str:
        return "\n".join(f"{mode.name}:\n{graph}" for mode, graph in self._graphs.items())
