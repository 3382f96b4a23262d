"""Which tasks a change has moved: a smallest set, and not every task whose slot has shifted."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from schedproof.specs.plan.plan import Plan

Queues = Mapping[str, Sequence[str]]


def moved_tasks(plan: Plan, baseline: Plan) -> list[str]:
    """The tasks of both that are in another queue, or out of order in theirs, in queue order."""
    return moved_between(plan.queues, baseline.queues)


def moved_between(queues: Queues, baseline: Queues) -> list[str]:
    """As `moved_tasks`. A name that only one side has did not move; a repeat counts once."""
    known = {name for row in baseline.values() for name in row}
    moved: list[str] = []
    for queue, row in queues.items():
        before = baseline.get(queue, ())
        if row == before:
            continue
        was = {name: position for position, name in enumerate(dict.fromkeys(before))}
        names = [name for name in dict.fromkeys(row) if name in known]
        kept = _longest_rising([was[name] for name in names if name in was])
        moved += (name for name in names if was.get(name) not in kept)
    return list(dict.fromkeys(moved))


def _longest_rising(positions: Sequence[int]) -> set[int]:
    """Patience sorting. It runs from the end, so that of two swapped tasks the late one moved."""
    tops: list[int] = []  # negated: the highest start of a rising run of each length
    following: dict[int, int | None] = {}
    for position in reversed(positions):
        length = bisect_left(tops, -position)
        following[position] = -tops[length - 1] if length else None
        tops[length : length + 1] = [-position]
    kept = set()
    at = -tops[-1] if tops else None
    while at is not None:
        kept.add(at)
        at = following[at]
    return kept
