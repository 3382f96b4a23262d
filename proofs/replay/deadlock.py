"""Evidence against `deadlock-free`: the starved waits if there are any, else a wait cycle."""

from collections import defaultdict, deque
from collections.abc import Collection

import numpy as np

from schedproof.proofs.problem import Deadlock
from schedproof.proofs.replay.common import confirm, ids, places
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.proofs.replay.windows import followed
from schedproof.specs.evidence import (
    MOST_TASKS,
    Link,
    Reach,
    Starvation,
    Stop,
    WaitCycle,
)


def standstill(interpreter: Interpreter, fault: Deadlock) -> Starvation | WaitCycle:
    plan = interpreter.plan
    if not plan.windows:
        run = interpreter.run()
        return _Standstill(interpreter, run.counters, run.started, Reach.SAME).evidence()
    workers = followed(plan, fault.run or ())
    if fault.run is None:
        workers.run()
    queues = range(len(plan.queue_names))
    confirm(all(workers.choice(queue) is None for queue in queues), "a standstill")
    finished = {workers.task[slot] for slot, done in enumerate(workers.done) if done}
    reach = Reach.SAME if not plan.blocking else Reach.AT_LEAST if fault.run is None else Reach.SOME
    return _Standstill(interpreter, workers.counters, finished, reach).evidence()


class _Standstill:
    """A task is *stopped* if it is in its queue's window and lacks a signal. Any other unfinished
    task stands behind the oldest one of its queue, which is stopped."""

    def __init__(
        self, interpreter: Interpreter, counters: list[int], finished: Collection[int], reach: Reach
    ) -> None:
        self._plan, self._counters, self._reach = interpreter.plan, counters, reach
        self._stuck = len(self._plan) - len(finished)
        confirm(self._stuck, "a deadlock")
        #: For each stopped task, its queue, and the first event and count that it lacks.
        self._queue: dict[int, str] = {}
        self._wait: dict[int, tuple[int, int]] = {}
        #: For each event, the first task that would still signal it, by the one that stops it.
        self._owed: dict[int, dict[int, int]] = defaultdict(dict)
        windows = self._plan.windows
        for name, row in zip(self._plan.queue_names, interpreter.queues, strict=True):
            left = [place for place, task in enumerate(row) if task not in finished]
            for place in left:
                task = row[place]
                if place < left[0] + windows.get(name, 1):
                    lacks = [
                        (e, count) for e, count in interpreter.waits(task) if counters[e] < count
                    ]
                    if lacks:
                        self._queue[task], self._wait[task] = name, lacks[0]
                for event in interpreter.signals(task):
                    self._owed[event].setdefault(task if task in self._wait else row[left[0]], task)
        self._signals = np.bincount(self._plan.signals.event, minlength=len(self._counters))

    def evidence(self) -> Starvation | WaitCycle:
        starved = [t for t, (event, count) in self._wait.items() if count > self._signals[event]]
        stopped = starved or self._cycle()
        heads = stopped[:MOST_TASKS]
        tasks, where = ids(self._plan, heads), places(self._plan, heads)
        if starved:
            stops = tuple(map(self._stop, stopped))
            return Starvation(
                tasks=tasks, where=where, count=self._stuck, stops=stops, reach=self._reach
            )
        links = tuple(map(self._link, stopped, [*stopped[1:], stopped[0]]))
        return WaitCycle(
            tasks=tasks, where=where, count=self._stuck, links=links, reach=self._reach
        )

    def _stop(self, task: int) -> Stop:
        plan, (event, count) = self._plan, self._wait[task]
        return Stop(
            queue=self._queue[task],
            task=plan.ids[task],
            event=plan.events[event],
            reached=self._counters[event],
            needed=count,
            supply=int(self._signals[event]),
        )

    def _link(self, task: int, blocker: int) -> Link:
        owing = self._owed[self._wait[task][0]][blocker]
        owed_by, behind = ids(self._plan, [owing, blocker])
        return Link(**vars(self._stop(task)), owed_by=owed_by, behind=behind)

    def _cycle(self) -> list[int]:
        """A shortest cycle through some stopped task. Each lacks what the next holds up."""
        start, seen = next(iter(self._wait)), set()
        while start not in seen:
            seen.add(start)
            start = next(iter(self._owed[self._wait[start][0]]))
        waiter: dict[int, int] = {}
        todo, events = deque([start]), set()
        while start not in waiter:
            task = todo.popleft()
            if (event := self._wait[task][0]) not in events:
                events.add(event)
                for blocker in self._owed[event]:
                    if blocker not in waiter:
                        waiter[blocker] = task
                        todo.append(blocker)
        cycle = [waiter[start]]
        while cycle[-1] != start:
            cycle.append(waiter[cycle[-1]])
        return cycle[::-1]
