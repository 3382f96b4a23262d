"""What launches and waits touch, and which transfers each `wait_tensor` finds.

PyTorch lists each launch's work under the storage of each of its results, and a send's also under
the storage that it sends. A wait takes all that is listed under its tensor's storage off that one
list, and waits for it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from schedproof.specs.fx.aliases import places_of
from schedproof.specs.fx.batches import is_batch
from schedproof.specs.fx.effects import Effects, Result
from schedproof.specs.fx.footprint import Footprint, WorkList
from schedproof.specs.fx.records import NodeRecord, refs
from schedproof.specs.fx.sharing import SHARED, unseen_sharing
from schedproof.specs.fx.value import Value
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.transports import GLOO

#: Gives the accesses of a node that reads the first places and writes the second.
_Accessing = Callable[[Iterable[Place], Iterable[Place]], list[Access]]

#: Out of place, these clone their input at the launch, and then work on the clone.
_CLONING = ("all_reduce", "all_reduce_coalesced", "broadcast")


class Communication(NamedTuple):
    """A launch's or a wait's share of a `Footprint`."""

    accesses: list[Access]
    transfer: list[Access]
    storages: list[WorkList]


def communication(
    node: NodeRecord,
    effects: Effects,
    values: Mapping[str, Value],
    inputs: Sequence[Place],
    written: Sequence[Place],
    touch: _Accessing,
    listed: Mapping[str, bool],
) -> Communication:
    """`listed` is from `listed_storages`."""
    result = values[node.name]
    if effects.launch is None:
        written = _filled_by_the_caller(node, result, inputs, listed)
        return Communication(touch((), written), [], [_list(result)])
    lists = [_list(item) for item in result.items or [result]]
    if effects.packs and effects.collective in _CLONING:
        return Communication(touch(inputs, ()), touch((), result.places), lists)
    if effects.collective == "isend":
        sent = [values[name] for name in refs(effects.launch[0].of(node))]
        lists += [_sent_list(node, value) for value in sent if value.storage != result.storage]
    transfer = touch(inputs, [*result.places, *written])
    if not effects.packs:
        cause = f"how {node.name} treats a tensor that is not contiguous; hand it one that is"
        transfer = [Access(place.or_gaps(cause), mode) for place, mode in transfer]
    return Communication([], transfer, lists)


def listed_storages(
    nodes: Sequence[NodeRecord], effects: Mapping[str, Effects], values: Mapping[str, Value]
) -> dict[str, bool]:
    """Each storage that a launch sends or fills in place, and whether the graph surely made it."""
    listed = {}
    for node in nodes:
        own = effects[node.name]
        if own.launch is None or own.blocking:
            continue
        arguments = own.launch[:1] if own.collective == "isend" else own.writes
        for place in places_of(refs([each.of(node) for each in arguments]), values):
            listed[place.buffer] = False
    # An unknown call may launch into whatever it can reach.
    if listed and not any(each.opaque for each in effects.values()):
        for node in nodes:
            if node.name in listed and node.kind.startswith("call"):
                listed[node.name] = effects[node.name].result is Result.FRESH
    return listed


def _filled_by_the_caller(
    wait: NodeRecord, value: Value, inputs: Sequence[Place], listed: Mapping[str, bool]
) -> list[Place]:
    """Unless a launch returned the wait's argument, a transfer may have begun before the graph."""
    if value.launched:
        return []
    alone = f"which transfer {wait.name} waits for, since no node launches it"
    beside = f"whether {wait.name} also ends a transfer of the caller's; wait on a launch's result"
    return [
        place.or_beyond(beside).or_nothing(beside)
        if place.buffer in listed
        else place.or_beyond(alone)
        for place in inputs
        if not listed.get(place.buffer)
    ]


def _sent_list(node: NodeRecord, value: Value) -> WorkList:
    own = _list(value)._replace(sent=True)
    if "c10d_functional.isend" in node.target:
        return own
    cause = f"whether a wait on what {node.name} sends also waits for it; send a clone"
    return own._replace(storage=f"what {node.name} sends", cause=cause)


def _list(value: Value) -> WorkList:
    perhaps = dict.fromkeys([value.storage, *(place.buffer for place in value.places)])
    cause = next((place.widening.cause for place in value.places if place.widening), "")
    return WorkList(value.storage, tuple(perhaps), cause=cause if len(perhaps) > 1 else "")


def add_shared_lists(footprints: Sequence[Footprint], families: Mapping[str, int]) -> None:
    """Inputs of different families (see `sources`) may have one storage, and so one list."""
    used = {
        families[name]
        for footprint in footprints
        for each in footprint.storages
        for name in each.perhaps
        if name in families
    }
    for footprint in footprints if len(used) > 1 else ():
        for index, each in enumerate(footprint.storages):
            if name := next(filter(families.__contains__, each.perhaps), None):
                cause = each.cause or unseen_sharing(name)
                footprint.storages[index] = each._replace(
                    perhaps=(*each.perhaps, SHARED), cause=cause
                )


