"""The interpreter's threads: how they meet, wait and fault, and who runs next."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from math import prod
from typing import Any, NoReturn

from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.loops import AllReduce
from schedproof.specs.fusion.operators import COMBINER, CONVERT, MEANING
from schedproof.specs.fusion.tensors import BLOCK, GRID, ParallelType

#: A thread or an asynchronous copy. It yields after each step, and yields True to sleep.
Activity = Iterator[bool | None]
Variables = dict[str, int]


@dataclass
class PhaseBarrier:
    arrivals: int
    arrived: int = 0
    phase: int = 0
    sleepers: list[Thread] = field(default_factory=list)


class Machine:
    """Runs one task at a time, for a step, a few steps, or until it sleeps.

    Long turns let a thread get as far ahead as the barriers allow, which is what shows a missing
    one. An asynchronous copy lands at once, at a random time, or only when nothing else can move.
    """

    def __init__(self, dimensions: Mapping[ParallelType, int], seed: int) -> None:
        self.dimensions = dimensions
        self.random = random.Random(seed)
        self.ready: list[Activity] = []
        self.late: list[Activity] = []
        self.asleep: dict[Thread, tuple[str, Variables]] = {}
        self.meetings: dict[object, list[Thread]] = {}

    def wake(self, threads: list[Thread]) -> None:
        for thread in threads:
            del self.asleep[thread]
            self.ready.append(thread.task)

    def run(self) -> None:
        draw = self.random.random
        while pool := self.ready or self.late:
            chosen = int(draw() * len(pool))
            pool[chosen], pool[-1] = pool[-1], pool[chosen]
            task, turn = pool.pop(), draw()
            steps = None if turn < 0.5 else 1 if turn < 0.75 else 2 + int(draw() * 14)
            moved = False
            for asleep in islice(task, steps):
                moved = not asleep
                if asleep:
                    break
            if moved:
                pool.append(task)
        for what, place in self.asleep.values():
            _fail("deadlock", f"{len(self.asleep)} threads sleep for ever, this one {what}", place)


def _fail(kind: str, what: str, place: Variables, buffer: str = "") -> NoReturn:
    thread = {each.name: place[each.name] for each in BLOCK + GRID}
    variables = {name: value for name, value in place.items() if name not in thread}
    raise KernelFault(kind, what, thread, variables, buffer)


class Thread:
    """What a compiled thread calls. `block` holds its block's shared buffers and phase barriers."""

    __slots__ = ("block", "machine", "received", "task")
    task: Activity
    received: float | None

    def __init__(self, machine: Machine, block: dict[object, Any]) -> None:
        self.machine, self.block = machine, block

    def out_of_range(self, buffer: str, address: int, size: int, place: Variables) -> NoReturn:
        _fail("out_of_range", f"{buffer}[{address}] is outside its {size} elements", place, buffer)

    def undefined(self, buffer: str, address: int, place: Variables) -> NoReturn:
        what = f"{buffer}[{address}] is computed from memory that nothing has written"
        _fail("undefined", what, place, buffer)

    def check_vector(
        self,
        addresses: list[int],
        width: int,
        buffer: str,
        offset: int,
        widest: int,
        place: Variables,
    ) -> None:
        """`widest` elements are 16 bytes, and no vector needs more alignment than that."""
        if not addresses:
            return
        first = addresses[0]
        if len(addresses) != width:
            flaw = "is partly guarded off"
        elif addresses != list(range(first, first + width)):
            flaw = "is not contiguous"
        elif (offset + first) % min(width, widest):
            flaw = "is not aligned"
        else:
            return
        _fail("vector", f"the vector of {width} at {buffer}[{first}] {flaw}", place, buffer)

    def shared(self, name: str, size: int) -> Any:
        if name not in self.block:
            self.block[name] = [None] * size
        return self.block[name]

    def _meet(self, what: str, over: tuple[ParallelType, ...], place: Variables) -> list[Thread]:
        """Goes to sleep. The last to come wakes the whole group, and gets it."""
        machine = self.machine
        key = (what, *(None if each in over else place[each.name] for each in BLOCK + GRID))
        group = machine.meetings.setdefault(key, [])
        group.append(self)
        machine.asleep[self] = (what, place)
        if len(group) < prod(machine.dimensions[each] for each in over):
            return []
        machine.wake(machine.meetings.pop(key))
        return group

    def barrier(self, grid: bool, place: Variables) -> bool:
        self._meet("at a barrier", BLOCK + GRID if grid else BLOCK, place)
        return True

    def all_reduce(self, statement: AllReduce, value: float | None, place: Variables) -> bool:
        self.received, buffer = value, statement.target.buffer
        if group := self._meet(f"in the {statement.op} of {buffer.name}", statement.over, place):
            values = [each.received for each in group if each.received is not None]
            total = None
            if len(values) == len(group):
                # Sorted, so that rounding does not depend on who came first.
                combined = reduce(MEANING[COMBINER[statement.op]], sorted(values))
                total = CONVERT[buffer.dtype](combined)
            for each in group:
                each.received = total
        return True

    def declare(self, name: str, slots: int, arrivals: int) -> None:
        self.block["barriers", name] = [PhaseBarrier(arrivals) for _ in range(slots)]

    def _phase_barrier(self, name: str, slot: int, place: Variables) -> PhaseBarrier:
        barriers: list[PhaseBarrier] | None = self.block.get(("barriers", name))
        if barriers is None:
            _fail("uninitialised", f"{name}[{slot}] is used before it is initialised", place, name)
        if not 0 <= slot < len(barriers):
            self.out_of_range(name, slot, len(barriers), place)
        return barriers[slot]

    def arrive(self, name: str, slot: int, place: Variables) -> None:
        barrier = self._phase_barrier(name, slot, place)
        barrier.arrived += 1
        if barrier.arrived == barrier.arrivals:
            self.machine.wake(barrier.sleepers)
            barrier.arrived, barrier.phase, barrier.sleepers = 0, barrier.phase + 1, []

    def must_wait(self, name: str, slot: int, parity: int, place: Variables) -> bool:
        barrier = self._phase_barrier(name, slot, place)
        if barrier.phase % 2 != parity:
            return False
        barrier.sleepers.append(self)
        self.machine.asleep[self] = (f"on {name}[{slot}] with parity {parity}", place)
        return True

    def issue(self, copy: Activity) -> None:
        when = self.machine.random.randrange(3)
        if when == 0:
            deque(copy, maxlen=0)
        elif when == 1:
            self.machine.ready.append(copy)
        else:
            self.machine.late.append(copy)
