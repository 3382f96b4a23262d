"""The device's worker loop, on every core of every rank: wait, run the body, add 1 to an event.

Queues, events and thresholds come from the configs, and not from the plan, so a run also tests
the lowering. Each core is a coroutine, and each of its steps takes a random time.
"""

import heapq
import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from schedproof.core.megakernel.executor.errors import HangError
from schedproof.core.megakernel.executor.task import RunningTask
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import NONE, RuntimeConfigC
from schedproof.specs.megakernel.lowering import LoweredConfigs
from schedproof.specs.megakernel.workers import Worker, workers
from schedproof.specs.text.prose import counted

#: Step times are log-normal, and this wide, so that now and then one core falls far behind.
_SPREAD = 3.0
#: A counter of no rank, which opens a `Hold`.
_RELEASE = (-1, 0)


class Hold(NamedTuple):
    """Task `held` of the plan does not start until task `until` has ended."""

    held: int
    until: int


class _Wait(NamedTuple):
    task: int
    #: (rank, event)
    counter: tuple[int, int]
    threshold: int


#: A core's coroutine yields some waits, of which one must be met, or None to let time pass.
_Steps = Iterator[list[_Wait] | None]


class Cores:
    def __init__(
        self,
        configs: Sequence[RuntimeConfigC],
        lowered: LoweredConfigs,
        body: Callable[[RunningTask], None],
        hold: Hold | None,
    ) -> None:
        self._configs, self._body, self._hold = configs, body, hold
        self._plan, self._layout = lowered.plan, lowered.reading.layout
        self._counters: Counter[tuple[int, int]] = Counter()
        #: What each sleeping core waits for. Any one of these wakes it.
        self._asleep: dict[int, list[_Wait]] = {}
        #: The sleeping cores, by the counter and count that wake them.
        self._sleepers: dict[tuple[tuple[int, int], int], dict[int, None]] = defaultdict(dict)
        self._woken: list[int] = []

    def run(self, seed: int) -> None:
        cores = [
            (self._in_window if worker.depth > 1 else self._in_order)(rank, worker)
            for rank, config in enumerate(self._configs)
            for worker in workers(config, self._layout.vector_lanes)
        ]
        chance, now = random.Random(seed), 0.0
        due: list[tuple[float, int]] = []
        self._woken += range(len(cores))
        while due or self._woken:
            while self._woken:
                heapq.heappush(due, (now + chance.lognormvariate(0, _SPREAD), self._woken.pop()))
            now, core = heapq.heappop(due)
            for waits in cores[core]:
                if waits is None:
                    self._woken.append(core)
                    break
                if not any(map(self._is_met, waits)):
                    self._asleep[core] = waits
                    for wait in waits:
                        self._sleepers[wait.counter, wait.threshold][core] = None
                    break
        self._check_finished()

    def _in_order(self, rank: int, worker: Worker) -> _Steps:
        for id in worker.tasks.tolist():
            yield from self._run_task(rank, worker, id)

    def _in_window(self, rank: int, worker: Worker) -> _Steps:
        """Looks at the window's unfinished slots in turn, and runs the first that it finds ready.

        Time passes between two looks, so a task can be passed over just before it becomes ready.
        """
        ids = worker.tasks.tolist()
        unfinished = list(range(len(ids)))
        while unfinished:
            unmet = []
            for slot in unfinished[: bisect_left(unfinished, unfinished[0] + worker.depth)]:
                wait = self._seen_unready(rank, ids[slot])
                if wait is None:
                    yield from self._run_task(rank, worker, ids[slot])
                    unfinished.remove(slot)
                    break
                unmet.append(wait)
                yield None
            else:
                # A witness may need a worker that is slow to look, and so never falls asleep.
                yield unmet[:1] if worker.blocks_on_head and not self._hold else unmet

    def _seen_unready(self, rank: int, id: int) -> _Wait | None:
        """Why a worker passes over a task. It cannot pass one that waits for no count."""
        waits = self._waits(rank, id)
        if not any(wait.counter != _RELEASE and wait.threshold > 0 for wait in waits):
            return None
        return next((wait for wait in waits if not self._is_met(wait)), None)

    def _waits(self, rank: int, id: int) -> list[_Wait]:
        config, number, waits = self._configs[rank], rank * self._layout.task_count + id, []
        if (event := int(config.tasks["dependent_event"][id])) != NONE:
            waits.append(_Wait(number, (rank, event), int(config.thresholds[event])))
        if self._hold and number == self._hold.held:
            waits.append(_Wait(number, _RELEASE, 1))
        return waits

    def _run_task(self, rank: int, worker: Worker, id: int) -> _Steps:
        for wait in self._waits(rank, id):
            yield [wait]
        descriptor, number = self._configs[rank].tasks[id], rank * self._layout.task_count + id
        task = RunningTask(self._plan, number, descriptor, rank=rank, core=worker.number)
        self._body(task)
        yield None
        task.finish()
        self._signal((task.signalled_rank, int(descriptor["trigger_event"])))
        if self._hold and number == self._hold.until:
            self._signal(_RELEASE)
        yield None

    def _is_met(self, wait: _Wait) -> bool:
        return self._counters[wait.counter] >= wait.threshold

    def _signal(self, counter: tuple[int, int]) -> None:
        self._counters[counter] += 1
        for core in list(self._sleepers.get((counter, self._counters[counter]), ())):
            for wait in self._asleep.pop(core):
                self._sleepers[wait.counter, wait.threshold].pop(core, None)
            self._woken.append(core)

    def _check_finished(self) -> None:
        ids = self._plan.ids
        if self._hold and self._sleepers[_RELEASE, 1]:
            held, until = (ids[task] for task in self._hold)
            raise InputError(f"the witness does not replay: {until} cannot run before {held}")
        waits = sorted(waits[0] for waits in self._asleep.values())
        if waits:
            task, (rank, event), threshold = waits[0]
            raise HangError(
                f"the kernel hangs on {counted(len(waits), 'core')}: {ids[task]} waits for "
                f"rank{rank}/event{event} to reach {threshold}, and it stays at "
                f"{self._counters[rank, event]}",
                tuple(ids[wait.task] for wait in waits),
            )
