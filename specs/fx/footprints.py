"""What each node of one rank reads and writes. No footprint depends on the order of the nodes.

A storage has two buffers, its data and its shape. Others stand for what is not memory: the random
generator, what unknown operators keep, and those of `modes`, `autograd` and `sharing`.
"""

from collections.abc import Iterable, Mapping, Sequence

from schedproof.specs.fx.aliases import places_of, values_of
from schedproof.specs.fx.autograd import add_autograd
from schedproof.specs.fx.effects import Effects, Parameter, Result, unknown_effects
from schedproof.specs.fx.footprint import Footprint as Footprint
from schedproof.specs.fx.footprint import WorkList
from schedproof.specs.fx.modes import Modes
from schedproof.specs.fx.node_effects import effects_in
from schedproof.specs.fx.overrides import (
    COPIES_PAST_VIEW,
    DRAWS_UNLESS_COMPILED,
    READS_PAST_VIEW,
    SETS_REQUIRES_GRAD,
    TAKES_SHAPES,
    calls,
)
from schedproof.specs.fx.records import NodeRecord, Ref, refs
from schedproof.specs.fx.sharing import add_sharing, families_of
from schedproof.specs.fx.value import SHAPE, Value
from schedproof.specs.fx.views import is_basic_index, past_view
from schedproof.specs.fx.waits import add_shared_lists, communication, listed_storages
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place, Widening
from schedproof.specs.ranks.program import GENERATOR

#: Opaque nodes write it, and nodes with any effect read it.
UNSEEN = "unseen state"

_READ, _WRITE = int(Mode.READ), int(Mode.WRITE)


def footprints(nodes: Sequence[NodeRecord]) -> list[Footprint]:
    """One for each node. What a node is not known to touch is a widened access."""
    effects = effects_in(nodes)
    rank = _Rank(nodes, effects)
    found = [rank.footprint(node, effects[node.name]) for node in nodes]
    families = families_of(nodes, rank.values)
    recorded = add_autograd(found, rank.values, rank.taken, shared=families.keys())
    if families:
        add_sharing(found, families, rank.taken, rank.reshaped_by, recorded)
        add_shared_lists(found, families)
    return found


class _Rank:
    """Leaves out reads of shapes and of state that no node of the graph writes."""

    def __init__(self, nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> None:
        self.values: Mapping[str, Value] = values_of(nodes, effects)
        opaque = [node for node in nodes if effects[node.name].opaque]
        self.opaque = list(dict.fromkeys(effects[node.name].callee(node) for node in opaque))
        self.modes = Modes(nodes, effects)
        #: The storages whose strides may change, with why their traced ranges may be stale.
        self.reshaped = {
            place.buffer: _restrides(node, effects[node.name])
            for node in nodes
            for place in self._reshapes(node, effects[node.name])
        }
        attributes = [node.name for node in nodes if node.kind == "get_attr"]
        attributes += [held.name for node in nodes for held in node.state]
        attributes += [name for node in opaque for name in (node.name, *node.inputs)]
        #: What an opaque node can reach without being handed it: the module's attributes, and what
        #: any opaque node takes or returns, which it may keep. These may alias each other.
        self.reachable = {place.buffer for place in places_of(attributes, self.values)}
        self.copiers = self._copying_past_view(nodes, effects)
        self.listed = listed_storages(nodes, effects, self.values)

    def footprint(self, node: NodeRecord, effects: Effects) -> Footprint:
        inputs = self._inputs(node, effects)
        active = effects.active(node)
        written = self._places(node, effects.writes) if effects.writes and active else []
        storages: list[WorkList] = []
        transfer: list[Access] = []
        if effects.launch is not None or effects.wait:
            accesses, transfer, storages = communication(
                node, effects, self.values, inputs, written, self._data, self.listed
            )
            if effects.wait:
                written = inputs
        else:
            written = inputs if effects.opaque else written
            read = inputs if effects.reads else self._read_as_numbers(node, effects)
            accesses = self._data(read, written) if read or written else []

        reshapes = self._reshapes(node, effects)
        if self.reshaped:
            accesses += self._shapes(inputs, reshapes)
            transfer += self._shapes([access.place for access in transfer], ())
        if effects.random and active:
            accesses.append(Access(_generator(node), _WRITE))
        if self.opaque:
            unseen = Place(UNSEEN).or_nothing(unknown_effects(self.opaque))
            if effects.opaque or self._is_reachable([*written, *reshapes]):
                accesses.append(Access(unseen, _WRITE))
            elif storages or self._is_reachable(inputs) or any(a.mode == _WRITE for a in accesses):
                accesses.append(Access(unseen, _READ))
        if effects.opaque:
            cause = unknown_effects([effects.callee(node)])
            accesses = [Access(place.or_nothing(cause), mode) for place, mode in accesses]
        accesses += self.modes.accesses(node, effects)
        if effects.writes and self._edits_a_list(node):
            effects = effects._replace(unmodelled=True)
        return Footprint(node, effects, accesses, transfer, storages)

    def taken(self, footprint: Footprint) -> list[Place]:
        """All that a node is handed, whether it reads it or not."""
        return self._inputs(footprint.node, footprint.effects)

    def reshaped_by(self, footprint: Footprint) -> list[Place]:
        return self._reshapes(footprint.node, footprint.effects)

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
        if node.kind == "output" or not node.inputs or calls(node, TAKES_SHAPES):
            return []
        named = [value for keyword, value in node.kwargs.items() if keyword != "self"]
        return places_of(refs([*node.args[1:], *named]), self.values)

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
                lineage = place.lineage and (f"{SHAPE}{place.lineage[0]}", *place.lineage[1:])
                cause = self.reshaped[place.buffer]
                shape = Place(SHAPE + place.buffer)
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
        if not effects.reshapes:
            return []
        places = self._places(node, effects.reshapes)
        if places and calls(node, SETS_REQUIRES_GRAD):
            # The flag may be as it was, and a transfer never looks at it.
            return [place.or_nothing(_restrides(node, effects)) for place in places]
        return places

    def _places(self, node: NodeRecord, parameters: Sequence[Parameter]) -> list[Place]:
        if not parameters:
            return []
        return places_of(refs([parameter.of(node) for parameter in parameters]), self.values)


def _generator(node: NodeRecord) -> Place:
    if not calls(node, DRAWS_UNLESS_COMPILED):
        return Place(GENERATOR)
    cause = (
        f"whether Inductor compiles {node.name}, which draws if it does not; keep draws in order"
    )
    return Place(GENERATOR).or_nothing(cause)


def _restrides(node: NodeRecord, effects: Effects) -> str:
    if effects.opaque:
        return unknown_effects([effects.callee(node)])
    if calls(node, SETS_REQUIRES_GRAD):
        return f"what autograd records after {node.name}; call it before the graph, or on a clone"
    return f"the layout that {node.name} leaves, since {node.operator} may change a tensor's shape"
