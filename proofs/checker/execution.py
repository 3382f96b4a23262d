"""Greedy runs of a plan whose queues are a permutation of its tasks."""

from typing import NamedTuple

import numpy as np

from schedproof.proofs.checker.semaphores import without_semaphores
from schedproof.specs.numbers.jit import sized
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Mask, Ragged, offsets


class _Obstacles(NamedTuple):
    """What holds each task up, and what each task clears away when it finishes."""

    #: By task: its waits, and one more if it is not the first of its queue.
    left: Ints
    #: By task: the next one of its queue, or -1.
    follower: Ints
    signals: Ragged
    #: By event: the tasks that wait for it, by rising threshold, and each one's threshold.
    waiters: Ragged
    threshold: Ints


class Execution:
    """`order` lists the tasks of one greedy run. Every other run finishes the same tasks."""

    def __init__(self, plan: Plan, *, from_windows: bool = False) -> None:
        size, slots = len(plan), plan.slots
        self.plan = plan
        #: Whether the plan stands for one with ready windows, so that relays are worth a search.
        self.from_windows = from_windows
        #: By task: its queue, and its index among the entries of all queues.
        self.queue = _inverse(slots.values, slots.owners(), size)
        self.slot = _inverse(slots.values, np.arange(size), size)
        waits, signals, self.events = without_semaphores(plan, self.queue, self.slot)
        task, event, threshold = waits
        self.signals = Ragged(offsets(np.bincount(signals.task, minlength=size)), signals.event)
        #: By event: the slots of the tasks that signal it, in rising order.
        self.givers = Ragged.sorted(signals.event, self.slot[signals.task], self.events)
        full = threshold >= self.givers.sizes()[event]
        #: By task: the events for which it waits until every signal has come.
        self.full_waits = Ragged(offsets(np.bincount(task[full], minlength=size)), event[full])
        #: By event: the slots of the tasks that wait for its every signal, in rising order.
        self.full_waiters = Ragged.sorted(event[full], self.slot[task[full]], self.events)
        self.has_partial_waits = not full.all()
        self.work = size + len(task) + len(signals.task)

        by_event = np.lexsort((threshold, event))
        follower = _inverse(slots.values[:-1], slots.values[1:], size)
        follower[self.slot == slots.starts[self.queue + 1] - 1] = -1
        self._obstacles = _Obstacles(
            left=np.bincount(task, minlength=size) + (self.slot > slots.starts[self.queue]),
            follower=follower,
            signals=self.signals,
            waiters=Ragged(offsets(np.bincount(event, minlength=self.events)), task[by_event]),
            threshold=threshold[by_event],
        )
        self.order = sized(_run, self.work)(self._obstacles, np.zeros(size, np.bool_))[0]
        #: By task: its index in `order`.
        self.time = _inverse(self.order, np.arange(len(self.order)), size)

    @property
    def finishes(self) -> bool:
        return len(self.order) == len(self.plan)

    def place(self, tasks: Ints) -> Ints:
        """How many tasks come before each of these in its queue."""
        return self.slot[tasks] - self.plan.slots.starts[self.queue[tasks]]

    def held_back(self, queue: int, *, runs: int) -> Ints:
        """For each task, how many tasks of `queue` precede it. The caller plans `runs` of these."""
        return sized(_run, self.work * runs)(self._obstacles, self.queue == queue)[1]


def _inverse(indices: Ints, values: Ints, size: int) -> Ints:
    table = np.full(size, -1, np.int64)
    table[indices] = values
    return table


def _run(obstacles: _Obstacles, held: Mask) -> tuple[Ints, Ints]:
    """Runs what it can, and a task that is `held` only when nothing else can run. Those are of
    one queue. Gives the order, and for each task how many held ones ran before it was ready."""
    at_first, follower, signals, waiters, threshold = obstacles
    left = np.copy(at_first)
    counter = np.zeros(len(waiters.starts), np.int64)
    next_waiter = np.copy(waiters.starts)
    ready = np.empty(len(left), np.int64)
    order = np.empty(len(left), np.int64)
    preceding = np.zeros(len(left), np.int64)
    free = np.flatnonzero(left == 0)
    ready[: len(free)] = free
    head, tail = 0, len(free)  # of the tasks in `ready` that have not been looked at
    parked = -1  # the held task that is ready, if any
    finished = released = 0
    while head < tail or parked >= 0:
        if head < tail:
            task = ready[head]
            head += 1
            preceding[task] = released
            if held[task]:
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
        for signal in range(signals.starts[task], signals.starts[task + 1]):
            event = signals.values[signal]
            counter[event] += 1
            wait = next_waiter[event]
            while wait < waiters.starts[event + 1] and threshold[wait] <= counter[event]:
                waiter = waiters.values[wait]
                left[waiter] -= 1
                if left[waiter] == 0:
                    ready[tail] = waiter
                    tail += 1
                wait += 1
            next_waiter[event] = wait
    return order[:finished], preceding
