"""Carries one tensor's splits and merges to the others, along a spanning tree."""

from __future__ import annotations

from collections.abc import Collection

from schedproof.core.fusion import domains
from schedproof.core.fusion.correspondence import edge_keys, match, pairing
from schedproof.core.fusion.domains import Transform, ancestors, history, inputs_of, outputs_of
from schedproof.specs.fusion.tensors import (
    Axis,
    AxisKind,
    Fusion,
    FusionTensor,
    Merge,
    Split,
    Swizzle,
)

#: For each axis of the reference that survives: what it has become, and whether that is all of it.
_Carried = list[tuple[set[Axis], bool]]


def _carry(carried: _Carried, source: FusionTensor, target: FusionTensor) -> _Carried:
    pairs = pairing(source, target)
    side = source.root if target in source.producers else source.logical
    result = []
    for axes, complete in carried:
        above = ancestors(axes)
        leaving = [axis for axis in side if axis in above or axes & ancestors([axis])]
        if arrived := {pairs[axis] for axis in leaving if axis in pairs}:
            result.append((arrived, complete and len(arrived) == len(leaving)))
    return result


def spanning_tree(
    fusion: Fusion,
    reference: FusionTensor,
    *,
    axes: Collection[Axis] | None = None,
    within: Collection[FusionTensor] | None = None,
) -> list[tuple[FusionTensor, FusionTensor]]:
    """The hops, by Prim's algorithm, that keep the most of the reference's `axes`.

    Of equal hops the latest wins, so producers come before consumers.
    """
    consumers = fusion.consumers()
    queue: dict[FusionTensor, tuple[tuple[int, int], FusionTensor, _Carried]] = {}
    carried: _Carried = [({axis}, True) for axis in (reference.root if axes is None else axes)]
    tensor, visited = reference, {reference}
    hops: list[tuple[FusionTensor, FusionTensor]] = []
    while True:
        expands = carried or tensor is reference
        neighbours = consumers[tensor] + tensor.producers if expands else []
        for target in neighbours:
            if target in visited or (within is not None and target not in within):
                continue
            onward = _carry(carried, tensor, target)
            score = len(onward), sum(complete for _, complete in onward)
            if target not in queue or score > queue[target][0]:
                queue.pop(target, None)
                queue[target] = score, tensor, onward
        if not queue:
            return hops
        tensor = max(reversed(queue), key=lambda each: queue[each][0])
        _, source, carried = queue.pop(tensor)
        visited.add(tensor)
        hops.append((source, tensor))


class _Replay:
    """Rebuilds a tensor's loops after a neighbour's, reusing the transforms that it has."""

    def __init__(self, source: FusionTensor, target: FusionTensor) -> None:
        self.target = target
        self.named = edge_keys(source, target)
        self.pairs = pairing(source, target)
        self.earlier = history(target.loop)
        self.known = list(self.earlier)
        #: The transform that uses up each axis in the new nest, or None if it must stay a loop.
        self.fate: dict[Axis, Transform | None] = {}
        for axis in target.logical:
            self.keep(axis)

    def keep(self, axis: Axis) -> bool:
        """Adds what makes `axis` to the new nest, unless that needs an axis used otherwise."""
        needed = {each: step for step in history([axis]) for each in inputs_of(step)}
        if any(self.fate.get(each, step) is not step for each, step in needed.items()):
            return False
        self.fate |= needed
        return True

    def _forward(self, axis: Axis) -> Axis:
        """Follows merges with axes that the source does not have. No new merge is such a one."""
        for step in self.earlier:
            if isinstance(step, Merge) and axis in inputs_of(step):
                other = step.inner if axis is step.outer else step.outer
                if other not in self.named and axis in self.named:
                    axis = step.output
        return axis

    def counterpart(self, axis: Axis, *, create: bool) -> Axis | None:
        if axis in self.pairs:
            return self._forward(self.pairs[axis])
        if axis not in self.named or not (step := axis.definition):
            return None
        found = [self.counterpart(x, create=create) for x in inputs_of(step) if x in self.named]
        parts = tuple(part for part in found if part)
        if len(parts) < len(found):
            return None
        if isinstance(step, Swizzle):
            found_as = [(part.kind, part.extent) for part in parts]
            if found_as != [(AxisKind.ITERATION, axis.extent)] * 2:
                return None  # The target lacks, broadcasts or reduces one of the two.
        elif len(parts) < len(inputs_of(step)):
            return parts[0]
        twin = next((t for t in self.known if inputs_of(t) == parts and _alike(t, step)), None)
        if not twin:
            if not create:
                return None
            if isinstance(step, Split):
                twin = domains.split_axis(parts[0], step.factor, step.inner_split)
            elif isinstance(step, Swizzle):
                twin = domains.swizzle_axes(parts[0], parts[1], self.target.name)
            else:
                twin = domains.merge_axes(parts[0], parts[1], self.target.name)
            self.known.append(twin)
        return self._forward(outputs_of(twin)[outputs_of(step).index(axis)])

    def leaves(self, axis: Axis) -> list[Axis]:
        step = self.fate.get(axis)
        return [leaf for each in outputs_of(step) for leaf in self.leaves(each)] if step else [axis]


def _alike(one: Transform, other: Transform) -> bool:
    if isinstance(one, Split) and isinstance(other, Split):
        return (one.factor, one.inner_split) == (other.factor, other.inner_split)
    return type(one) is type(other)


def replay(source: FusionTensor, target: FusionTensor, position: int) -> tuple[list[Axis], int]:
    """Loops for `target` that follow the first `position` of `source`, and how many of them do."""
    if (matched := match(source, target, position)) is not None:
        return target.loop, matched
    nest = _Replay(source, target)
    leading = []
    for axis in source.loop[:position]:
        if axis in nest.named:
            twin = nest.counterpart(axis, create=True)
            if not twin or twin in nest.fate or not nest.keep(twin):
                break  # The target's rfactor has cut this axis another way.
            nest.fate[twin] = None
            leading.append(twin)
    earlier = [axis for axis in target.loop if nest.keep(axis)]
    later = [nest.counterpart(axis, create=False) for axis in source.loop[len(leading) :]]
    leaves = [leaf for axis in target.logical for leaf in nest.leaves(axis)]
    ordered = [*leading, *later, *earlier, *leaves]
    return list(dict.fromkeys(a for a in ordered if a is not None and a in leaves)), len(leading)
