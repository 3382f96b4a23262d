"""Where each task stands in a picture: a bar in its queue's row, at its simulated time.

What never runs has no time. It stands after the end of the run, in the order of its queue.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schedproof.pictures.dialect import Dialect
from schedproof.specs.errors import InputError
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Ragged
from schedproof.specs.plan.timing import Timeline, Times, simulate

NO_QUEUE = "(in no queue)"


class State(IntEnum):
    RUNS = 0
    STOPPED = 1
    BEHIND = 2
    LOST = 3
    STRAY = 4


WHY_NOT = {
    State.STOPPED: "never runs: its queue stops here",
    State.BEHIND: "never runs: it stands behind a task that is stopped",
    State.LOST: "never runs: it is in no queue",
    State.STRAY: "never runs: the queue names it, but there is no such task",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Chart:
    """The arrays are by bar. Bars are numbered row by row, and from left to right."""

    timeline: Timeline
    rows: list[str]
    #: The plan's ids, then its strays.
    names: list[str]
    #: An index into `names`.
    task: Ints
    row: Ints
    left: Times
    right: Times
    state: Ints
    critical: Ints
    #: Where the run ends and the tasks that never run begin.
    edge: float
    #: For a timeline with a cost model: its figures, in words.
    summary: str = ""
    #: The bars of the tasks that moved between the baseline and the subject, if there are both.
    moved: Ints | None = None
    #: The file that it was read from.
    path: str = ""
    #: The text of the line at a task's `where`, for those that are at hand.
    source_lines: Mapping[str, str] = field(default_factory=dict)
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def plan(self) -> Plan:
        return self.timeline.plan

    def task_of(self, name: str) -> int | None:
        return self._index.get(name)

    def bars_of(self, name: str) -> list[int]:
        """Several for a repeated task, and none for a name that the plan lacks."""
        task = self.task_of(name)
        return [] if task is None else self._bars.row(task).tolist()

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: task for task, name in enumerate(self.names)}

    @cached_property
    def _bars(self) -> Ragged:
        return Ragged.grouped(self.task, np.arange(len(self.task)), len(self.names))


class Picture(NamedTuple):
    #: By title. The last is the one that the report is about.
    charts: dict[str, Chart]
    #: What changed from the first to the last, in a sentence.
    headline: str = ""


def lay_out(plan: Plan) -> Chart:
    timeline = simulate(plan)
    lost = np.setdiff1d(np.arange(len(plan)), plan.slots.values)
    never = np.full(len(lost), np.nan)
    task = np.append(plan.slots.values, lost)
    row = np.append(plan.slots.owners(), np.full(len(lost), len(plan.queue_names)))
    left, right = np.append(timeline.slot_start, never), np.append(timeline.slot_finish, never)

    state = np.where(np.isnan(left), State.BEHIND, State.RUNS)
    state[task >= len(plan)] = State.STRAY
    state[len(plan.slots.values) :] = State.LOST
    state[_stopped(timeline, np.flatnonzero(state == State.BEHIND))] = State.STOPPED

    # If every cost is 0, the tasks that run still need some room.
    edge = timeline.end or float((state == State.RUNS).any())
    if edge > 1e300:
        raise InputError("the costs are too large to draw")
    untimed = np.flatnonzero(state != State.RUNS)
    if len(untimed):
        place = np.arange(len(untimed)) - np.searchsorted(row[untimed], row[untimed])
        width = edge / max(place.max() + 1, 6) or 1.0
        left[untimed] = edge + width * (place + 0.3)
        right[untimed] = edge + width * (place + 1.3)

    order = np.lexsort((left, row))
    return Chart(
        timeline=timeline,
        rows=[*plan.queue_names, NO_QUEUE] if len(lost) else list(plan.queue_names),
        names=[*plan.ids, *plan.strays],
        task=task[order],
        row=row[order],
        left=left[order],
        right=right[order],
        state=state[order],
        critical=np.argsort(order)[timeline.critical_slots],
        edge=edge,
    )


def _stopped(timeline: Timeline, stuck: Ints) -> Ints:
    """Of the slots that never run, those that are in their queue's window and lack a signal."""
    plan = timeline.plan
    task, queue = plan.slots.values, plan.slots.owners()[stuck]
    runs = np.bincount(task[~np.isnan(timeline.slot_start)], minlength=len(plan))
    counters = np.bincount(plan.signals.event, runs[plan.signals.task], len(plan.events))
    lacking = plan.waits.task[plan.waits.threshold > counters[plan.waits.event]]
    behind = stuck - stuck[np.searchsorted(queue, queue)]
    depth = np.array(plan.depths)[queue] if plan.depths else 0
    stopped: Ints = stuck[(behind < np.maximum(depth, 1)) & np.isin(task[stuck], lacking)]
    return stopped
