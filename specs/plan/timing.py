"""Times the one run of a plan in which every task starts as soon as it may and lasts its cost.

Finishes are taken in order of time, so a wait for k signals ends at exactly the k-th earliest.
Left out: contention for links and memory, and any delay between a signal and its waiter.
A worker with a ready window takes the first ready task, and its scans take no time. Tasks that
finish at one instant do so in the order of their slots.
A timeline proves nothing: other costs give another run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.errors import InputError
from schedproof.specs.numbers.amounts import is_amount
from schedproof.specs.plan.columns import Ints, offsets
from schedproof.specs.plan.plan import Plan
from schedproof.specs.plan.workers import Workers

Times = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Timeline:
    """One timed run of `plan`, in the unit of its costs. NaN marks what never runs.

    A slot is a queue entry. Slots are numbered queue by queue, in the order of `plan.queues`.
    """

    plan: Plan
    slot_start: Times
    slot_finish: Times
    #: A chain from time 0 to `end`, in which each slot starts as the one before it finishes.
    critical_slots: Ints
    #: When the last task that runs finishes, also in a run that is stuck.
    end: float

    @cached_property
    def start(self) -> Times:
        """By task, in the order of `plan.tasks()`. A repeated task has its earliest run."""
        return self._by_task(self.slot_start)

    @cached_property
    def finish(self) -> Times:
        """When each task finishes, in the same order as `start`."""
        return self._by_task(self.slot_finish)

    @property
    def makespan(self) -> float | None:
        """`end` if every task and every slot runs, else None."""
        unfinished = np.isnan(self.slot_start).any() or np.isnan(self.start).any()
        return None if unfinished else self.end

    @property
    def critical_path(self) -> list[str]:
        """The ids of the tasks in `critical_slots`."""
        return [self.plan.ids[t] for t in self.plan.slots.values[self.critical_slots].tolist()]

    @property
    def idle(self) -> dict[str, float]:
        """For each queue, how long it runs nothing between 0 and `end`."""
        names = self.plan.queue_names
        lengths = np.nan_to_num(self.slot_finish - self.slot_start)
        busy = np.bincount(self.plan.slots.owners(), lengths, len(names))
        return dict(zip(names, np.maximum(self.end - busy, 0.0).tolist(), strict=True))

    def __repr__(self) -> str:
        if self.makespan is None:
            return f"<Timeline that stops unfinished at {self.end:g}>"
        return f"<Timeline with a makespan of {self.end:g}>"

    def _by_task(self, by_slot: Times) -> Times:
        times = np.full(len(self.plan) + len(self.plan.strays), np.nan)
        np.fmin.at(times, self.plan.slots.values, by_slot)
        return times[: len(self.plan)]


def simulate(plan: Plan, *, default_cost: float = 1.0) -> Timeline:
    """Times `plan`. A task that states no cost lasts `default_cost`.

    A faulty plan runs as far as it can. A lost task never runs, a repeated one runs and signals
    each time, and an entry that names no task is passed over.
    """
    if not isinstance(plan, Plan):
        raise InputError(f"simulate takes a Plan, not a {type(plan).__name__}")
    costs = _costs(plan, default_cost)
    start, cause, last = timed_run(plan, costs)
    lengths = np.append(costs, np.zeros(len(plan.strays)))[plan.slots.values]
    with np.errstate(over="ignore"):
        finish = start + lengths
    end = float(finish[last]) if last >= 0 else 0.0
    if end == math.inf:
        raise InputError("the costs add up to more than a float can hold")
    path, before = [], cause.data
    while last >= 0:
        path.append(last)
        last = before[last]
    critical = np.array(path[::-1], np.int64)
    return Timeline(
        plan=plan, slot_start=start, slot_finish=finish, critical_slots=critical, end=end
    )


def _costs(plan: Plan, default: object) -> Times:
    if not isinstance(default, Real) or not is_amount(default):
        raise InputError(f"default_cost must be a finite number of at least 0, not {default!r}")
    stated = np.full(len(plan), np.nan) if plan.costs is None else plan.costs
    return np.where(np.isnan(stated), float(default), stated).astype(np.float64)


def timed_run(
    plan: Plan, costs: Times, next_finish: Callable[[list[Any]], Any] = heappop
) -> tuple[Times, Ints, int]:
    """Each slot's start, the slot whose finish let it start, and the last to finish (or -1).

    `next_finish` takes the next entry from the heap of running slots, and may put off its time.
    """
    if plan.windows:
        return _run_windows(plan, costs, next_finish)
    size, slots = len(plan), plan.slots
    starts, causes = np.full(len(slots.values), np.nan), np.full(len(slots.values), -1)
    # Memory views give plain numbers, as lists do, without an object for each entry.
    start: Any = starts.data
    cause, cost = causes.data, costs.data
    task_at, signalled = slots.values.data, plan.signals.event.data
    awaited, threshold = plan.waits.event.data, plan.waits.threshold.data
    first_wait, first_signal = (
        offsets(np.bincount(table.task, minlength=size)).data
        for table in (plan.waits, plan.signals)
    )
    counter = [0] * len(plan.events)
    running: list[tuple[float, int, int]] = []
    # A queue's state is its slot, the end of its slots, and how many waits of that slot are over.
    woken = [(first, stop, 0) for first, stop in pairwise(slots.starts.tolist())]
    asleep: dict[tuple[int, int], list[tuple[int, int, int]]] = {}
    now, last = 0.0, -1
    while True:
        for slot, stop, over in woken:
            while slot < stop and task_at[slot] >= size:
                slot += 1
            if slot == stop:
                continue
            task = task_at[slot]
            for wait in range(first_wait[task] + over, first_wait[task + 1]):
                if counter[awaited[wait]] < threshold[wait]:
                    state = (slot, stop, wait + 1 - first_wait[task])
                    asleep.setdefault((awaited[wait], threshold[wait]), []).append(state)
                    break
            else:
                start[slot], cause[slot] = now, last
                heappush(running, (now + cost[task], slot, stop))
        if not running:
            return starts, causes, last
        now, last, stop = next_finish(running)
        woken, task = [(last + 1, stop, 0)], task_at[last]
        for signal in range(first_signal[task], first_signal[task + 1]):
            event = signalled[signal]
            counter[event] += 1
            woken += asleep.pop((event, counter[event]), ())


def _run_windows(
    plan: Plan, costs: Times, next_finish: Callable[[list[Any]], Any]
) -> tuple[Times, Ints, int]:
    workers, cost = Workers(plan), costs.data
    starts, causes = np.full(len(workers.task), np.nan), np.full(len(workers.task), -1)
    start: Any = starts.data
    cause = causes.data
    running: list[tuple[float, int]] = []
    busy, woken = set[int](), list(range(len(plan.queue_names)))
    now, last = 0.0, -1
    while True:
        for queue in woken:
            if queue not in busy and (slot := workers.choice(queue)) is not None:
                start[slot], cause[slot] = now, last
                heappush(running, (now + cost[workers.task[slot]], slot))
                busy.add(queue)
        if not running:
            return starts, causes, last
        now, last = next_finish(running)
        busy.remove(workers.queue[last])
        woken = [workers.queue[last], *workers.finish(last)]
