"""The device's worker loop, on every core of every rank: wait, run the body, add 1 to an event.

Queues, events and thresholds come from the configs, and not from the plan, so a run also tests
the lowering. Each core is a coroutine, and each of its steps takes a random time.
"""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from schedproof.core.megakernel.executor.errors import HangError
from schedproof.core.megakernel.executor.task import RunningTask
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import NONE, Core, RuntimeConfigC
from schedproof.specs.megakernel.lowering import LoweredConfigs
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
        self._blocked: dict[tuple[tuple[int, int], int], dict[int, int]] = defaultdict(dict)
        self._woken: list[int] = []

    def run(self, seed: int) -> None:
        cores = [
            self._worker(rank, kind, core)
            for rank in range(len(self._configs))
            for kind in Core
            for core in range(self._layout.lanes(kind))
        ]
        chance, now = random.Random(seed), 0.0
        due: list[tuple[float, int]] = []
        self._woken += range(len(cores))
        while due or self._woken:
            while self._woken:
                heapq.heappush(due, (now + chance.lognormvariate(0, _SPREAD), self._woken.pop()))
            now, core = heapq.heappop(due)
            for wait in cores[core]:
                if wait is None:
                    self._woken.append(core)
                    break
                if self._counters[wait.counter] < wait.threshold:
                    self._blocked[wait.counter, wait.threshold][core] = wait.task
                    break
        self._check_finished()

    def _worker(self, rank: int, kind: Core, core: int) -> Iterator[_Wait | None]:
        """Yields what it must wait for, or None to let time pass."""
        config = self._configs[rank]
        for id in config.queue(kind)[core :: self._layout.lanes(kind)].tolist():
            descriptor, number = config.tasks[id], rank * self._layout.task_count + id
            if (event := int(descriptor["dependent_event"])) != NONE:
                yield _Wait(number, (rank, event), int(config.thresholds[event]))
            if self._hold and number == self._hold.held:
                yield _Wait(number, _RELEASE, 1)
            task = RunningTask(self._plan, number, descriptor, rank=rank, core=core)
            self._body(task)
            yield None
            task.finish()
            self._signal((task.signalled_rank, int(descriptor["trigger_event"])))
            if self._hold and number == self._hold.until:
                self._signal(_RELEASE)
            yield None

    def _signal(self, counter: tuple[int, int]) -> None:
        self._counters[counter] += 1
        self._woken += self._blocked.pop((counter, self._counters[counter]), ())

    def _check_finished(self) -> None:
        ids = self._plan.ids
        if self._hold and (_RELEASE, 1) in self._blocked:
            held, until = (ids[task] for task in self._hold)
            raise InputError(f"the witness does not replay: {until} cannot run before {held}")
        waits = sorted(
            _Wait(task, *key) for key, tasks in self._blocked.items() for task in tasks.values()
        )
        if waits:
            task, (rank, event), threshold = waits[0]
            raise HangError(
                f"the kernel hangs on {counted(len(waits), 'core')}: {ids[task]} waits for "
                f"rank{rank}/event{event} to reach {threshold}, and it stays at "
                f"{self._counters[rank, event]}",
                tuple(ids[wait.task] for wait in waits),
            )
