"""The part of `evidence` that reports and engines need even if there is no fault.

Making the other dataclasses takes a noticeable share of a small check. So the code on the way to a
proof imports `evidence` only for annotations, or once it has a fault in hand.
"""

from dataclasses import dataclass, field
from enum import StrEnum, auto

#: The most tasks that `Evidence.tasks` lists.
MOST_TASKS = 100


@dataclass(frozen=True, kw_only=True)
class Evidence:
    #: The tasks at fault.
    tasks: tuple[str, ...]
    #: The source locations of `tasks`, for those that have one.
    where: dict[str, str] = field(default_factory=dict, hash=False)
    #: How many faults share this cause. For a standstill: how many tasks never run.
    count: int = 1


class Misfit(StrEnum):
    """The ways in which queues are no permutation of the tasks."""

    UNQUEUED = auto()
    REPEATED = auto()
    STRAY = auto()  # queued, but no task
    DROPPED = auto()  # only in the baseline
    ADDED = auto()
    CHANGED = auto()


class Demand(StrEnum):
    """Why two tasks have to be ordered."""

    CONFLICT = auto()  # either order would do
    NEEDS = auto()
    BASELINE_NEEDS = auto()
    BASELINE_ORDER = auto()
    SERIAL_ORDER = auto()
