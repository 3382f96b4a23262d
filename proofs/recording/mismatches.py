"""The first launch of each channel at which its members disagree."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from schedproof.proofs.recording.wording import (
    by_name,
    call_of,
    files_of,
    group_named,
    lines_of_site,
    noun_of,
    where_of,
)
from schedproof.specs.evidence_base import Evidence
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.program import PEERS, Launch
from schedproof.specs.recording.acts import Act, act_of, spelled_site
from schedproof.specs.recording.events import NewGroup, Started
from schedproof.specs.recording.hang_plan import HangPlan
from schedproof.specs.recording.hang_program import CREATION
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import ranks_named

_SIDES_SHOWN = 4
_HALF_BATCHED = (
    "a send or receive in a batch never meets one outside a batch, unless init_process_group is "
    "given device_id"
)


class _Side(NamedTuple):
    ranks: list[int]
    #: That of the first of the ranks. None if they have ended without one.
    launch: Launch | None


def mismatch_findings(hangs: HangPlan) -> list[Finding]:
    """Channels that fail between the same lines give one finding."""
    causes: dict[Hashable, list[tuple[int, list[_Side]]]] = {}
    for posts in hangs.channels.posts.values():
        for turn, sides in _first_disagreement(hangs, posts):
            acts = [act_of(side.launch) for side in sides if side.launch]
            # A rank that never creates a communicator makes the others hang, which is said there.
            if acts[0].operator != CREATION:
                key = frozenset((lines_of_site(act.site), files_of([act.site])) for act in acts)
                causes.setdefault(key, []).append((turn, sides))
    return [_finding(hangs, same) for same in causes.values()]


def _first_disagreement(
    hangs: HangPlan, posts: Mapping[int, list[Launch]]
) -> Iterator[tuple[int, list[_Side]]]:
    seats = hangs.channels.met.seats
    for turn in range(max(map(len, posts.values()))):
        sides: dict[str | None, _Side] = {}
        for rank, launches in posts.items():
            if turn < len(launches):
                tag = seats[rank, launches[turn].name].tag
                sides.setdefault(tag, _Side([], launches[turn])).ranks.append(rank)
            elif hangs.parts[rank].whole:
                sides.setdefault(None, _Side([], None)).ranks.append(rank)
        if len(sides) > 1:
            yield turn, sorted(sides.values(), key=lambda side: side.launch is None)
            return


def _finding(hangs: HangPlan, same: list[tuple[int, list[_Side]]]) -> Finding:
    turn, sides = same[0]
    made = [(side.ranks[0], side.launch) for side in sides if side.launch]
    first = act_of(made[0][1])
    assert first.group is not None
    sites = by_name(
        [
            (f"rank {rank}'s {noun_of(act_of(launch))}", act_of(launch).site)
            for rank, launch in made[:_SIDES_SHOWN]
        ]
    )
    noun = "message" if first.operator in PEERS else "collective"
    message = f"at {noun} {turn + 1:,} of {group_named(first.group)}, " + ", but ".join(
        _doing(side) for side in (sides[0], sides[-1])
    )
    witness = [
        _doing(side) + (f", at {spelled_site(act_of(side.launch).site)}" if side.launch else "")
        for side in sides[:_SIDES_SHOWN]
    ]
    if others := [rank for _, more in same[1:] for side in more for rank in side.ranks]:
        witness.append(f"the same lines disagree on other groups or pairs: {ranks_named(others)}")
    world_size = len(hangs.channels.programs)
    return Finding(
        code="mismatched-message",
        claim="messages",
        tasks=list(sites),
        message=message,
        count=len(same),
        witness=witness,
        where=where_of(sites),
        hint=missing_launch_hint(hangs, first, sides[-1].ranks[0])
        if sides[-1].launch is None
        else f"{noun}s meet by position, so the ranks must make the same calls in the same order, "
        "with the same sizes and types",
        evidence=Evidence(tasks=tuple(prefix(rank, world_size) + x.name for rank, x in made)),
        files=files_of(sites.values()),
    )


def _doing(side: _Side) -> str:
    who, one = ranks_named(side.ranks), len(side.ranks) == 1
    if side.launch is None:
        return f"{who} {'ends' if one else 'end'} with no such call"
    return f"{who} {'calls' if one else 'call'} {call_of(act_of(side.launch))}"


def missing_launch_hint(hangs: HangPlan, act: Act, rank: int) -> str:
    """`rank` has ended without a launch that meets `act`."""
    group = act.group
    assert group is not None
    events = hangs.parts[rank].events
    theirs = [
        each
        for each in events
        if isinstance(each, NewGroup) and (each.name, each.backend) == (group.name, group.backend)
    ]
    if not any(each.members == group.members for each in theirs):
        return f"rank {rank} has no such group: all ranks must create all groups, in one order"
    used = [
        each
        for each in events
        if isinstance(each, Started) and any(each.group == own.group for own in theirs)
    ]
    lazy = group.backend == "nccl" and not group.eager
    batched = {x.batched for x in used if x.operations[0].collective in PEERS}
    if lazy and act.started and act.operator in PEERS and (not act.started.batched) in batched:
        return _HALF_BATCHED
    if lazy and act.operator == CREATION:
        hint = f"have rank {rank} take part: a communicator's first use needs all its members"
        return f"{hint}, and {_HALF_BATCHED}" if batched else hint
    return f"have rank {rank} make the same calls: look for a loop or a branch in which it differs"
