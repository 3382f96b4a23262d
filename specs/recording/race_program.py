"""One rank's uses of memory, with the least order that CUDA, NCCL and gloo promise.

- Each thread and each stream is a queue. What a thread issues follows what it has itself done.
- NCCL runs one work at a time on each communicator: on the caller's stream if the call is not
  asynchronous, and otherwise on its own, after the caller's. A batch's parts run side by side.
- gloo's transfers end in any order, except that a barrier follows its group's collectives. That
  does not hold for a reduce-scatter, whose result only its wait copies out.
- Nothing orders one rank after another, since a small send or a root may finish alone.

Pinned memory is not reused under a copy, since its allocator notes each copy's stream itself.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place, Widening
from schedproof.specs.ranks.program import PEERS, Operator, Program
from schedproof.specs.ranks.region import Region
from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import NOWHERE, Act
from schedproof.specs.recording.allocator import CachingAllocator, Reuse
from schedproof.specs.recording.communicators import Communicator, communicator_of
from schedproof.specs.recording.handoffs import thread_stream
from schedproof.specs.recording.issued import Issued, IssueOrder
from schedproof.specs.recording.twins import POOLED_STREAMS

_ON_STREAMS = (e.Allocated, e.Ran, e.AwaitedMark, e.Started, e.AwaitedWork)
_INEXACT = "which bytes of a buffer an operator touches"


@dataclass(frozen=True)
class RaceProgram:
    #: Those that touch what another queue does, or that order two queues.
    issued: Sequence[Issued]
    #: Each reuse is a buffer that both its uses write.
    reuses: Mapping[str, Reuse]
    #: Where each of the device's streams was made, by its lane. The default one has no place.
    streams: Mapping[str, e.CallSite | None]
    #: Why there may be a race that the program does not show.
    doubt: str = ""

    def program(self, extra: Mapping[Issued, Iterable[Issued]] | None = None) -> Program:
        """`extra` gives further ones to wait for."""
        extra = extra or {}
        operators = [
            Operator(
                name=each.name,
                origin=each.act,
                stream=each.queue,
                after=[earlier.name for earlier in (*each.after, *extra.get(each, ()))],
                accesses=each.accesses,
            )
            for each in self.issued
        ]
        return Program(instructions=operators)


def race_program(rank: int, events: Sequence[e.TraceEvent]) -> RaceProgram:
    walk = _RaceWalk(rank)
    last_uses = {x.stream: at for at, x in enumerate(events) if isinstance(x, _ON_STREAMS)}
    closing = {at: stream for stream, at in last_uses.items() if stream != e.HOST_STREAM}
    for position, event in enumerate(events):
        walk.take(event)
        if position in closing:
            walk.order.close(str(closing[position]))
    issued = walk.order.issued
    _add_shared_accesses(issued)
    reuses = {f"reuse {k}": reuse for k, reuse in enumerate(walk.allocator.reuses)}
    for buffer, reuse in reuses.items():
        for use in (reuse.old_use, reuse.new_use):
            use.accesses.append(Access(Place(buffer), Mode.WRITE))
    awaited = {earlier for each in issued for earlier in each.after}
    kept = [each for each in issued if each.accesses or each.after or each in awaited]
    return RaceProgram(kept, reuses, walk.streams, walk.allocator.twins.doubt)


def _add_shared_accesses(issued: Sequence[Issued]) -> None:
    """A buffer that only one queue touches has no race."""
    queues: dict[int, set[str]] = defaultdict(set)
    for each in issued:
        for extent in (*each.reads, *each.writes):
            queues[extent.buffer].add(each.queue)
    for each in issued:
        for mode, extents in ((Mode.READ, each.reads), (Mode.WRITE, each.writes)):
            shared = (x for x in extents if x.length and len(queues[x.buffer]) > 1)
            each.accesses += [Access(_place(extent), mode) for extent in shared]


def _place(extent: e.Extent) -> Place:
    widening = None if extent.exact else Widening(_INEXACT, core=Region(extent.start, 1))
    region = Region(extent.start, extent.length, extent.repeats)
    return Place(f"buffer {extent.buffer}", region, widening)


class _RaceWalk:
    def __init__(self, rank: int) -> None:
        self.order = IssueOrder()
        self.allocator = CachingAllocator(self.order)
        self.streams: dict[str, e.CallSite | None] = {str(e.DEFAULT_STREAM): None}
        self._rank, self._thread = rank, thread_stream(e.MAIN_THREAD)
        self._sites: dict[int, e.CallSite] = {}
        self._groups: dict[int, e.NewGroup] = {}
        #: What must end before each mark, each work and each hand-off has come about.
        self._marks: dict[int, list[Issued]] = {}
        self._works: dict[int, list[Issued]] = {}
        self._handed: dict[int, list[Issued]] = {}
        #: The device's lanes that have had work since the last `synchronize`. If that was another
        #: thread's, a hand-off has come between, or else the sure part would have ended.
        self._busy: dict[str, None] = {}
        #: The latest work of each NCCL communicator, and its number.
        self._latest: dict[Communicator, list[Issued]] = {}
        self._numbers: dict[Communicator, int] = {}
        #: The collectives on host memory of each gloo group, since its last barrier.
        self._since_barrier: dict[int, list[Issued]] = defaultdict(list)

    def take(self, event: e.TraceEvent) -> None:
        match event:
            case e.Ran():
                act = Act(event.operator, self._sites[event.site])
                issued = self._add(self._lane(event.stream), act)
                self._touch(issued, event.reads, event.writes)
            case e.Allocated() if event.memory == "device":
                self._allocate(event)
            case e.Freed():
                self.allocator.free(event.buffer, detached=event.detached)
            case e.UsedOn():
                self.allocator.record(event.buffer, str(event.stream))
            case e.CallSite():
                self._sites[event.site] = event
            case e.NewStream():
                self.streams[str(event.stream)] = self._sites[event.site]
            case e.NewGroup():
                self._groups[event.group] = event
                if event.eager:
                    self._numbers.setdefault(communicator_of(event, self._rank), len(self._numbers))
            case e.Marked():
                self._marks[event.mark] = self.order.ends(self._lane(event.stream), self._thread)
            case e.AwaitedMark():
                self._wait(event.stream, self._sites[event.site], self._marks[event.mark])
            case e.Synchronized():
                ends, self._busy = self.order.ends(*self._busy), {}
                self._wait(e.HOST_STREAM, self._sites[event.site], ends)
            case e.Started():
                on_nccl = self._groups[event.group].backend == "nccl"
                self._works[event.work] = (self._on_nccl if on_nccl else self._on_gloo)(event)
            case e.AwaitedWork():
                self._await(event)
            case e.OnThread():
                self._thread = thread_stream(event.thread)
            case e.HandedOff():
                self._handed[event.handoff] = self.order.ends(self._thread)
            case e.TookOver():
                self._wait(e.HOST_STREAM, NOWHERE, self._handed[event.handoff])

    def _allocate(self, event: e.Allocated) -> None:
        lane, site = str(event.stream), self._sites[event.site]
        self.allocator.allocate(event.buffer, lane, site)
        # Each communicator has taken a stream too. The default one is not from the pool.
        taken = len(self.streams) - 1 + len(self._numbers)
        if taken > POOLED_STREAMS and event.stream != e.DEFAULT_STREAM:
            self.allocator.twins.allocate(event.buffer, self._add(lane, Act("allocation", site)))

    def _lane(self, stream: int) -> str:
        return self._thread if stream == e.HOST_STREAM else str(stream)

    def _add(self, lane: str, act: Act, after: Iterable[Issued] = ()) -> Issued:
        after = [*after, *self.order.ends(self._thread)]
        if lane in self.streams:
            self._busy[lane] = None
        return self.order.add(lane, act, self._thread, after)

    def _wait(self, stream: int, site: e.CallSite, ends: Sequence[Issued]) -> None:
        self._add(self._lane(stream), Act("wait", site), ends)

    def _touch(self, use: Issued, reads: Sequence[e.Extent], writes: Sequence[e.Extent]) -> None:
        use.reads, use.writes = reads, writes
        for extent in (*reads, *writes):
            if extent.length:
                self.allocator.touch(extent.buffer, use)

    def _transfer(
        self, started: e.Started, share: Sequence[e.Operation], lane: str, after: Sequence[Issued]
    ) -> Issued:
        first, group = share[0], self._groups[started.group]
        site = self._sites[started.site if first.site is None else first.site]
        transfer = self._add(lane, Act(first.collective, site, group, started, first), after)
        reads = [extent for operation in share for extent in operation.reads]
        self._touch(transfer, reads, [extent for each in share for extent in each.writes])
        return transfer

    def _on_nccl(self, started: e.Started) -> list[Issued]:
        communicator = communicator_of(self._groups[started.group], self._rank, started)
        number = self._numbers.setdefault(communicator, len(self._numbers))
        stream = self._lane(started.stream)
        after = [*self.order.ends(stream), *self._latest.get(communicator, ())]
        transfers = self._latest[communicator] = []
        for part, share in enumerate(_shares(started)):
            message = share[0].collective in PEERS
            if not (started.asynchronous or message):
                transfers.append(self._transfer(started, share, stream, after))
                continue
            lane = f"of NCCL {number}.{part}"
            self._busy[lane] = None
            transfers.append(transfer := self._transfer(started, share, lane, after))
            for extent in (*transfer.reads, *transfer.writes):
                if message:
                    self.allocator.record(extent.buffer, lane)
                else:
                    self.allocator.hold(extent.buffer, transfer)
        return transfers

    def _on_gloo(self, started: e.Started) -> list[Issued]:
        after = self.order.ends(self._lane(started.stream), self._thread)
        collective = started.operations[0].collective
        # A monitored barrier, which its `reduction` marks, is only sends and receives.
        plain_barrier = collective == "barrier" and not started.operations[0].reduction
        earlier = self._since_barrier.pop(started.group, []) if plain_barrier else []
        transfers = []
        for share in _shares(started):
            lane = f"of gloo {len(self.order.issued)}"
            transfer = self._transfer(started, share, lane, [*after, *earlier])
            transfers.append(transfer)
            self.order.close(lane)
            for extent in (*transfer.reads, *transfer.writes):
                self.allocator.hold(extent.buffer, transfer)
        if collective not in (*PEERS, "reduce_scatter") and started.stream == e.HOST_STREAM:
            self._since_barrier[started.group] += transfers
        return transfers

    def _await(self, event: e.AwaitedWork) -> None:
        transfers = self._works[event.work]
        self._wait(event.stream, self._sites[event.site], transfers)
        for transfer in transfers:
            self.allocator.let_go(transfer)


def _shares(started: e.Started) -> list[Sequence[e.Operation]]:
    """The parts of a work that may run at the same time."""
    return [[each] for each in started.operations] if started.batched else [started.operations]
