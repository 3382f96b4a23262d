"""What an engine is asked, and the typed faults that it answers with. Tasks are indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from schedproof.specs.evidence_base import Demand as Demand
from schedproof.specs.evidence_base import Misfit as Misfit
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints
from schedproof.specs.remedies import Remedy


@dataclass(frozen=True)
class Problem:
    plan: Plan
    baseline: Plan | None = None
    #: Every task once, in an order that conflicting tasks must keep.
    serial: Ints | None = None


@dataclass(frozen=True)
class Misqueued:
    how: Misfit
    #: A stray indexes the plan's strays, and a dropped task the baseline's tasks.
    tasks: list[int]


@dataclass(frozen=True)
class Deadlock:
    """Needs no more of a witness: every run gets stuck at the same place."""

    #: Unless only some do, as a blocking window allows: then the tasks that one finishes, in order.
    run: Sequence[int] | None = None


@dataclass(frozen=True)
class Unordered:
    """`other` can start while `held` has not finished."""

    demand: Demand
    held: int
    other: int
    count: int = 1
    #: With ready windows, the tasks that finish before `other` starts, in order.
    run: Sequence[int] | None = None
    #: For a race there, a second run: `held` starts after these, and `other` is not among them.
    reverse: Sequence[int] | None = None


@dataclass(frozen=True)
class Mismatch:
    """Two queues of a channel differ at their post number `position`."""

    channel: int
    queues: tuple[int, int]
    position: int
    count: int = 1
    #: A whole run in which they do, if ready windows leave the order of their posts open.
    run: Sequence[int] | None = None


@dataclass(frozen=True)
class Outsider:
    """A task posts on a channel that its queue does not belong to."""

    channel: int
    task: int
    count: int = 1


Fault = Misqueued | Deadlock | Unordered | Mismatch | Outsider


class Undecided(Exception):
    """An engine can neither prove nor refute the claim. The text says why."""

    def __init__(self, reason: str, remedy: Remedy | None = None) -> None:
        super().__init__(reason)
        self.remedy = remedy


class NoBaselineOrder(Undecided):
    def __init__(self, fault: str) -> None:
        super().__init__(f"the baseline {fault}, so it defines no order; verify it on its own")


class PlanEngine(Protocol):
    """One method per claim, called only once the claims that it rests on are proved.

    No faults means proved.
    """

    def permutation(self) -> list[Fault]: ...
    def deadlock_free(self) -> list[Fault]: ...
    def race_free(self) -> list[Fault]: ...
    def dependencies(self) -> list[Fault]: ...
    def messages(self) -> list[Fault]: ...
