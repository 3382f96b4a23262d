"""Findings of `deadlock-free`: the starved counters if there are any, else a wait cycle."""

from collections import defaultdict, deque

import numpy as np

from schedproof.proofs.replay.finding import MOST_TASKS, confirm, places
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import counted, listed

_LINKS_SHOWN = 6


def deadlock_finding(interpreter: Interpreter) -> Finding:
    return _Standstill(interpreter).finding()


class _Standstill:
    def __init__(self, interpreter: Interpreter) -> None:
        self._plan, run = interpreter.plan, interpreter.run()
        self._counters = run.counters
        self._stuck = len(self._plan) - len(run.started)
        confirm(self._stuck, "a deadlock")
        self._wait = dict(sorted((q, wait) for wait, qs in run.blocked.items() for q in qs))
        self._head = {queue: interpreter.queues[queue][run.heads[queue]] for queue in self._wait}
        #: For each event, the first task of each queue that would still signal it.
        self._owed: dict[int, dict[int, int]] = defaultdict(dict)
        for queue in self._wait:
            for task in interpreter.queues[queue][run.heads[queue] :]:
                for event in interpreter.signals(task):
                    self._owed[event].setdefault(queue, task)
        self._signals = np.bincount(self._plan.signals.event, minlength=len(self._counters))

    def finding(self) -> Finding:
        starved = [q for q, (event, count) in self._wait.items() if count > self._signals[event]]
        queues = starved or self._cycle()
        tasks = [self._head[queue] for queue in queues[:MOST_TASKS]]
        names = [self._plan.ids[task] for task in tasks]
        if starved:
            cause = f"{listed(names, total=len(queues))} would wait for signals that do not exist"
            hint = "lower the count, or add the task that should signal this event"
            links = [self._starved(queue) for queue in queues[: _LINKS_SHOWN // 2]]
        else:
            cause = f"{listed(names, total=len(queues))} wait for each other in a cycle"
            if len(queues) == 1:
                cause = f"{names[0]} waits for a signal that can only come after it"
            hint = "move one of these signalling tasks ahead of the task that blocks it"
            pairs = list(zip(queues, [*queues[1:], queues[0]], strict=True))
            links = [self._link(*pair) for pair in pairs[:_LINKS_SHOWN]]
            if len(pairs) > _LINKS_SHOWN:
                links.append(
                    f"and so on, through {counted(len(pairs) - _LINKS_SHOWN, 'more queue')}"
                )
        return Finding(
            code="deadlock",
            claim="deadlock-free",
            tasks=names,
            message=f"{cause}; every run stops with {counted(self._stuck, 'task')} stuck",
            count=self._stuck,
            witness=links,
            where=places(self._plan, tasks),
            hint=hint,
        )

    def _stop(self, queue: int) -> str:
        plan, (event, count) = self._plan, self._wait[queue]
        return (
            f"{plan.queue_names[queue]} stops at {plan.ids[self._head[queue]]}: "
            f"{plan.events[event]} is at {self._counters[event]:,} of {count:,}"
        )

    def _starved(self, queue: int) -> str:
        total = int(self._signals[self._wait[queue][0]])
        supply = f"the plan has only {counted(total, 'signal')} for" if total else "no task signals"
        return f"{self._stop(queue)}, and {supply} it"

    def _link(self, queue: int, blocker: int) -> str:
        ids, head = self._plan.ids, self._head[blocker]
        task = self._owed[self._wait[queue][0]][blocker]
        state = "is itself stopped" if task == head else f"stands behind {ids[head]}"
        return f"{self._stop(queue)}; {ids[task]} would signal it, but {state}"

    def _cycle(self) -> list[int]:
        """A shortest cycle through some queue, each queue waiting for a signal from the next."""
        start, seen = next(iter(self._wait)), set()
        while start not in seen:
            seen.add(start)
            start = next(iter(self._owed[self._wait[start][0]]))
        waiter: dict[int, int] = {}
        todo, events = deque([start]), set()
        while start not in waiter:
            queue = todo.popleft()
            if (event := self._wait[queue][0]) not in events:
                events.add(event)
                for blocker in self._owed[event]:
                    if blocker not in waiter:
                        waiter[blocker] = queue
                        todo.append(blocker)
        cycle = [waiter[start]]
        while cycle[-1] != start:
            cycle.append(waiter[cycle[-1]])
        return cycle[::-1]
