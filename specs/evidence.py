"""What replay saw of a fault of a plan, as data. Each kind of schedule puts it in its own words.

Tasks, queues, events and buffers are given by name, so that evidence can be read against a plan
that is lowered again.
"""

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from schedproof.specs.evidence_base import MOST_TASKS as MOST_TASKS
from schedproof.specs.evidence_base import Demand as Demand
from schedproof.specs.evidence_base import Evidence as Evidence
from schedproof.specs.evidence_base import Misfit as Misfit

if TYPE_CHECKING:  # a report is read and written without numpy
    from schedproof.specs.plan.columns import Mode
    from schedproof.specs.plan.task import DeclaredRegion


@dataclass(frozen=True)
class Slot:
    queue: str
    position: int


@dataclass(frozen=True)
class OpChange:
    was: str | None
    now: str | None


@dataclass(frozen=True)
class AccessChange:
    """The regions that only the baseline's task touches in this mode, and only this one."""

    mode: "Mode"
    was: "tuple[DeclaredRegion, ...]"
    now: "tuple[DeclaredRegion, ...]"


@dataclass(frozen=True)
class PostChange:
    """The pairs (channel, tag) that only the baseline's task posts, and only this one."""

    was: tuple[tuple[str, str], ...]
    now: tuple[tuple[str, str], ...]


Change = OpChange | AccessChange | PostChange


@dataclass(frozen=True, kw_only=True)
class MisfitTask:
    task: str
    #: Where it stands. For a task in no queue: where it stood in the baseline.
    slots: tuple[Slot, ...] = ()
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Misfits(Evidence):
    """Against `permutation`."""

    how: Misfit
    #: The first few of `tasks`.
    examples: tuple[MisfitTask, ...]


class Reach(Enum):
    """Which runs get as far as the standstill that was seen. Only a blocking window varies it."""

    #: Every run stops just there.
    SAME = "same"
    #: Every run stops, there or sooner.
    AT_LEAST = "at least"
    #: Some runs stop, and others finish.
    SOME = "some"


@dataclass(frozen=True, kw_only=True)
class Stop:
    """A queue stands at `task`, since `event` has `reached` less than the task has `needed`."""

    queue: str
    task: str
    event: str
    reached: int
    needed: int
    #: How many signals the whole plan has for the event.
    supply: int


@dataclass(frozen=True, kw_only=True)
class Link(Stop):
    """A stop that the next queue of a cycle could help."""

    #: The first task of that queue that would signal the event.
    owed_by: str
    #: The task at which that queue stops. It may be `owed_by` itself.
    behind: str


@dataclass(frozen=True, kw_only=True)
class Starvation(Evidence):
    """Against `deadlock-free`: every queue that waits for more signals than the plan has."""

    stops: tuple[Stop, ...]
    reach: Reach = Reach.SAME


@dataclass(frozen=True, kw_only=True)
class WaitCycle(Evidence):
    """Against `deadlock-free`, if nothing starves: each link waits for the next one's queue."""

    links: tuple[Link, ...]
    reach: Reach = Reach.SAME


@dataclass(frozen=True, kw_only=True)
class Conflict:
    """A range that two tasks touch. A whole buffer runs from 0 to `LIMIT`."""

    buffer: str
    start: int
    stop: int
    held: "Mode"
    other: "Mode"


@dataclass(frozen=True)
class Turn:
    """A queue runs a task."""

    queue: str
    task: str


@dataclass(frozen=True, kw_only=True)
class ShortWait:
    task: str
    event: str
    needed: int
    supply: int


@dataclass(frozen=True, kw_only=True)
class Overtaking(Evidence):
    """Against `race-free` or `dependencies`: `other` starts while `held` has not finished.

    They are one task if it needs itself.
    """

    demand: Demand
    held: Turn
    other: Turn
    #: None if the demand is a need.
    conflict: Conflict | None
    #: The last steps of the run that lead to `other`.
    lead_up: tuple[Turn, ...]
    #: The events that `other` waits for, with their counts. All are met.
    waits: tuple[tuple[str, int], ...]
    #: Whether `held` is running by then, as it is in any race.
    held_started: bool
    #: A wait of one of the two that counts too few signals of an event that the other gives.
    short_wait: ShortWait | None = None
    #: A race in a plan with ready windows is shown by two runs, one for each order of the two.
    either_order: bool = False
    #: Whether the worker of `held` has run a task that is queued behind it, or is about to.
    passed_over: bool = False

    @property
    def is_race(self) -> bool:
        return self.demand is Demand.CONFLICT


@dataclass(frozen=True, kw_only=True)
class Poster:
    """What one queue of a channel posts at some position."""

    queue: str
    #: Both are None if the queue has no post left.
    task: str | None
    tag: str | None
    #: How many posts it makes on the channel in all.
    posts: int
    #: Its next task that posts what the other queue posts here, if some order would match.
    match: str | None = None


@dataclass(frozen=True, kw_only=True)
class UnlikePosts(Evidence):
    """Against `messages`: two queues of a channel first differ at `position`, counted from 0."""

    channel: str
    position: int
    sides: tuple[Poster, Poster]
    #: The tag before, on which they agree, if there is one.
    agreed: str | None
    #: Whether they would match, but for the order in which a ready window let tasks run.
    reordered: bool = False


@dataclass(frozen=True, kw_only=True)
class StrayPost(Evidence):
    """Against `messages`: a task posts from `queue`, which is none of the channel's `members`."""

    channel: str
    queue: str
    members: tuple[str, ...]


PlanEvidence = Misfits | Starvation | WaitCycle | Overtaking | UnlikePosts | StrayPost