def copied_by_waits(footprints: Sequence[Footprint]) -> dict[str, set[str]]:
    """For each wait that on gloo may copy a launch's results into place, their storages."""
    siblings: dict[str, set[str]] = {}
    for footprint in footprints:
        if footprint.effects.collective in GLOO.copied_by_waits and len(footprint.storages) > 1:
            results = {each.storage for each in footprint.storages}
            siblings |= dict.fromkeys(results, results)
    return {
        footprint.node.name: set().union(*found)
        for footprint in footprints
        if footprint.effects.wait
        if (found := [siblings[each] for each in footprint.storages[0].perhaps if each in siblings])
    }


class FoundWork(NamedTuple):
    """As `Listed`, with the launch known by position."""

    launch: int
    by_input: bool
    doubt: str


class WorkLists:
    """Keeps PyTorch's lists through one order of the nodes, which are known by position.

    A blocking launch is on none: it ends its own transfer, and no other.
    """

    def __init__(self, footprints: Sequence[Footprint]) -> None:
        self._footprints = footprints
        #: What no wait has surely taken, under each storage that it may be listed under.
        self._listed: dict[str, dict[tuple[int, WorkList], None]] = defaultdict(dict)
        self.found: dict[int, list[FoundWork]] = {}
        for index, footprint in enumerate(footprints):
            if footprint.effects.wait:
                self.found[index] = self._take(footprint.node, footprint.storages[0])
            elif not footprint.effects.blocking:
                for each in footprint.storages:
                    for name in each.perhaps:
                        self._listed[name][index, each] = None

    def assumptions(self) -> Iterator[str]:
        """What the lists hold when the graph starts, which it cannot show."""
        yield "no input is in flight, unless the graph waits on it"
        nodes = [footprint.node for footprint in self._footprints]
        waits = {self._footprints[wait].storages[0].storage: wait for wait in reversed(self.found)}
        for node in nodes:
            if node.kind not in ("placeholder", "get_attr") or node.name not in waits:
                continue
            if sends := [nodes[at].name for at, each in self._listed[node.name] if each.sent]:
                yield (
                    f"on gloo, each run gets a new {node.name}: PyTorch keeps {sends[0]} listed "
                    f"under it, so the next run's {nodes[waits[node.name]].name} would wait for "
                    "that send a second time, and hang"
                )

    def stale_sends(self) -> list[str]:
        """The sends that stay listed under a storage with a result that nothing has waited on."""
        return [
            self._footprints[launch].node.name
            for listed in self._listed.values()
            if not all(each.sent for _, each in listed)
            for launch, each in listed
            if each.sent
        ]

    def returned_sends(self, output: NodeRecord) -> list[str]:
        """The sends whose results, or aliases of them, are among the graph's."""
        held, sends = set(output.inputs), []
        for node, effects, *_ in reversed(self._footprints):
            if node.name not in held:
                continue
            if effects.collective == "isend":
                sends.append(node.name)
            if effects.result is not Result.FRESH:
                held.update(node.inputs)
        return sends

    def _take(self, wait: NodeRecord, own: WorkList) -> list[FoundWork]:
        found = []
        for launch, each in {key: None for name in own.perhaps for key in self._listed[name]}:
            doubt = ""
            if each.storage == own.storage:
                for name in each.perhaps:
                    del self._listed[name][launch, each]
                doubt = self._beside_other_results(launch)
            else:
                other = self._footprints[launch].node.name
                doubt = own.cause or each.cause or f"whether {wait.name} is on {other}'s storage"
            found.append(FoundWork(launch, each.sent, doubt))
        return found

    def _beside_other_results(self, launch: int) -> str:
        """A declared launch may start a transfer for each result, so only its last wait is sure."""
        node, effects, _, _, lists = self._footprints[launch]
        results = (each for each in lists if each.storage and not each.sent)
        if effects.declared and any((launch, e) in self._listed[e.storage] for e in results):
            return (
                f"whether the results of {node.name} arrive together; wait on each before any use"
            )
        return ""


def awaited_launches(footprints: Sequence[Footprint]) -> dict[int, list[int]]:
    """For each wait, the launches that it surely finds under one of their results."""
    return {
        wait: [each.launch for each in found if not (each.by_input or each.doubt)]
        for wait, found in WorkLists(footprints).found.items()
    }


class WaitOrder(NamedTuple):
    """What a reorder must keep, so that each wait does the same under any transport."""

    #: For each launch and wait, the earlier waits that it must not pass.
    above: dict[int, set[int]]
    #: For each wait, what the transfers touch that it may end.
    ended: dict[int, list[Access]]


def wait_order(footprints: Sequence[Footprint]) -> WaitOrder:
    """For graphs whose batches are not spelt out, and so count as unknown calls."""
    found = WorkLists(footprints).found
    order = WaitOrder({}, {})
    last_waits: dict[str, int] = {}
    #: What the batches touch, under each storage that they may be listed under.
    batches: dict[str, list[Access]] = defaultdict(list)
    for index, footprint in enumerate(footprints):
        if is_batch(footprint.node):
            for name in {place.buffer for place, _ in footprint.accesses}:
                batches[name] += footprint.accesses
        if not footprint.storages:
            continue
        names = [name for each in footprint.storages for name in each.perhaps]
        order.above[index] = {last_waits[name] for name in names if name in last_waits}
        if index in found:
            last_waits.update(dict.fromkeys(names, index))
            ended = [footprints[each.launch].transfer for each in found[index]]
            ended += [batches[name] for name in names]
            order.ended[index] = list(dict.fromkeys(each for some in ended for each in some))
    return order
