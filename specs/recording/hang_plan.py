"""One plan for all ranks of a recording, in which hangs and mismatches are sought.

A trace that is not whole may yet launch what the others wait for. So its rank is *promised* each
launch that it lacks, as soon as it could make it: a launch that matches, waits for nothing, and
stands only behind what the rank has already done. No real continuation lets more tasks run. So if
the plan still hangs, every continuation does, and what a trace lacks refutes nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from schedproof.specs.io.collector import without_gc
from schedproof.specs.ranks.lowering import Lowered, lower
from schedproof.specs.ranks.program import PEERS, Call, Launch, Program
from schedproof.specs.ranks.transports import GLOO
from schedproof.specs.recording import events as e
from schedproof.specs.recording.acts import NOWHERE, Act, act_of
from schedproof.specs.recording.channels import Channels
from schedproof.specs.recording.communicators import GroupNames
from schedproof.specs.recording.handoffs import communicates_off_main_thread, thread_stream
from schedproof.specs.recording.hang_program import ALL_TO_ALL, NCCL_ORDER
from schedproof.specs.recording.recording import Recording
from schedproof.specs.recording.sure import SurePart, may_be_unsure, sure_part


class Promise(NamedTuple):
    rank: int
    #: The launch that it would meet, and whose that is.
    partner: int
    launch: Launch
    #: What the rank did launch there, past the sure part of its trace.
    later: Act | None


@dataclass(frozen=True)
class HangPlan:
    parts: Mapping[int, SurePart]
    #: Of the sure parts, with no promises.
    channels: Channels
    #: By the rank and the name of the launch that stands for each.
    promises: Mapping[tuple[int, str], Promise]
    lowered: Lowered


def hang_plan(recording: Recording) -> HangPlan:
    with without_gc():
        names = GroupNames(set(recording.ranks))
        traces = {rank: trace.events for rank, trace in sorted(recording.ranks.items())}
        channels = full = Channels(traces, recording.world_size, names)
        one_of_each = {full.programs[rank]: events for rank, events in traces.items()}
        unsure = {program for program, events in one_of_each.items() if may_be_unsure(events)}
        parts = {
            rank: sure_part(rank, recording.ranks[rank], search=full.programs[rank] in unsure)
            for rank in traces
        }
        if any(part.doubt for part in parts.values()):
            _spread_doubts(parts, full)
            sure = {rank: part.events for rank, part in parts.items()}
            channels = Channels(sure, recording.world_size, names)
        programs = list(channels.programs)
        promises: dict[tuple[int, str], Promise] = {}
        for rank, own in _promises(parts, channels, full).items():
            alone = not communicates_off_main_thread(traces[rank])
            made = list(_kept(own, programs[rank], names, alone=alone))
            promises |= {(rank, each.name): why for each, why in zip(made, own, strict=True)}
            instructions = [*programs[rank].instructions, *made]
            programs[rank] = replace(programs[rank], instructions=instructions)
        lowered, _ = lower(programs, groups=channels.groups, transport=GLOO)
        return HangPlan(parts, channels, promises, lowered)


def _spread_doubts(parts: dict[int, SurePart], full: Channels) -> None:
    """What a rank sends past its sure part may be wrong. So a sure part ends at a wait for it."""
    starts: dict[tuple[int, int], int] = {}
    waits: dict[tuple[int, int], int] = {}
    for rank, part in parts.items():
        for position, event in enumerate(part.events):
            if isinstance(event, e.Started):
                starts[rank, event.work] = position
            elif isinstance(event, e.AwaitedWork):
                waits.setdefault((rank, event.work), position)
    #: Those whose doubts have yet to be spread.
    doubted = [rank for rank, part in parts.items() if part.doubt]
    while doubted:
        source = doubted.pop()
        length = len(parts[source].events)
        for posts in full.posts.values():
            unsure = [
                turn
                for turn, launch in enumerate(posts.get(source, ()))
                if (started := act_of(launch).started)
                and launch.call.collective != "irecv"
                and starts.get((source, started.work), length) >= length
            ]
            for rank, launches in posts.items():
                works = (act_of(launches[turn]).started for turn in unsure if turn < len(launches))
                stop = len(parts[rank].events)
                first = min((waits.get((rank, w.work), stop) for w in works if w), default=stop)
                if first + 1 < stop:
                    kept = parts[rank].events[: first + 1]
                    parts[rank] = SurePart(kept, False, parts[rank].doubt or parts[source].doubt)
                    doubted.append(rank)


def _promises(
    parts: Mapping[int, SurePart], channels: Channels, full: Channels
) -> dict[int, list[Promise]]:
    promises: dict[int, list[Promise]] = {}
    if all(part.whole for part in parts.values()) or not channels.met.incomplete:
        return promises
    for channel, posts in channels.posts.items():
        partner, longest = max(posts.items(), key=lambda item: len(item[1]))
        for rank, launches in posts.items():
            recorded = full.posts[channel][rank]
            for turn in () if parts[rank].whole else range(len(launches), len(longest)):
                later = act_of(recorded[turn]) if turn < len(recorded) else None
                promises.setdefault(rank, []).append(Promise(rank, partner, longest[turn], later))
    return promises


def _kept(
    promises: list[Promise], sure: Program, names: GroupNames, *, alone: bool
) -> Iterator[Launch]:
    """Unless the main thread is `alone`, another may launch them, whatever holds that one up."""
    main = thread_stream(e.MAIN_THREAD)
    after = [each.name for each in sure.operators() if each.stream == main][-1:] if alone else []
    for number, promise in enumerate(promises):
        launch = promise.launch
        yield Launch(
            name=f"what it has yet to launch #{number}",
            origin=promise.later or Act(launch.origin.operator, NOWHERE),
            stream=NCCL_ORDER if launch.stream == NCCL_ORDER else "of what is yet to come",
            after=after,
            call=_answer(launch.call, promise.partner, names),
        )


def _answer(call: Call, caller: int, names: GroupNames) -> Call:
    """A call that matches this one."""
    collective, arguments, payloads = call
    members = names.members[str(arguments["group_name"])]
    if collective in PEERS:
        collective = "irecv" if collective == "isend" else "isend"
        arguments = {**arguments, PEERS[collective]: members.index(caller)}
    elif collective == ALL_TO_ALL:
        unknown = [None] * len(members)
        arguments = {**arguments, "input_split_sizes": unknown, "output_split_sizes": unknown}
    return Call(collective, arguments, payloads)
