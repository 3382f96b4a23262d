"""Evidence against `deadlock-free`: the starved waits if there are any, else a wait cycle."""

from collections import defaultdict, deque

import numpy as np

from schedproof.proofs.replay.common import confirm, ids, places
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.specs.evidence import (
    MOST_TASKS,
    Link,
    MoveAhead,
    SetWait,
    Starvation,
    Stop,
    WaitCycle,
)


def standstill(interpreter: Interpreter) -> Starvation | WaitCycle:
    return _Standstill(interpreter).evidence()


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

    def evidence(self) -> Starvation | WaitCycle:
        starved = [q for q, (event, count) in self._wait.items() if count > self._signals[event]]
        queues = starved or self._cycle()
        heads = [self._head[queue] for queue in queues[:MOST_TASKS]]
        tasks, where = ids(self._plan, heads), places(self._plan, heads)
        if starved:
            stops = tuple(map(self._stop, queues))
            first = stops[0]
            edit = SetWait(first.task, first.event, first.supply, was=first.needed)
            return Starvation(tasks=tasks, where=where, count=self._stuck, stops=stops, edit=edit)
        links = tuple(map(self._link, queues, [*queues[1:], queues[0]]))
        moves = (MoveAhead(x.owed_by, x.behind) for x in links if x.owed_by != x.behind)
        move = next(moves, None)
        return WaitCycle(tasks=tasks, where=where, count=self._stuck, links=links, edit=move)

    def _stop(self, queue: int) -> Stop:
        plan, (event, count) = self._plan, self._wait[queue]
        return Stop(
            queue=plan.queue_names[queue],
            task=plan.ids[self._head[queue]],
            event=plan.events[event],
            reached=self._counters[event],
            needed=count,
            supply=int(self._signals[event]),
        )

    def _link(self, queue: int, blocker: int) -> Link:
        owing = self._owed[self._wait[queue][0]][blocker]
        owed_by, behind = ids(self._plan, [owing, self._head[blocker]])
        return Link(**vars(self._stop(queue)), owed_by=owed_by, behind=behind)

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
