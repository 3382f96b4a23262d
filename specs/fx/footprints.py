"""What each node of one rank reads and writes. No footprint depends on the order of the nodes.

A storage has two buffers, its data and its shape. Three more stand for what is not memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from schedproof.specs.fx.aliases import Place, Value, places_of, values_of, whole
from schedproof.specs.fx.behaviour import Effects, Parameter, Result
from schedproof.specs.fx.effects import effects_of
from schedproof.specs.fx.overrides import COPIES_PAST_VIEW, READS_PAST_VIEW, TAKES_SHAPES, calls
from schedproof.specs.fx.records import TRANSFER, NodeRecord, Ref, refs
from schedproof.specs.plan.columns import Mode
from schedproof.specs.plan.task import LIMIT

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
    node, and a blocking launch itself touches what its transfer does.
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
    node = launch.node
    if not split:
        return [launch._replace(accesses=[*launch.accesses, *launch.transfer], transfer=())]
    end = NodeRecord(
        f"{node.name}'s return",
        node.kind,
        node.target,
        inputs=(node.name,),
        stack_trace=node.stack_trace,
    )
    # It waits for its own transfer, and for no other into the same storage.
    own = [node.name + TRANSFER]
    return [launch._replace(storages=own), Footprint(end, Effects(wait=True), (), (), own)]


def _surely(effects: Effects) -> Effects:
    if effects.opaque:
        return Effects(reads=False, operands=())
    return effects._replace(result=Result.FRESH)


def _all_of(buffer: str, mode: int) -> Access:
    return buffer, 0, LIMIT, mode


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
            inputs = whole(inputs)
        active = effects.active(node)
        written = self._places(node, effects.writes) if active else []
        storages: list[str] = []
        transfer: list[Access] = []
        result = self.values[node.name]
        if effects.launch is not None:
            storages = [item.storage for item in result.items or [result]]
            transfer = self._data(inputs, [*result.places, *written])
            accesses = []
        elif effects.wait:
            storages = [result.storage]
            written = whole(inputs)
            # Unless a launch returned its argument, the transfer may have begun before this graph.
            accesses = [] if result.launched else self._data((), written)
        else:
            written = inputs if effects.opaque else written
            read = inputs if effects.reads else self._read_as_numbers(node, effects)
            accesses = self._data(read, written)

        reshapes = self._reshapes(node, effects)
        if self.reshaped:
            accesses += self._shapes(inputs, reshapes)
            transfer += self._shapes(transfer, ())
        if effects.random and active:
            accesses.append(_all_of(GENERATOR, _WRITE))
        if self.has_opaque:
            if effects.opaque or self._is_reachable([*written, *reshapes]):
                accesses.append(_all_of(UNSEEN, _WRITE))
            elif storages or self._is_reachable(inputs) or any(a[3] == _WRITE for a in accesses):
                accesses.append(_all_of(UNSEEN, _READ))
        if self.has_barrier and node.kind.startswith("call"):
            accesses.append(_all_of(MODES, _WRITE if effects.barrier else _READ))
        if effects.writes and self._edits_a_list(node):
            effects = effects._replace(unmodelled=True)
        return Footprint(node, effects, accesses, transfer, storages)

    def _read_as_numbers(self, node: NodeRecord, effects: Effects) -> list[Place]:
        """A node that takes a view or a size still reads a tensor that it is given as an index."""
        if effects.result is Result.ITEM and not (
            type(node.args[1]) in (int, slice) and self._takes_a_list(node)
        ):
            # `x[i]` on a tensor may gather.
            return places_of(node.inputs, self.values)
        if not effects.touched(node) or node.kind == "output" or calls(node, TAKES_SHAPES):
            return []
        named = [value for keyword, value in node.kwargs.items() if keyword != "self"]
        return places_of(refs([node.args[1:], named]), self.values)

    def _takes_a_list(self, node: NodeRecord) -> bool:
        first = node.args[0]
        return isinstance(first, Ref) and self.values[first.name].many

    def _edits_a_list(self, node: NodeRecord) -> bool:
        """What the list's elements alias would then depend on the order."""
        return node.target.startswith("_operator.") and self._takes_a_list(node)

    def _is_reachable(self, places: Iterable[Place]) -> bool:
        return any(place[0] in self.reachable for place in places)

    def _shapes(self, seen: Iterable[Place | Access], changed: Iterable[Place]) -> list[Access]:
        storages = {place[0] for place in changed}
        return [
            _all_of(f"the shape of {storage}", _WRITE if storage in storages else _READ)
            for storage in sorted({place[0] for place in seen} & self.reshaped)
        ]

    def _reading_past_view(
        self, nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]
    ) -> set[str]:
        readers = {node.name for node in nodes if calls(node, READS_PAST_VIEW)}
        copiers = {node.name for node in nodes if calls(node, COPIES_PAST_VIEW)}
        restrided = {
            place[0]
            for node in nodes
            if node.name in readers or effects[node.name].result is Result.RESTRIDED
            for place in places_of(node.inputs, self.values)
        }
        return readers | copiers if copiers & (restrided | self.reshaped) else readers

    def _data(self, read: Iterable[Place], written: Iterable[Place]) -> list[Access]:
        modes = dict.fromkeys(read, _READ)
        for place in written:
            modes[place] = _WRITE
        # Where strides can change, the traced ranges may be stale.
        return [
            _all_of(storage, mode) if storage in self.reshaped else (storage, start, stop, mode)
            for (storage, start, stop), mode in modes.items()
        ]

    def _reshapes(self, node: NodeRecord, effects: Effects) -> list[Place]:
        if effects.opaque:
            return places_of(node.inputs, self.values)
        return self._places(node, effects.reshapes)

    def _places(self, node: NodeRecord, parameters: Sequence[Parameter]) -> list[Place]:
        if not parameters:
            return []
        return places_of(refs([parameter.of(node) for parameter in parameters]), self.values)
