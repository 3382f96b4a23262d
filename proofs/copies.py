"""Checks edited copies of a refuted schedule, to learn which edits remove a finding.

Their number follows from the schedule's size and never from the clock, so that a report is the
same on every machine. No verdict rests on a copy.
"""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from schedproof.proofs.checker.precedence import OUT_OF_TIME
from schedproof.specs.claims import unchecked
from schedproof.specs.errors import InputError
from schedproof.specs.report import Finding, Report, Verdict

_Edit = TypeVar("_Edit", bound=Hashable)

#: Over all the copies of one schedule.
_MOST_TASKS = 500_000
#: Reading an FX node's effects and lowering it cost about as much as checking so many tasks.
TASKS_PER_NODE = 40


class NoCopiesLeft(Exception):
    pass


class CheckedCopies(Generic[_Edit]):
    def __init__(self, check: Callable[[_Edit], Report], tasks: int, *, most: int) -> None:
        """`check` makes the copy, and checks it under `Settings.for_copies`."""
        self._check = check
        self._reports: dict[_Edit, Report | None] = {}
        self._left = min(most, _MOST_TASKS // tasks)

    @property
    def left(self) -> int:
        """How many more copies may be checked."""
        return self._left

    def report(self, edit: _Edit) -> Report | None:
        """None if the edit leaves no schedule, or its check timed out. Raises `NoCopiesLeft`."""
        if edit not in self._reports:
            if not self._left:
                raise NoCopiesLeft
            self._left -= 1
            try:
                self._reports[edit] = self._check(edit)
            except InputError:
                self._reports[edit] = None
            # Or else a refutation would take the user's timeout once for each copy.
            if _ran_out_of_time(self._reports[edit]):
                self._left = 0
                self._reports[edit] = None
        return self._reports[edit]


def _ran_out_of_time(report: Report | None) -> bool:
    return report is not None and any(OUT_OF_TIME in claim.reason for claim in report.claims)


def identity(finding: Finding) -> tuple[str, frozenset[str] | str]:
    """What stays the same while other parts of the schedule are edited."""
    return finding.code, frozenset(finding.tasks) or finding.message


def is_removed(finding: Finding, before: Report, after: Report) -> bool:
    """Whether the copy's claim is decided, and fails only by the other findings that it had.

    A finding stands for all faults of one cause, and names one of them. So a new finding of the
    same claim may be what is left of this one, and so may a higher count of another.
    """
    unknown = {claim.claim for claim in after.claims if claim.verdict is Verdict.UNKNOWN}
    # A kind may make a claim only when it is refuted, so one that is absent goes by its premises.
    if finding.claim in unknown or unchecked(finding.claim, after.claims):
        return False
    others = {identity(each): each.count for each in before.findings}
    del others[identity(finding)]
    return all(
        each.count <= others.get(identity(each), 0)
        for each in after.findings
        if each.claim == finding.claim
    )
