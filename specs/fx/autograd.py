"""What autograd keeps for each storage: one version counter, and one history for all its views.

Bytes that are apart do not part these. A write to one view makes a backward pass raise, if another
view was saved for it before. And a write of a value that needs gradients gives every view of that
storage a history. So where autograd may record a node, that node keeps its order with any write to
a storage that it is handed. Writes that autograd does not record only raise the counter, so they
commute. Nothing says which tensors an operator saves, so all these accesses are widened.

A node that saves nothing, such as a view, still keeps its order with a change of history. A view
learns of that only when it is next used, and until then it counts as a leaf, which may not be
written. The pieces of a split may not be used at all once the counter has risen, nor may a view
that was taken with gradients off, and no trace need show that an input is one of these. And when
`requires_grad_` is called on a base, its earlier views get a history only if the counter has risen
since they were taken.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from schedproof.specs.fx.effects import Effects, Result
from schedproof.specs.fx.footprint import Footprint
from schedproof.specs.fx.modes import perhaps_without_autograd, without_autograd
from schedproof.specs.fx.overrides import SETS_REQUIRES_GRAD, calls, keeps_elements
from schedproof.specs.fx.records import NodeRecord, Ref
from schedproof.specs.fx.value import SHAPE, Value
from schedproof.specs.fx.waits import copied_by_waits
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.program import PEERS
from schedproof.specs.ranks.region import Region

#: What comes before a storage's name in the name of this buffer.
VERSION = "autograd's version of "
#: The parts of that buffer.
_COUNTER, _HISTORY, _BOTH = Region(0, 1), Region(1, 1), Region(0, 2)
_DETACHES = frozenset({"detach"})


def starts_a_history(node: NodeRecord, effects: Effects) -> bool:
    """Its result, or a tensor that it changes, may require gradients though no argument does."""
    if node.requires_grad or (node.kwargs and node.kwargs.get("requires_grad")):
        return True
    if effects.reshapes:
        return bool(node.bodies) or calls(node, SETS_REQUIRES_GRAD)
    return effects.opaque and node.meta is None


def add_autograd(
    footprints: list[Footprint],
    values: Mapping[str, Value],
    taken: Callable[[Footprint], Iterable[Place]],
    *,
    shared: Iterable[str],
) -> set[str]:
    """Returns the nodes that autograd may record.

    `taken` gives all that a node is handed. The `shared` buffers may be one storage.
    """
    writes = {
        each.node.name: written
        for each in footprints
        if each.effects.writes or each.effects.reshapes or each.effects.opaque or each.effects.wait
        if (written := _written(each, taken(each)))
    }
    copied = copied_by_waits(footprints)
    writes |= {wait: buffers | writes.get(wait, set()) for wait, buffers in copied.items()}
    recorded, tracked = _recorded(footprints, values, writes, set(shared))
    if not (recorded or tracked):
        return recorded
    for index, each in enumerate(footprints):
        collective = each.effects.launch is not None and each.effects.collective not in PEERS
        if (collective or each.node.bodies or each.effects.opaque) and each.node.name in recorded:
            footprints[index] = each._replace(effects=each.effects._replace(differentiable=True))
    recorded |= _lasting_views(footprints, recorded) & tracked
    recorded.difference_update(_unpacking(footprints, values))
    _add_versions(footprints, values, taken, writes, recorded, set().union(*copied.values()))
    return recorded


def _unpacking(footprints: Sequence[Footprint], values: Mapping[str, Value]) -> Iterator[str]:
    """The nodes that take an element from a list, which Python does with no word to autograd."""
    batched = {each.node.name for each in footprints if each.node.step_of}
    for each in footprints:
        node, effects = each.node, each.effects
        if effects.result is Result.ITEM:
            source, index = node.args[:2]
            if isinstance(source, Ref) and values[source.name].many and type(index) is int:
                yield node.name
        elif not batched.isdisjoint(node.inputs):
            yield node.name


def _lasting_views(footprints: Sequence[Footprint], recorded: set[str]) -> set[str]:
    """The views that a recorded node or the caller gets.

    Even with gradients off, autograd notes in a view the version at which it was taken.
    """
    nodes = {each.node.name: each for each in footprints}
    pending = [*recorded, *(each.node.name for each in footprints if each.node.kind == "output")]
    reached: set[str] = set()
    while pending:
        for name in nodes[pending.pop()].node.inputs:
            aliases = name in nodes and nodes[name].effects.result is not Result.FRESH
            if aliases and name not in reached and not _ends_the_history(nodes[name].node):
                reached.add(name)
                pending.append(name)
    return {name for name in reached if nodes[name].effects.result is not Result.SAME}


def _add_versions(
    footprints: Sequence[Footprint],
    values: Mapping[str, Value],
    taken: Callable[[Footprint], Iterable[Place]],
    writes: dict[str, set[str]],
    recorded: set[str],
    copied: set[str],
) -> None:
    """`copied` are the buffers that waits write."""
    # Like a piece of a split, a wait's result may not be used once the counter has risen.
    brittle = copied | _with_brittle_views(footprints, values, taken, recorded)
    for each in footprints:
        if not each.transfer:
            continue
        # A transfer raises the counter of a new result too. Only its views can tell.
        filled = (place.buffer for place, mode in each.transfer if mode == Mode.WRITE)
        if results := brittle.intersection(filled):
            writes[each.node.name] = results | writes.get(each.node.name, set())
    if not (changed := set().union(*writes.values())):
        return
    handed = {
        each.node.name: buffers
        for each in footprints
        if each.node.name in recorded
        if (buffers := changed.intersection([place.buffer for place in taken(each)]))
    }
    watched = set().union(*handed.values())
    for each in footprints:
        name, launches = each.node.name, each.effects.launch is not None
        if name not in handed and name not in writes:
            continue
        for buffer in sorted(handed.get(name, ())):
            part = _BOTH if buffer in brittle or _may_save(each.effects) else _HISTORY
            each.accesses.append(_access(buffer, part, Mode.READ))
        for buffer in sorted(watched.intersection(writes.get(name, ()))):
            # gloo's threads raise the counter when they write, at any time until the wait.
            (each.transfer if launches else each.accesses).append(
                _access(buffer, _COUNTER, Mode.ACCUMULATE)
            )
            if name in recorded and not each.effects.wait:
                each.accesses.append(_access(buffer, _HISTORY, Mode.WRITE))


def _with_brittle_views(
    footprints: Sequence[Footprint],
    values: Mapping[str, Value],
    taken: Callable[[Footprint], Iterable[Place]],
    recorded: set[str],
) -> set[str]:
    """The buffers that may have a view which is no longer the same once the counter has risen."""
    off = perhaps_without_autograd((each.node, each.effects) for each in footprints)
    places: list[Place] = []
    for each in footprints:
        node, effects = each.node, each.effects
        views = effects.result not in (Result.FRESH, Result.SAME)
        if node.kind in ("placeholder", "get_attr"):
            places += values[node.name].places
        elif (
            (views and effects.many and node.name in recorded)
            or (views and node.name in off)
            or (effects.reshapes and calls(node, SETS_REQUIRES_GRAD))
        ):
            places += taken(each)
    return {place.buffer for place in places}


def _may_save(effects: Effects) -> bool:
    """Views and functional collectives need no tensor for their backward pass."""
    return effects.declared or (effects.reads and effects.launch is None)


def _written(footprint: Footprint, taken: Iterable[Place]) -> set[str]:
    """A change of shape raises the counter too, and so may a transfer into an argument."""
    handed = {place.buffer for place in taken}
    accesses = (*footprint.accesses, *footprint.transfer)
    changed = {place.buffer for place, mode in accesses if mode == Mode.WRITE}
    return {buffer for buffer in handed if not changed.isdisjoint((buffer, SHAPE + buffer))}


def _recorded(
    footprints: Sequence[Footprint],
    values: Mapping[str, Value],
    writes: Mapping[str, set[str]],
    shared: set[str],
) -> tuple[set[str], set[str]]:
    """The calls that autograd may record in any order, and the values that may need gradients."""
    starts = [each for each in footprints if starts_a_history(each.node, each.effects)]
    state = [held.name for each in footprints for held in each.node.state if held.requires_grad]
    if not starts and not state:
        return set(), set()
    off = without_autograd((each.node, each.effects) for each in footprints)
    users: dict[str, list[Footprint]] = defaultdict(list)
    #: For each buffer, the nodes and the state whose values lie in it, until it gets a history.
    holders: dict[str, list[str]] = defaultdict(list)
    for each in footprints:
        held = [record.name for record in each.node.state]
        for name in (*each.effects.touched(each.node), *held):
            users[name].append(each)
        for name in (each.node.name, *held) if writes else ():
            for place in values[name].places:
                holders[place.buffer].append(name)

    recorded: set[str] = set()
    #: Values that may require gradients, and those of them whose users are yet to be looked at.
    tracked: set[str] = set()
    pending = [*state, *(each.node.name for each in starts)]

    def record(node: NodeRecord, effects: Effects) -> None:
        # A body, or a function that we cannot see into, may switch gradients on again.
        unseen = node.bodies or effects.opaque or effects.declared
        if node.name in off and not (unseen or calls(node, SETS_REQUIRES_GRAD)):
            return
        recorded.add(node.name)
        if not (written := writes.get(node.name)):
            return
        if not shared.isdisjoint(written):
            written = written | shared
            shared.clear()
        for buffer in written:
            pending.extend(holders.pop(buffer, ()))

    for each in starts:
        record(each.node, each.effects)
    while pending:
        name = pending.pop()
        if name in tracked or not values[name].places:
            continue
        tracked.add(name)
        for user in users[name]:
            node, effects = user.node, user.effects
            if node.name in recorded:
                continue
            aliases = effects.result is not Result.FRESH
            if _ends_the_history(node) or not (effects.reads or aliases):
                continue
            record(node, effects)
            if node.name in recorded or aliases:
                pending.append(node.name)
    return recorded, tracked


def _ends_the_history(node: NodeRecord) -> bool:
    if node.target == "builtins.getattr":
        return node.args[1:] == ("data",)
    return calls(node, _DETACHES) and keeps_elements(node)


def _access(buffer: str, part: Region, mode: Mode) -> Access:
    cause = (
        f"what autograd saves of {buffer}, whose views share one version counter and one history; "
        "clone the views, or run these nodes under torch.no_grad()"
    )
    return Access(Place(VERSION + buffer, part).or_nothing(cause), int(mode))
