"""Greedy runs of a plan whose queues are a permutation of its tasks."""

import numpy as np

from schedproof.proofs.checker.jit import sized
from schedproof.proofs.checker.semaphores import without_semaphores
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Ragged, offsets


class Execution:
    """`order` lists the tasks of one greedy run. Every other run finishes the same tasks."""

    def __init__(self, plan: Plan) -> None:
        size, slots = len(plan), plan.slots
        self.plan = plan
        self.queue = _inverse(slots.values, slots.owners(), size)
        slot = _inverse(slots.values, np.arange(size), size)
        self.place = slot - slots.starts[self.queue]
        (task, event, threshold), signals, self.events = without_semaphores(plan, self.queue, slot)
        self.signals = Ragged(offsets(np.bincount(signals.task, minlength=size)), signals.event)
        full = threshold >= np.bincount(signals.event, minlength=self.events)[event]
        #: The events for which each task waits until every signal has come.
        self.full_waits = Ragged(offsets(np.bincount(task[full], minlength=size)), event[full])
        self.has_partial_waits = not full.all()
        self.work = size + len(task) + len(signals.task)

        by_event = np.lexsort((threshold, event))
        follower = _inverse(slots.values[:-1], slots.values[1:], size)
        follower[self.place == slots.sizes()[self.queue] - 1] = -1
        self._tables = (
            self.queue,
            follower,
            np.bincount(task, minlength=size) + (self.place > 0),
            *self.signals,
            offsets(np.bincount(event, minlength=self.events)),
            task[by_event],
            threshold[by_event],
        )
        self.order = sized(_run, self.work)(-1, *self._tables)[0]
        #: Each task's index in `order`.
        self.time = _inverse(self.order, np.arange(len(self.order)), size)

    @property
    def finishes(self) -> bool:
        return len(self.order) == len(self.plan)

    def held_back(self, queue: int, *, runs: int) -> Ints:
        """For each task, how many tasks of `queue` precede it. The caller plans `runs` of these."""
        return sized(_run, self.work * runs)(queue, *self._tables)[1]


def _inverse(indices: Ints, values: Ints, size: int) -> Ints:
    table = np.full(size, -1, np.int64)
    table[indices] = values
    return table


def _run(
    held: int,
    queue: Ints,
    follower: Ints,
    obstacles: Ints,
    signal_starts: Ints,
    signal_event: Ints,
    waiter_starts: Ints,
    waiter: Ints,
    threshold: Ints,
) -> tuple[Ints, Ints]:
    """Runs what it can, and a task of the queue `held` only when nothing else can run."""
    left = obstacles.copy()
    counter = np.zeros(len(waiter_starts), np.int64)
    next_waiter = waiter_starts.copy()
    ready = np.empty(len(left), np.int64)
    order = np.empty(len(left), np.int64)
    preceding = np.zeros(len(left), np.int64)
    free = np.flatnonzero(left == 0)
    ready[: len(free)] = free
    head, tail, finished, parked, released = 0, len(free), 0, -1, 0
    while head < tail or parked >= 0:
        if head < tail:
            task = ready[head]
            head += 1
            preceding[task] = released
            if queue[task] == held:
                parked = task
                continue
        else:
            task, parked = parked, -1
            released += 1
        order[finished] = task
        finished += 1
        if follower[task] >= 0:
            left[follower[task]] -= 1
            if left[follower[task]] == 0:
                ready[tail] = follower[task]
                tail += 1
        for signal in range(signal_starts[task], signal_starts[task + 1]):
            event = signal_event[signal]
            counter[event] += 1
            wait = next_waiter[event]
            while wait < waiter_starts[event + 1] and threshold[wait] <= counter[event]:
                left[waiter[wait]] -= 1
                if left[waiter[wait]] == 0:
                    ready[tail] = waiter[wait]
                    tail += 1
                wait += 1
            next_waiter[event] = wait
    return order[:finished], preceding
