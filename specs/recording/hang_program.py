"""One rank's launches and waits, with the most order that CUDA, NCCL and gloo may impose.

- Each thread is a stream of the program. Its `HOST` only posts calls, and never waits.
- All NCCL launches share one stream, where each ends before the next starts. Whatever else holds
  one up on the device was issued before it, so the device's streams need no more than a number:
  the latest NCCL launch that each depends on. A host sync waits for just that launch.
- Once torch's pool of streams has run out, any stream from it may be one of NCCL's own.
- To create an NCCL communicator or a gloo group, its members' threads meet.
- A gloo group starts its collectives in order, each once the device has its input. A wait on one
  holds up the thread, even if it names a stream: gloo cannot queue a wait on the device.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from schedproof.specs.ranks.program import PEERS, Call, Launch, Operator, Payload, Program, Wait
from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import NOWHERE, Act, act_of, spelled_site
from schedproof.specs.recording.communicators import (
    TRANSPORTS,
    Communicator,
    GroupNames,
    communicator_of,
)
from schedproof.specs.recording.handoffs import thread_stream
from schedproof.specs.recording.twins import POOLED_STREAMS

NCCL_ORDER = "of NCCL"
#: The operator of the launch in which the members of a communicator create it.
CREATION = "the creation of a communicator"
#: What rank programs call an all-to-all whose splits are to be compared.
ALL_TO_ALL = "all_to_all_single"


class _Work(NamedTuple):
    #: For NCCL: its place in the launch order, counted from 1.
    place: int = 0
    #: For gloo: its launches.
    launches: Sequence[Launch] = ()


def hang_program(rank: int, events: Sequence[e.TraceEvent], names: GroupNames) -> Program:
    walk = _HangWalk(rank, names)
    for event in events:
        walk.take(event)
    return Program(instructions=walk.operators, unmodelled=list(walk.unmodelled))


class _HangWalk:
    def __init__(self, rank: int, names: GroupNames) -> None:
        self.operators: list[Operator] = []
        self.unmodelled: dict[str, None] = {}
        self._rank, self._names = rank, names
        self._sites: dict[int, e.CallSite] = {}
        self._groups: dict[int, e.NewGroup] = {}
        self._created: set[Communicator] = set()
        self._works: dict[int, _Work] = {}
        self._thread = thread_stream(e.MAIN_THREAD)
        #: The last operator of each stream of the program, and of the thread at each hand-off.
        self._last: dict[str, list[str]] = {}
        self._handoffs: dict[int, list[str]] = {}
        #: The ends of NCCL's launches, in order.
        self._ends: list[str] = []
        #: How many of them each device stream, each mark and each thread has to wait for.
        self._streams: Counter[int] = Counter()
        self._marks: dict[int, int] = {}
        self._synced: Counter[str] = Counter()
        #: How many streams the program and NCCL have taken from torch's pool.
        self._taken = 0
        self._hold(Act("start", NOWHERE), [])  # a plan needs a task

    def take(self, event: e.TraceEvent) -> None:
        match event:
            case e.CallSite():
                self._sites[event.site] = event
            case e.NewGroup():
                self._groups[event.group] = event
                if event.eager or event.backend == "gloo":
                    self._create(communicator_of(event, self._rank), event, event.site)
            case e.Started():
                self._start(event)
            case e.AwaitedWork():
                self._await(event)
            case e.NewStream():
                self._taken += 1
            case e.Marked():
                self._marks[event.mark] = self._needed_by(event.stream)
            case e.AwaitedMark():
                self._depend(event.stream, self._marks[event.mark], event.site)
            case e.Synchronized():
                self._depend(e.HOST_STREAM, len(self._ends), event.site)
            case e.OnThread():
                self._thread = thread_stream(event.thread)
            case e.HandedOff():
                self._handoffs[event.handoff] = self._last.get(self._thread, [])
            case e.TookOver() if after := self._handoffs[event.handoff]:
                self._hold(Act("a wait for another thread", NOWHERE), after)

    def _needed_by(self, stream: int) -> int:
        pooled = stream not in (e.HOST_STREAM, e.DEFAULT_STREAM)
        return len(self._ends) if pooled and self._taken > POOLED_STREAMS else self._streams[stream]

    def _depend(self, stream: int, launches: int, site: int) -> None:
        if stream != e.HOST_STREAM:
            self._streams[stream] = max(self._streams[stream], launches)
        elif launches > self._synced[self._thread]:
            self._synced[self._thread] = launches
            self._hold(Act("a wait for the device", self._sites[site]), [self._ends[launches - 1]])

    def _create(self, communicator: Communicator, group: e.NewGroup, site: int) -> None:
        if communicator in self._created:
            return
        self._created.add(communicator)
        self._taken += group.backend == "nccl"
        act = Act(CREATION, self._sites[site], group)
        call = Call("creation", {"group_name": self._names.name(communicator, creation=True)}, ())
        self._wait(act, [self._launch(act, call, self._thread, [])], self._thread)

    def _start(self, started: e.Started) -> None:
        group = self._groups[started.group]
        communicator = communicator_of(group, self._rank, started)
        self._create(communicator, group, started.site)
        name, after = self._names.name(communicator), self._last.get(self._thread, [])
        on_nccl = TRANSPORTS[group.backend].one_launch_order
        if not on_nccl and (needed := self._needed_by(started.stream)):
            after = [*after, self._ends[needed - 1]]
        launches = []
        for operation in self._with_partners(started, group):
            site = self._sites[started.site if operation.site is None else operation.site]
            act = Act(operation.collective, site, group, started, operation)
            stream = NCCL_ORDER if on_nccl else f"of group {name}"
            if not on_nccl and operation.collective in PEERS:
                stream = self._thread  # a send or a receive needs none of gloo's workers
            launches.append(self._launch(act, self._call(operation, group, name), stream, after))
        if not on_nccl:
            self._works[started.work] = _Work(launches=launches)
            return
        if launches:
            self._ends.append(self._wait(act_of(launches[0]), launches, NCCL_ORDER))
        self._works[started.work] = _Work(len(self._ends))
        if not started.asynchronous:
            self._depend(started.stream, len(self._ends), started.site)

    def _with_partners(self, started: e.Started, group: e.NewGroup) -> list[e.Operation]:
        """Its operations, but for the sends and receives whose other end is no recorded rank."""
        kept = []
        own: dict[str, list[object]] = {name: [] for name in PEERS}
        for operation in started.operations:
            if operation.collective not in PEERS:
                kept.append(operation)
            elif operation.peer is None:
                self._cannot_model("a receive from any rank", started)
            elif (peer := group.members[operation.peer]) == self._rank:
                own[operation.collective].append(operation.contents)
            elif peer in self._names.recorded:
                kept.append(operation)
        if own["isend"] != own["irecv"]:
            self._cannot_model("a message to itself whose two ends are not in one batch", started)
        return kept

    def _cannot_model(self, what: str, started: e.Started) -> None:
        where = f"on rank {self._rank}, at {spelled_site(self._sites[started.site])}"
        self.unmodelled[f"{what} cannot be modelled ({where})"] = None

    def _call(self, operation: e.Operation, group: e.NewGroup, name: str) -> Call:
        collective, present = operation.collective, self._names.members[name]
        arguments: dict[str, object] = {"group_name": name}
        payloads = tuple(Payload(each.dtype, each.shape) for each in operation.contents)
        if operation.reduction:
            arguments["reduce_op"] = operation.reduction
        if operation.peer is not None and collective in PEERS:
            arguments[PEERS[collective]] = present.index(group.members[operation.peer])
            arguments["tag"] = operation.tag if TRANSPORTS[group.backend].matches_tags else 0
        elif operation.peer is not None:
            arguments["src"] = f"rank {group.members[operation.peer]}"
        elif collective == "all_to_all":
            collective = ALL_TO_ALL
            seats = [
                seat for seat, rank in enumerate(group.members) if rank in self._names.recorded
            ]
            for way, sizes in (("input", operation.gives), ("output", operation.takes)):
                arguments[f"{way}_split_sizes"] = [sizes[s] if sizes else None for s in seats]
            payloads = tuple(Payload(each.dtype, (None,)) for each in operation.contents[:1])
        return Call(collective, arguments, payloads)

    def _await(self, event: e.AwaitedWork) -> None:
        place, launches = self._works[event.work]
        if launches:
            self._wait(Act("wait", self._sites[event.site]), launches, self._thread)
        else:
            self._depend(event.stream, place, event.site)

    def _launch(self, act: Act, call: Call, stream: str, after: Sequence[str]) -> Launch:
        launch = Launch(name=self._name(act), origin=act, stream=stream, after=after, call=call)
        self._add(launch)
        return launch

    def _wait(self, act: Act, launches: Sequence[Launch], stream: str) -> str:
        awaits = [launch.name for launch in launches]
        name = f"the end of {awaits[0]} (#{len(self.operators)})"
        self._add(Wait(name=name, origin=act, stream=stream, awaits=awaits))
        return name

    def _hold(self, act: Act, after: Sequence[str]) -> None:
        self._add(Operator(name=self._name(act), origin=act, stream=self._thread, after=after))

    def _name(self, act: Act) -> str:
        return f"{act.operator} #{len(self.operators)}"

    def _add(self, operator: Operator) -> None:
        self.operators.append(operator)
        self._last[operator.stream] = [operator.name]
