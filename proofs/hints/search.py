"""A best-first search for edits that work. Counts bound it, so that it is deterministic."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import count, islice
from typing import Generic, TypeVar

from schedproof.proofs.copies import CheckedCopies
from schedproof.proofs.hints.judging import in_the_way, works
from schedproof.specs import claims
from schedproof.specs.edits import Edit, Edits, Insert, MoveTask, hint_of
from schedproof.specs.report import Finding, Report

_Schedule = TypeVar("_Schedule")

#: The most copies that are checked for a report, and for one of its findings.
_MOST_COPIES, _MOST_FOR_ONE = 48, 24
#: The most candidates that are taken from one finding, and the most edits in a hint.
_MOST_CANDIDATES, _MOST_EDITS = 10, 4
#: What a task counts for among the tasks that `CheckedCopies` allows: in a plan, and in a schedule
#: that has to be lowered again for each copy.
PLAN, LOWERED = 4, 20


@dataclass(frozen=True, kw_only=True)
class Editor(Generic[_Schedule]):
    """What the search has to know of a kind of schedule."""

    #: The edits that a finding of this schedule suggests, the likeliest first.
    candidates: Callable[[_Schedule, Finding], Iterable[Edits]]
    #: Makes a copy. It and `check` raise `InputError` if the result is no schedule.
    edited: Callable[[_Schedule, Edit], _Schedule]
    #: The check that gave the report, with the same options and baseline. It changes no copy.
    check: Callable[[_Schedule], Report]
    #: Joins a hint's cause and its edits.
    worded: Callable[[str, Edits], str] = hint_of


def with_edits(
    report: Report, schedule: _Schedule, editor: Editor[_Schedule], *, tasks: int
) -> Report:
    """`tasks` is the schedule's size, times `PLAN` or `LOWERED`."""
    search = _Search(report, schedule, editor, tasks)
    findings = []
    for finding in report.findings:
        if edits := search.mend(finding):
            finding = replace(finding, hint=editor.worded(finding.hint, edits), edits=edits)
        findings.append(finding)
    return replace(report, findings=findings)


class _Search(Generic[_Schedule]):
    def __init__(
        self, report: Report, schedule: _Schedule, editor: Editor[_Schedule], tasks: int
    ) -> None:
        @cache  # `CheckedCopies` bounds how many are made, and their tasks in all
        def copy(edits: Edits) -> _Schedule:
            return reduce(editor.edited, edits, schedule)

        self._report, self._editor, self._copy = report, editor, copy
        self._copies = CheckedCopies[Edits](
            lambda edits: editor.check(copy(edits)), max(tasks, 1), most=_MOST_COPIES
        )
        #: The edits that have worked, with their copy's report. One fault often has many findings.
        self._shown: dict[Edits, Report] = {}

    def mend(self, target: Finding) -> Edits:
        for edits, mended in self._shown.items():
            if works(target, self._report, mended):
                return edits
        if not self._copies.left:
            return ()
        todo: list[tuple[tuple[int, ...], int, Edits]] = []
        seen: set[Edits] = set()
        turn = count()

        def suggest(made: Edits, finding: Finding, rank: tuple[int, ...]) -> None:
            for more in islice(
                self._editor.candidates(self._copy(made), finding), _MOST_CANDIDATES
            ):
                edits = _joined(made, more)
                if len(edits) <= _MOST_EDITS and edits not in seen:
                    seen.add(edits)
                    # What the finding itself suggests goes first, and then any single edit.
                    tier = bool(made) + bool(made and len(edits) > 1)
                    heapq.heappush(todo, ((tier, *rank, len(edits)), next(turn), edits))

        suggest((), target, ())
        for _ in range(_MOST_FOR_ONE):
            if not (todo and self._copies.left):
                break
            edits = heapq.heappop(todo)[-1]
            if (after := self._copies.report(edits)) is None:
                continue
            if works(target, self._report, after):
                self._shown[edits] = after
                return edits
            left = in_the_way(target, self._report, after)
            for finding in left[:2] if self._copies.left else ():
                suggest(edits, finding, _distance(left))
        return ()


def _joined(made: Edits, more: Edits) -> Edits:
    """To place a task and then move it is to put it in the second place at once."""
    match made[-1:], more:
        case [MoveTask() | Insert() as last], [MoveTask() as move] if last.task == move.task:
            return (*made[:-1], replace(last, side=move.side, anchor=move.anchor))
    return (*made, *more)


def _distance(findings: list[Finding]) -> tuple[int, ...]:
    """A guess at how far a copy is from working.

    The first claims of a plan hide the faults of the later ones. A fault of a kind's own claim,
    such as a wrong result, mostly shows that the edits have gone astray.
    """
    own = sum(each.count for each in findings if each.claim not in claims.PLAN)
    return own, *(sum(f.count for f in findings if f.claim == claim) for claim in claims.PLAN)
