"""Whose elements a collective brings, when all ranks are given and when one is."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from schedproof.proofs.problem import Undecided
from schedproof.specs.ranks.groups import Groups, members_of
from schedproof.specs.values.program import Apply, Exchange, ValueProgram


class Instant(NamedTuple):
    """Just before one step of one rank."""

    rank: int
    step: int


def parties(
    programs: Sequence[ValueProgram], groups: Groups | None
) -> dict[Instant, list[Instant]]:
    """For each collective call, the calls that it meets, its own included, in the group's order."""
    calls: dict[tuple[str, tuple[int, ...]], dict[int, list[Instant]]] = defaultdict(dict)
    for rank, program in enumerate(programs):
        for at, step in enumerate(program.steps):
            if isinstance(step, Exchange | Apply) and step.group is not None:
                members: Sequence[int] = range(len(programs))
                if groups is not None:
                    members = members_of(groups, rank, step.group, step.node)
                calls[step.group, tuple(members)].setdefault(rank, []).append(Instant(rank, at))
    met = {}
    for (_, members), by_rank in calls.items():
        rows = [by_rank.get(member, []) for member in members]
        if len(set(map(len, rows))) > 1:
            raise Undecided("the ranks of a group make different numbers of collectives")
        for party in map(list, zip(*rows, strict=True)):
            if len({_call(programs[rank].steps[at]) for rank, at in party}) > 1:
                raise Undecided("the ranks of a group make collectives that do not match")
            for place, (rank, at) in enumerate(party):
                _check_fit(programs[rank].steps[at], place, len(party))
            met.update(dict.fromkeys(party, party))
    return met


def _check_fit(step: object, place: int, size: int) -> None:
    if not isinstance(step, Exchange):
        return
    if step.size not in (None, size) or not 0 <= step.root < size:
        raise Undecided(f"{step.node} does not suit a group of {size}")
    source, target = step.source, step.target
    start, first = source.offset * source.itemsize, target.offset * target.itemsize
    inside = source.storage == target.storage and start < target.end and first < source.end
    # NCCL defines an all-gather in place only if each member's input is its part of the result.
    if step.kind == "all_gather" and inside and start != first + place * source.nbytes:
        raise Undecided(f"{step.node} gathers in place, but its input is not this member's part")


def _call(step: object) -> object:
    if not isinstance(step, Exchange):
        return None
    sizes = (step.source.dtype, step.source.numel, step.target.numel)
    return step.kind, step.reduction, step.root, sizes
