"""What each node of one rank reads and writes. No footprint depends on the order of the nodes.

A storage has two buffers, its data and its shape. Three more stand for what is not memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from schedproof.specs.fx.aliases import places_of, values_of
from schedproof.specs.fx.effects import Effects, Parameter, Result, unknown_effects
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.overrides import COPIES_PAST_VIEW, READS_PAST_VIEW, TAKES_SHAPES, calls
from schedproof.specs.fx.records import NodeRecord, Ref, refs
from schedproof.specs.fx.value import Value
from schedproof.specs.fx.views import is_basic_index, past_view
from schedproof.specs.fx.waits import communication
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place, Widening
from schedproof.specs.ranks.program import GENERATOR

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


def footprints(nodes: Sequence[NodeRecord]) -> list[Footprint]:
    """One for each node. What a node is not known to touch is a widened access."""
    effects = {node.name: effects_of(node) for node in nodes}
    rank = _Rank(nodes, effects)
    return [rank.footprint(node, effects[node.name]) for node in nodes]


class _Rank:
    """Leaves out reads of shapes and of state that no node of the graph writes."""

    def __init__(self, nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> None:
        self.values: Mapping[str, Value] = values_of(nodes, effects)
        opaque = [node for node in nodes if effects[node.name].opaque]
        self.opaque = list(dict.fromkeys(node.operator for node in opaque))
        self.barriers = list(dict.fromkeys(n.operator for n in nodes if effects[n.name].barrier))
        #: The storages whose strides may change, with why their traced ranges may be stale.
        self.reshaped = {
            place.buffer: _restrides(node, effects[node.name])
            for node in nodes
            for place in self._reshapes(node, effects[node.name])
        }
        attributes = [node.name for node in nodes if node.kind == "get_attr"]
        attributes += [held.name for node in nodes for held in node.state]
        attributes += [node.name for node in opaque]
        #: What an opaque node can reach without being handed it: the module's attributes, and the
        #: result of any opaque node, which may be state that it keeps. These may alias each other.
        self.reachable = {place.buffer for place in places_of(attributes, self.values)}
        self.copiers = self._copying_past_view(nodes, effects)

    def footprint(self, node: NodeRecord, effects: Effects) -> Footprint:
        inputs = self._inputs(node, effects)
        active = effects.active(node)
        written = self._places(node, effects.writes) if active else []
        storages: list[str] = []
        transfer: list[Access] = []
        if effects.launch is not None or effects.wait:
            accesses, transfer, storages = communication(
                node, effects, self.values, inputs, written, self._data
            )
            if effects.wait:
                written = inputs
        else:
            written = inputs if effects.opaque else written
            read = inputs if effects.reads else self._read_as_numbers(node, effects)
            accesses = self._data(read, written)

        reshapes = self._reshapes(node, effects)
        if self.reshaped:
            accesses += self._shapes(inputs, reshapes)
            transfer += self._shapes([access.place for access in transfer], ())
        if effects.random and active:
            accesses.append(Access(Place(GENERATOR), _WRITE))
        if self.opaque:
            unseen = Place(UNSEEN).or_nothing(unknown_effects(self.opaque))
            if effects.opaque or self._is_reachable([*written, *reshapes]):
                accesses.append(Access(unseen, _WRITE))
            elif storages or self._is_reachable(inputs) or any(a.mode == _WRITE for a in accesses):
                accesses.append(Access(unseen, _READ))
        if self.barriers and node.kind.startswith("call"):
            modes = Place(MODES).or_nothing(unknown_effects(self.barriers))
            accesses.append(Access(modes, _WRITE if effects.barrier else _READ))
        if effects.opaque:
            cause = unknown_effects([node.operator])
            accesses = [Access(place.or_nothing(cause), mode) for place, mode in accesses]
        if effects.writes and self._edits_a_list(node):
            effects = effects._replace(unmodelled=True)
        return Footprint(node, effects, accesses, transfer, storages)

    def _inputs(self, node: NodeRecord, effects: Effects) -> list[Place]:
        is_item = effects.result is Result.ITEM and type(node.args[1]) is int
        # Listing every piece of a split for each of them would cost quadratic time.
        if is_item and self._takes_a_list(node) and (item := self.values[node.name].places):
            return list(item)
        inputs = places_of(effects.touched(node), self.values)
        if node.state:
            inputs += places_of([held.name for held in node.state], self.values)
        if calls(node, READS_PAST_VIEW):
            return [place.elsewhere(node.name, past_view(node)) for place in inputs]
        if node.name in self.copiers:
            return [place.or_beyond(past_view(node)) for place in inputs]
        return inputs

    def _read_as_numbers(self, node: NodeRecord, effects: Effects) -> list[Place]:
        """A node that takes a view or a size still reads a tensor that it is given as an index."""
        if effects.result is Result.ITEM and not (
            type(node.args[1]) in (int, slice) and self._takes_a_list(node)
        ):
            return self._read_by_index(node)
        if node.kind == "output" or calls(node, TAKES_SHAPES):
            return []
        named = [value for keyword, value in node.kwargs.items() if keyword != "self"]
        return places_of(refs([node.args[1:], named]), self.values)

    def _read_by_index(self, node: NodeRecord) -> list[Place]:
        """`x[i]` gathers, unless `x` is a dense tensor and `i` gives a view of it."""
        if self.values[node.name].layout is not None:
            return []
        places = places_of(node.inputs, self.values)
        if not is_basic_index(node.args[1]):
            return places
        cause = f"whether {node.name} is a view, which the graph does not show; set meta['val']"
        return [place.or_nothing(cause) for place in places]

    def _takes_a_list(self, node: NodeRecord) -> bool:
        first = node.args[0]
        return isinstance(first, Ref) and self.values[first.name].many

    def _edits_a_list(self, node: NodeRecord) -> bool:
        """What the list's elements alias would then depend on the order."""
        return node.target.startswith("_operator.") and self._takes_a_list(node)

    def _is_reachable(self, places: Iterable[Place]) -> bool:
        return any(place.buffer in self.reachable for place in places)

    def _shapes(self, seen: Iterable[Place], changed: Iterable[Place]) -> list[Access]:
        """Each view has a shape of its own, so one buffer for a whole storage is a widening."""
        modes = dict.fromkeys(seen, _READ) | dict.fromkeys(changed, _WRITE)
        accesses = []
        for place, mode in modes.items():
            if place.buffer in self.reshaped:
                lineage = place.lineage and (f"the shape of {place.lineage[0]}", *place.lineage[1:])
                cause = self.reshaped[place.buffer]
                shape = Place(f"the shape of {place.buffer}")
                accesses.append(Access(shape._replace(widening=Widening(cause, lineage)), mode))
        return accesses

    def _copying_past_view(
        self, nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]
    ) -> set[str]:
        copiers = {node.name for node in nodes if calls(node, COPIES_PAST_VIEW)}
        restrided = {
            place.buffer
            for node in nodes
            if calls(node, READS_PAST_VIEW) or effects[node.name].result is Result.RESTRIDED
            for place in places_of(node.inputs, self.values)
        }
        return copiers if copiers & (restrided | self.reshaped.keys()) else set()

    def _data(self, read: Iterable[Place], written: Iterable[Place]) -> list[Access]:
        modes = dict.fromkeys(read, _READ)
        for place in written:
            modes[place] = _WRITE
        stale = self.reshaped
        return [
            Access(place.or_beyond(stale[place.buffer]) if place.buffer in stale else place, mode)
            for place, mode in modes.items()
        ]

    def _reshapes(self, node: NodeRecord, effects: Effects) -> list[Place]:
        if effects.opaque:
            return places_of(node.inputs, self.values)
        return self._places(node, effects.reshapes)

    def _places(self, node: NodeRecord, parameters: Sequence[Parameter]) -> list[Place]:
        if not parameters:
            return []
        return places_of(refs([parameter.of(node) for parameter in parameters]), self.values)


def _restrides(node: NodeRecord, effects: Effects) -> str:
    if effects.opaque:
        return unknown_effects([node.operator])
    return f"the layout that {node.name} leaves, since {node.operator} may change a tensor's shape"
