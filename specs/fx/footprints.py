"""What each node of one rank reads and writes. No footprint depends on the order of the nodes.

A storage has two buffers, its data and its shape. Three more stand for what is not memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from schedproof.specs.columns import Mode
from schedproof.specs.fx.aliases import Place, Value, places_of, values_of
from schedproof.specs.fx.effects import Effects, Parameter, Result, effects_of
from schedproof.specs.fx.overrides import COPIES_PAST_VIEW, READS_PAST_VIEW
from schedproof.specs.fx.records import NodeRecord, refs
from schedproof.specs.task import LIMIT

#: A buffer, a range of it, and a `Mode`.
Access = tuple[str, int, int, int]

GENERATOR = "the random generator"
#: Opaque nodes write it, and nodes with any effect read it.
UNSEEN = "unseen state"
#: Barriers write it, and every other node reads it.
MODES = "the grad and autocast modes"

_READ, _WRITE = int(Mode.READ), int(Mode.WRITE)


class Footprint(NamedTuple):
    node: NodeRecord
    effects: Effects
    accesses: Sequence[Access]
    #: For a launch: what its transfer touches, at any time until it is waited for.
    transfer: Sequence[Access] = ()
    #: The storages that a launch fills, or that a wait waits on.
    storages: Sequence[str] = ()


def footprints(
    nodes: Sequence[NodeRecord], *, guesses: bool = True, split: bool = False
) -> list[Footprint]:
    """With `guesses`, all that a node may do. Without, only what it is known to do.

    With `split`, a wait follows each blocking launch. Without, there is one footprint for each
    node, and a blocking launch is marked unmodelled, since nothing then shows that it blocks.
    """
    effects = {node.name: effects_of(node) for node in nodes}
    if not guesses:
        effects = {name: _surely(e) if e.guessed else e for name, e in effects.items()}
    rank = _Rank(nodes, effects)
    found = []
    for node in nodes:
        footprint = rank.footprint(node, effects[node.name])
        found += _blocking(footprint, split=split) if footprint.effects.blocking else [footprint]
    return found


def _blocking(launch: Footprint, *, split: bool) -> list[Footprint]:
    node, effects = launch.node, launch.effects
    if not split:
        accesses = [*launch.accesses, *launch.transfer]
        return [Footprint(node, effects._replace(unmodelled=True), accesses, (), launch.storages)]
    end = NodeRecord(
        f"{node.name}'s return",
        node.kind,
        node.target,
        inputs=(node.name,),
        stack_trace=node.stack_trace,
    )
    waiting = Effects(reads=False, wait=True)
    return [launch, *(Footprint(end, waiting, (), (), [s]) for s in launch.storages[:1])]


def _surely(effects: Effects) -> Effects:
    if effects.opaque:
        return Effects(reads=False)
    return effects._replace(result=Result.FRESH, aliases=(), guessed=False)


class _Rank:
    """Leaves out reads of shapes and of state that no node of the graph writes."""

    def __init__(self, nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> None:
        self.values: Mapping[str, Value] = values_of(nodes, effects)
        self.has_opaque = any(e.opaque for e in effects.values())
        self.has_barrier = any(e.barrier for e in effects.values())
        self.reshaped = {
            place[0] for node in nodes for place in self._reshapes(node, effects[node.name])
        }
        attributes = [node.name for node in nodes if node.kind == "get_attr"]
        attributes += [held.name for node in nodes for held in node.state]
        attributes += [name for name, e in effects.items() if e.opaque]
        #: What an opaque node can reach without being handed it: the module's attributes, and the
        #: result of any opaque node, which may be state that it keeps. These may alias each other.
        self.reachable = {place[0] for place in places_of(attributes, self.values)}
        self.past_view = self._reading_past_view(nodes, effects)

    def footprint(self, node: NodeRecord, effects: Effects) -> Footprint:
        inputs = places_of(effects.touched(node), self.values)
        if node.state:
            inputs += places_of([held.name for held in node.state], self.values)
        if node.name in self.past_view:
            inputs = [(storage, 0, LIMIT) for storage, _, _ in inputs]
        active = effects.active(node)
        written = self._places(node, effects.writes) if effects.writes and active else []
        # `x[i]` on a tensor, unlike on a tuple, may gather.
        reads = effects.reads or (
            effects.result is Result.ITEM
            and (
                type(node.args[1]) not in (int, slice)
                or any(not self.values[name].many for name in node.inputs)
            )
        )
        storages: list[str] = []
        transfer: list[Access] = []
        result = self.values[node.name]
        if effects.launch is not None:
            storages = [item.storage for item in result.items or [result]]
            transfer = self._data(inputs, [*result.places, *written])
            reads, written = False, []
        elif effects.wait:
            storages = [result.storage]
            if not result.launched:
                # The transfer may have begun before this graph did.
                written = [(storage, 0, LIMIT) for storage, _, _ in inputs]
        elif effects.opaque:
            written = inputs
        accesses = self._data(inputs if reads else (), written)

        if self.reshaped:
            changed = {place[0] for place in self._reshapes(node, effects)}
            for storage in sorted({place[0] for place in inputs} & self.reshaped):
                mode = _WRITE if storage in changed else _READ
                accesses.append((f"the shape of {storage}", 0, LIMIT, mode))
            in_flight = sorted({access[0] for access in transfer} & self.reshaped)
            transfer += [(f"the shape of {storage}", 0, LIMIT, _READ) for storage in in_flight]
        if effects.random and active:
            accesses.append((GENERATOR, 0, LIMIT, _WRITE))
        if self.has_opaque and (
            effects.opaque
            or storages
            or any(mode == _WRITE for *_, mode in accesses)
            or any(place[0] in self.reachable for place in inputs)
        ):
            shared = effects.opaque or any(place[0] in self.reachable for place in written)
            accesses.append((UNSEEN, 0, LIMIT, _WRITE if shared else _READ))
        if self.has_barrier and node.kind.startswith("call"):
            accesses.append((MODES, 0, LIMIT, _WRITE if effects.barrier else _READ))
        return Footprint(node, effects, accesses, transfer, storages)

    def _reading_past_view(
        self, nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]
    ) -> set[str]:
        def calling(operators: frozenset[str]) -> set[str]:
            targets = {node.target for node in nodes}
            found = {target for target in targets if operators.intersection(target.split("."))}
            return {node.name for node in nodes if node.target in found and node.kind[:4] == "call"}

        readers, copiers = calling(READS_PAST_VIEW), calling(COPIES_PAST_VIEW)
        restrided = {
            place[0]
            for node in nodes
            if copiers and (node.name in readers or effects[node.name].result is Result.RESTRIDED)
            for place in places_of(node.inputs, self.values)
        }
        return readers | copiers if copiers & (restrided | self.reshaped) else readers

    def _data(self, read: Iterable[Place], written: Iterable[Place]) -> list[Access]:
        modes = dict.fromkeys(read, _READ)
        for place in written:
            modes[place] = _WRITE
        # Where strides can change, the traced ranges may be stale.
        return [
            (storage, 0, LIMIT, mode) if storage in self.reshaped else (storage, start, stop, mode)
            for (storage, start, stop), mode in modes.items()
        ]

    def _reshapes(self, node: NodeRecord, effects: Effects) -> list[Place]:
        if effects.opaque:
            return places_of(node.inputs, self.values)
        return self._places(node, effects.reshapes) if effects.reshapes else []

    def _places(self, node: NodeRecord, parameters: Sequence[Parameter]) -> list[Place]:
        return places_of(refs([parameter.of(node) for parameter in parameters]), self.values)
