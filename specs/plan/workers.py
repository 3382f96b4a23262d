"""The rule of ready windows as a state machine, for timing runs, finding them and replaying them.

A free worker scans the slots of its window, oldest first, and starts the first task that it sees
ready. A scan takes time, and a task may become ready just after it was passed. So the worker can
start any ready task that no earlier one beat: none ahead of it was ready when the scan began. A
scan begins no sooner than the worker is free, and the sooner it does, the more it may pass over.

That depends only on when tasks finish. So a run is given by the order of its finishes, with each
task starting just before it finishes.
"""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from schedproof.specs.plan.columns import Ragged, offsets
from schedproof.specs.plan.plan import Plan


class Workers:
    """Tasks go by their slots. A queue in plain order has a window of one slot."""

    def __init__(self, plan: Plan) -> None:
        slots, size = plan.slots, len(plan) + len(plan.strays)
        queues, windows = slots.owners(), plan.windows
        # Memory views give plain numbers, as lists do, without an object for each entry.
        self.task, self.queue = slots.values.data, queues.data
        self.counters = [0] * len(plan.events)
        #: By queue: its oldest unfinished slot, and the end of its slots.
        self.head: list[int] = slots.starts[:-1].tolist()
        self._stop: list[int] = slots.starts[1:].tolist()
        self.depth = [windows.get(name, 1) for name in plan.queue_names]
        blocking = set(plan.blocking)
        self._blocks = [name in blocking for name in plan.queue_names]
        #: By slot. An entry that names no task is passed over.
        self.done = bytearray((slots.values >= len(plan)).tobytes())

        self._signals = plan.signals.event.data
        self._first_signal = offsets(np.bincount(plan.signals.task, minlength=size)).data
        real = np.flatnonzero(plan.waits.threshold > 0)
        waits = Ragged.grouped(plan.waits.task[real], real, size).take(slots.values)
        event, threshold = plan.waits.event[waits.values], plan.waits.threshold[waits.values]
        by_event = np.lexsort((threshold, event))
        self._waiters, self._threshold = waits.owners()[by_event].data, threshold[by_event].data
        first_waiter = offsets(np.bincount(event, minlength=len(plan.events)))
        self._next_waiter, self._last_waiter = first_waiter[:-1].tolist(), first_waiter[1:].data
        #: By slot: how many of its waits are not met.
        self.unmet: list[int] = waits.sizes().tolist()

        free = np.flatnonzero(waits.sizes() == 0)
        ready = Ragged.grouped(queues[free], free, len(self.head))
        #: By queue: a heap of its ready slots, from which finished ones are taken late.
        self._ready: list[list[int]] = [ready.row(q).tolist() for q in range(len(self.head))]
        #: By queue: the first slot of its window that was ready when it became free, if any.
        self._seen = [self._freed(queue) for queue in range(len(self.head))]

    def window(self, queue: int) -> Iterator[int]:
        """Its unfinished slots."""
        slots = range(self.head[queue], self._end(queue))
        return (slot for slot in slots if not self.done[slot])

    def first_ready(self, queue: int) -> int | None:
        """What a scan of the window would find now."""
        ready = self._ready[queue]
        while ready and self.done[ready[0]]:
            heappop(ready)
        return ready[0] if ready and ready[0] < self._end(queue) else None

    def may_start(self, slot: int) -> bool:
        queue = self.queue[slot]
        if self.done[slot] or self.unmet[slot] or slot >= self._end(queue):
            return False
        seen = self._seen[queue]
        return seen is None or slot <= seen

    def choice(self, queue: int) -> int | None:
        """What a worker starts now if its scans take no time, and it made one on becoming free."""
        first = self.first_ready(queue)
        stalled = self._blocks[queue] and self._seen[queue] is None
        return None if stalled and first != self.head[queue] else first

    def finish(self, slot: int) -> list[int]:
        """Gives the queues in which that makes a task ready."""
        task, woken = self.task[slot], []
        self.done[slot] = True
        for event in self._signals[self._first_signal[task] : self._first_signal[task + 1]]:
            self.counters[event] += 1
            wait, last = self._next_waiter[event], self._last_waiter[event]
            while wait < last and self._threshold[wait] <= self.counters[event]:
                waiter = self._waiters[wait]
                self.unmet[waiter] -= 1
                if not self.unmet[waiter]:
                    heappush(self._ready[self.queue[waiter]], waiter)
                    woken.append(self.queue[waiter])
                wait += 1
            self._next_waiter[event] = wait
        self._seen[self.queue[slot]] = self._freed(self.queue[slot])
        return woken

    def run(self, *, without: int | None = None) -> list[int]:
        """Finishes all that rescanning workers can, and gives the slots in order. The worker of
        the slot `without` stops when that is the first ready one."""
        order, awake = [], list(reversed(range(len(self.head))))
        while awake:
            queue = awake.pop()
            while (slot := self.first_ready(queue)) is not None and slot != without:
                awake += self.finish(slot)
                order.append(slot)
        return order

    def _freed(self, queue: int) -> int | None:
        while self.head[queue] < self._stop[queue] and self.done[self.head[queue]]:
            self.head[queue] += 1
        return self.first_ready(queue)

    def _end(self, queue: int) -> int:
        return min(self.head[queue] + self.depth[queue], self._stop[queue])


def slots_by_task(plan: Plan) -> list[int]:
    """Of a plan that queues each task once."""
    slots: list[int] = np.argsort(plan.slots.values).tolist()
    return slots
