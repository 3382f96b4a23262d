"""The model's definition as a program: queues step through their tasks, one step at a time."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from schedproof.specs.plan import Plan


@dataclass
class RunState:
    counters: list[int]
    #: Each queue's first unfinished place.
    heads: list[int]
    #: Each task that started, with the task whose end let it, or -1 if it had no need of one.
    started: dict[int, int] = field(default_factory=dict)
    #: The queues that stand at a wait, by the event and count that they lack.
    blocked: dict[tuple[int, int], list[int]] = field(default_factory=lambda: defaultdict(list))


class Interpreter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.queues = [plan.slots.row(queue).tolist() for queue in range(len(plan.queue_names))]
        edges = np.arange(len(plan) + 1)
        self._wait_starts = np.searchsorted(plan.waits.task, edges).tolist()
        self._waits = plan.waits.event.tolist(), plan.waits.threshold.tolist()
        self._signal_starts = np.searchsorted(plan.signals.task, edges).tolist()
        self._signals = plan.signals.event.tolist()

    def place(self, task: int) -> tuple[int, int]:
        """The task's queue, and its position there."""
        slots = self.plan.slots
        slot = int(np.flatnonzero(slots.values == task)[0])
        queue = int(np.searchsorted(slots.starts, slot, side="right")) - 1
        return queue, slot - int(slots.starts[queue])

    def waits(self, task: int) -> list[tuple[int, int]]:
        rows = slice(self._wait_starts[task], self._wait_starts[task + 1])
        return list(zip(self._waits[0][rows], self._waits[1][rows], strict=True))

    def signals(self, task: int) -> list[int]:
        events: list[int] = self._signals[self._signal_starts[task] : self._signal_starts[task + 1]]
        return events

    def run(self, *, held: Collection[int] = (), until: Collection[int] = ()) -> RunState:
        """Runs until all of `until` have started, or nothing can move. `held` never finish."""
        assert not self.plan.windows, "`Workers` runs a plan with ready windows"
        run = RunState([0] * len(self.plan.events), [0] * len(self.queues))
        counters, (events, counts), starts = run.counters, self._waits, self._wait_starts
        passed = [0] * len(self.queues)  # waits of the head task that are already met
        last_signal = [-1] * len(counters)
        missing = set(until)
        awake = [(queue, -1) for queue in reversed(range(len(self.queues)))]
        while awake:
            queue, cause = awake.pop()
            tasks = self.queues[queue]
            while run.heads[queue] < len(tasks):
                task = tasks[run.heads[queue]]
                wait = starts[task] + passed[queue]
                while wait < starts[task + 1] and counters[events[wait]] >= counts[wait]:
                    wait += 1
                if wait < starts[task + 1]:
                    passed[queue] = wait - starts[task]
                    run.blocked[events[wait], counts[wait]].append(queue)
                    break
                if cause < 0 and wait > starts[task]:
                    cause = last_signal[events[wait - 1]]
                run.started[task] = cause
                if task in missing:
                    missing.remove(task)
                    if not missing:
                        return run
                if task in held:
                    break
                for event in self.signals(task):
                    counters[event] += 1
                    last_signal[event] = task
                    for waiting in run.blocked.pop((event, counters[event]), ()):
                        awake.append((waiting, task))
                run.heads[queue] += 1
                passed[queue], cause = 0, task
        return run
