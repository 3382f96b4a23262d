"""Looks for real runs of a plan with ready windows. To find none shows nothing.

A run is the tasks that finish, in order. The plan must not deadlock with rescanning workers.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from schedproof.proofs.checker.precedence import check_time
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ragged
from schedproof.specs.plan.timing import simulate
from schedproof.specs.plan.workers import Workers, slots_by_task

#: The most runs that one search tries, and the most tasks in all of them, unless it is one run.
_MOST_RUNS, _MOST_STEPS = 24, 10**6
#: Roughly how many compiled steps take as long as one task of such a run.
_STEPS_A_TASK = 100


def tries(plan: Plan) -> int:
    return max(1, min(_MOST_RUNS, _MOST_STEPS // len(plan)))


def check_search_time(plan: Plan, tried: int, deadline: float) -> None:
    check_time(tried * len(plan) * _STEPS_A_TASK, deadline)


def stalling_run(plan: Plan, deadline: float) -> list[int] | None:
    """One that ends unfinished. A worker stalls by being early, so blocking ones are made quick."""
    blocking = set(plan.blocking)
    costs = np.empty(len(plan))
    blocks = np.array([name in blocking for name in plan.queue_names])
    costs[plan.slots.values] = np.where(blocks[plan.slots.owners()], 1.0, len(plan))
    chance = np.random.default_rng(0)
    for tried in range(tries(plan)):
        check_search_time(plan, tried, deadline)
        timeline = simulate(replace(plan, costs=costs))
        if timeline.makespan is None:
            ran = np.count_nonzero(~np.isnan(timeline.finish))
            slots = np.argsort(timeline.slot_finish, kind="stable")[:ran]
            order: list[int] = plan.slots.values[slots].tolist()
            return order
        costs[:] = 2.0 ** chance.integers(10, size=len(plan))
    return None


class Overtakings:
    """Runs in which one task starts before another has run."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def run(self, held: int, other: int) -> list[int] | None:
        """One without `held`, after which `other` can start."""
        workers, order = self._search(self._slot[held], self._slot[other])
        return self._tasks(order) if workers.may_start(self._slot[other]) else None

    def whole_run(self, held: int, other: int) -> list[int] | None:
        """One of all tasks, with `other` before `held`."""
        goal = self._slot[other]
        workers, order = self._search(self._slot[held], goal)
        if not workers.may_start(goal):
            return None
        workers.finish(goal)
        return self._tasks([*order, goal, *workers.run()])

    def _search(self, held: int, goal: int) -> tuple[Workers, list[int]]:
        """Only the worker of `held` has a choice that matters. It can pass over `held` until that
        is ready, and once more if it was free by then. So it goes first, and the others do no more
        than `goal` may need."""
        workers = Workers(self._plan)
        wanted, last = self._wanted(workers, held, goal)
        own, order = workers.queue[held], []
        awake = [queue for queue in reversed(last) if queue != own]

        def step(queue: int) -> bool:
            slot = workers.first_ready(queue)
            if slot is None or slot in (held, goal) or slot > last.get(queue, -1):
                return False
            finish(slot)
            return True

        def finish(slot: int) -> None:
            awake.extend(queue for queue in workers.finish(slot) if queue != own)
            order.append(slot)

        def advance(may_own: Callable[[], object]) -> None:
            while not workers.may_start(goal):
                if may_own() and step(own):
                    continue
                if not awake:
                    return
                if not step(awake[-1]):
                    awake.pop()

        advance(lambda: workers.unmet[held])
        if not workers.may_start(goal):
            later = (slot for slot in workers.window(own) if slot > held and wanted[slot])
            if (slot := next(filter(workers.may_start, later), None)) is not None:
                finish(slot)
            advance(lambda: True)
        return workers, order

    def _wanted(self, workers: Workers, held: int, goal: int) -> tuple[bytearray, dict[int, int]]:
        """The slots that `goal` may need, other than through `held`, and each queue's last one."""
        waits, givers = self._links
        wanted, last = bytearray(len(self._plan)), dict[int, int]()
        covered, events, todo = list(workers.head), set[int](), [goal]
        while todo:
            slot = todo.pop()
            if slot == held or wanted[slot]:
                continue
            wanted[slot], queue = True, workers.queue[slot]
            last[queue] = max(slot, last.get(queue, slot))
            behind = slot - workers.depth[queue] + 1
            todo += range(covered[queue], behind)
            covered[queue] = max(covered[queue], behind)
            for event in waits.row(workers.task[slot]).tolist():
                if event not in events:
                    events.add(event)
                    todo += givers.row(event).tolist()
        return wanted, last

    @cached_property
    def _slot(self) -> list[int]:
        return slots_by_task(self._plan)

    @cached_property
    def _links(self) -> tuple[Ragged, Ragged]:
        """Each task's awaited events, and the slots that signal each event."""
        plan, real = self._plan, self._plan.waits.threshold > 0
        givers = np.array(self._slot)[plan.signals.task]
        return (
            Ragged.grouped(plan.waits.task[real], plan.waits.event[real], len(plan)),
            Ragged.grouped(plan.signals.event, givers, len(plan.events)),
        )

    def _tasks(self, slots: list[int]) -> list[int]:
        tasks: list[int] = self._plan.slots.values[slots].tolist()
        return tasks
