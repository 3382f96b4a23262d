"""Words the standstill of a hang plan as what each rank waits in, and for whom."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from schedproof.proofs.recording.mismatches import missing_launch_hint
from schedproof.proofs.recording.wording import (
    by_name,
    files_of,
    group_named,
    noun_of,
    where_of,
)
from schedproof.specs.evidence import Starvation, WaitCycle
from schedproof.specs.ranks.program import PEERS, Launch, Operator, Wait
from schedproof.specs.recording.acts import Act, act_of, spelled_site
from schedproof.specs.recording.hang_plan import HangPlan
from schedproof.specs.recording.hang_program import CREATION, NCCL_ORDER
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import ranks_named

_WAITS_SHOWN = 6


class _Stuck(NamedTuple):
    rank: int
    launch: Launch
    #: The ranks that it waits for. There are none if it waits for its own work a second time.
    others: Sequence[int]
    #: Ends the sentence that says so.
    why: str

    @property
    def act(self) -> Act:
        return act_of(self.launch)


def deadlock_finding(hangs: HangPlan, seen: Starvation | WaitCycle) -> Finding:
    if isinstance(seen, WaitCycle):
        waits = list(_cycle(hangs, seen))
        doing = ", and ".join(f"rank {each.rank} in {noun_of(each.act)}" for each in waits[:3])
        message = f"{ranks_named(each.rank for each in waits)} wait for each other: {doing}"
        hint = _cycle_hint(waits)
    else:
        waits = [_starved(hangs, stop.task) for stop in seen.stops]
        first = waits[0]
        same = [each.rank for each in waits if each.act.operator == first.act.operator]
        message = f"{ranks_named(same)} would wait for ever in {noun_of(first.act)}, {first.why}"
        hint = "wait only once for each send and receive"
        if first.others:
            hint = missing_launch_hint(hangs, first.act, first.others[0])
    shown = waits[:_WAITS_SHOWN]
    sites = by_name(
        [(f"rank {x.rank}'s {noun_of(x.act).removeprefix('the ')}", x.act.site) for x in shown]
    )
    witness = list(map(_sentence, shown))
    if rest := waits[_WAITS_SHOWN:]:
        witness.append(f"and so on, for {ranks_named(each.rank for each in rest)}")
    return Finding(
        code="deadlock",
        claim="deadlock-free",
        tasks=list(sites),
        message=message,
        count=seen.count,
        witness=witness,
        where=where_of(sites),
        hint=hint,
        evidence=seen,
        files=files_of(sites.values()),
    )


def _sentence(stuck: _Stuck) -> str:
    act = stuck.act
    assert act.group is not None
    return (
        f"rank {stuck.rank} waits in {noun_of(act)} on {group_named(act.group)}, "
        f"at {spelled_site(act.site)}, {stuck.why}"
    )


def _operator(hangs: HangPlan, task: str) -> tuple[int, Operator]:
    rank, role = hangs.lowered.find(task)
    assert role is not None
    return rank, role.operator


def _awaited(hangs: HangPlan, rank: int, wait: Operator) -> list[Launch]:
    return [hangs.lowered.ranks[rank].plan.launched[name].launch for name in wait.awaits]


def _cycle(hangs: HangPlan, seen: WaitCycle) -> Iterator[_Stuck]:
    """Links within a rank only say how its streams and threads hold each other up."""
    seats = hangs.lowered.meetings.seats
    for link in seen.links:
        (rank, wait), (other, owed) = _operator(hangs, link.task), _operator(hangs, link.owed_by)
        if rank == other:
            continue
        meeting = seats[other, owed.name][:2]
        launch = next(x for x in _awaited(hangs, rank, wait) if seats[rank, x.name][:2] == meeting)
        promise = hangs.promises.get((other, owed.name))
        later = promise.later if promise else act_of(owed)
        why = f"for rank {other}, which has not got there"
        if later:
            why = f"for rank {other}, which joins only later, at {spelled_site(later.site)}"
        yield _Stuck(rank, launch, [other], why)


def _starved(hangs: HangPlan, task: str) -> _Stuck:
    rank, wait = _operator(hangs, task)
    launches = _awaited(hangs, rank, wait)
    for launch in launches:
        channel, turn, _, _ = hangs.lowered.meetings.seats[rank, launch.name]
        posts = hangs.channels.posts[channel]
        if gone := [r for r, own in posts.items() if len(own) <= turn and hangs.parts[r].whole]:
            ends = "ends" if len(gone) == 1 else "end"
            return _Stuck(
                rank, launch, gone, f"since {ranks_named(gone)} {ends} without joining it"
            )
    assert isinstance(wait, Wait) and wait.again
    why = f"since a second wait, at {spelled_site(act_of(wait).site)}, never returns on gloo"
    return _Stuck(rank, launches[0], [], why)


def _cycle_hint(waits: Sequence[_Stuck]) -> str:
    hint = "have all ranks make these calls in one order, over all their groups"
    if all(each.act.operator in PEERS for each in waits):
        hint = (
            "let one side receive first, or put sends and receives that cross in one "
            "batch_isend_irecv. A send may block until its receive has started"
        )
    if any(each.launch.stream == NCCL_ORDER for each in waits):
        return f"{hint}. NCCL may run a rank's calls one at a time, even asynchronous ones"
    if any(each.act.operator == CREATION for each in waits):
        return f"{hint}. To create an NCCL communicator holds the host until all members have come"
    return hint
