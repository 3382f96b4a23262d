"""Which tasks each core runs, and how it picks the next one, under either queue layout."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import (
    WORKER_QUEUES,
    Core,
    RuntimeConfigC,
    WaitMode,
    WorkerQueue,
)

#: The device remembers which slots of a window are finished in a bitmap of this many bits.
MAX_DEPTH = 256
#: A rank's records. No device has a hundredth as many cores.
MAX_WORKERS = 3 * 4096
#: Overlapping records repeat slots, so that a small image could stand for a huge plan. A rank's
#: records may have this many slots more than twice what its queues hold.
MAX_REPEATED_SLOTS = 100_000
_WORD = 1 << 32


class Worker(NamedTuple):
    core: Core
    #: Among the rank's workers on that kind of core.
    number: int
    #: Task ids, in the order of the worker's slots.
    tasks: NDArray[np.int64]
    #: 0 and 1 are FIFO.
    depth: int = 0
    wait_mode: WaitMode = WaitMode.HEAD

    @property
    def name(self) -> str:
        return f"{self.core.name.lower()}{self.number}"

    @property
    def blocks_on_head(self) -> bool:
        """Whether it has a window, and yet may sleep while a task in that window is ready."""
        return self.depth > 1 and self.wait_mode is WaitMode.HEAD


def workers(config: RuntimeConfigC, vector_lanes: int) -> list[Worker]:
    """A rank's workers, cubes first. Only layout 0 uses `vector_lanes`, the number of cores that
    the kernel was compiled to share the vector queue among.

    Records that overlap give a task to two workers, and a slot that none covers goes to nobody,
    as on the device.
    """
    check_worker_queues(config)
    queues = {core: config.queue(core).astype(np.int64) for core in Core}
    if config.worker_queues is None:
        return [
            Worker(core, lane, queues[core][lane::lanes])
            for core, lanes in ((Core.CUBE, config.num_cube_cores), (Core.VECTOR, vector_lanes))
            for lane in range(lanes)
        ]
    return [
        Worker(core, number, queues[core][begin:end:stride], int(depth), WaitMode(mode))
        for core, number, (begin, end, depth, stride, mode, _) in _records(config)
    ]


def set_worker_queues(config: RuntimeConfigC, records: Sequence[WorkerQueue]) -> None:
    """Changes a config to layout 2, under which every worker comes to the completion barrier."""
    config.queue_layout, config.worker_queues = WORKER_QUEUES, list(records)
    if config.completion_event:
        config.thresholds[config.completion_event] = len(records)


def check_dealt_in_turn(config: RuntimeConfigC, core: Core, reorder: str) -> None:
    """A reorder moves tasks among a queue's positions, and counts on the cores taking those in
    turn. Under other records it would move tasks to cores that must not have them."""
    check_worker_queues(config)
    length = len(config.queue(core))
    used = [r for kind, _, r in _records(config) if kind is core and r.begin < r.end]
    if used and sorted((r.begin, r.end, r.stride) for r in used) != [
        (begin, length, used[0].stride) for begin in range(min(used[0].stride, length))
    ]:
        raise InputError(
            f"{reorder} needs the cores to take the {core.name.lower()} queue's tasks in turn, but "
            "this config's worker_queues give each its own part: reorder before placing the tasks"
        )


def check_worker_queues(config: RuntimeConfigC) -> None:
    """Refuses the records that the device refuses, a stride that it would miscount, and what is
    past our limits."""
    records, cubes = config.worker_queues, config.num_cube_cores
    if config.queue_layout not in (0, WORKER_QUEUES):
        raise InputError(f"queue_layout is {config.queue_layout}; only 0 and 2 are known")
    if records is None:
        if config.queue_layout:
            raise InputError("queue_layout is 2, but there are no worker_queues")
        return
    if not config.queue_layout:
        raise InputError("queue_layout is 0, under which the device ignores the worker_queues")
    if not isinstance(records, Sequence) or not all(isinstance(r, WorkerQueue) for r in records):
        raise InputError("worker_queues must be a list of WorkerQueue records")
    if len(records) != 3 * cubes:
        raise InputError(
            f"there are {len(records)} worker_queues, not one for each of the {cubes} cube "
            f"cores and {2 * cubes} vector cores"
        )
    check_worker_count(len(records))
    lengths = {core: len(config.queue(core)) for core in Core}
    for core, number, record in _records(config):
        if fault := _fault(record, lengths[core]):
            raise InputError(f"the worker queue of {core.name.lower()}{number} has {fault}")
    slots = sum(len(range(record.begin, record.end, record.stride)) for record in records)
    if slots > (most := 2 * sum(lengths.values()) + MAX_REPEATED_SLOTS):
        raise InputError(
            f"the worker queues overlap so much that they have {slots:,} slots, and the limit for "
            f"queues of these lengths is {most:,}"
        )


def check_worker_count(count: int) -> None:
    if count > MAX_WORKERS:
        raise InputError(f"there are {count:,} worker queues, and the limit is {MAX_WORKERS:,}")


def _records(config: RuntimeConfigC) -> Iterator[tuple[Core, int, WorkerQueue]]:
    cubes = config.num_cube_cores
    for index, record in enumerate(config.worker_queues or ()):
        yield (Core.CUBE, index, record) if index < cubes else (Core.VECTOR, index - cubes, record)


def _fault(record: WorkerQueue, length: int) -> str | None:
    for name, value in zip(record._fields, record, strict=True):
        if not isinstance(value, Integral) or not 0 <= int(value) < _WORD:
            return f"a {name} that is no 32-bit word"
    begin, end, depth, stride, wait_mode, poll_interval_us = map(int, record)
    if end > length:
        return f"the end {end}, but its queue has the length {length}"
    if begin > end:
        return f"the begin {begin}, which is past its end, {end}"
    if not stride:
        return "the stride 0"
    if end - begin + stride > _WORD:
        return f"the stride {stride}, with which the device's count of its slots overflows"
    if depth > MAX_DEPTH:
        return f"the depth {depth}, but the device keeps track of only {MAX_DEPTH} slots"
    if wait_mode > max(WaitMode):
        return f"the wait mode {wait_mode}; only 0 and 1 are known"
    if wait_mode == WaitMode.RESCAN and not poll_interval_us:
        return "wait mode 1 with the poll interval 0, which must be at least 1"
    return None
