"""The binary image: one rank's runtime config as the device is given it.

It is little-endian and unpadded, with no magic number and no version. So the reader accepts only
header words that it knows, and only a file of exactly the length that the header implies.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import (
    ADD_WORDS,
    TASK,
    WORKER_QUEUES,
    DynamicData,
    RuntimeConfigC,
    WorkerQueue,
    round_up,
)
from schedproof.specs.megakernel.workers import check_worker_count, check_worker_queues

_HEADER_WORDS = (
    "task_num num_workers task_capacity event_capacity ready_event diagnostic_mode "
    "cube_profile_capacity vector_profile_capacity completion_event protocol_version "
    "queue_layout worker_queue_offset"
)
HEADER = np.dtype([*((name, "<u4") for name in _HEADER_WORDS.split()), ("reserved", "<u4", 4)])
_DYNAMIC = np.dtype([*((name, "<u4") for name in DynamicData._fields[:3]), ("max_length", "<i4")])
#: The header words that a config holds as they are.
KEPT = (
    "task_num",
    "num_workers",
    "ready_event",
    "completion_event",
    "protocol_version",
    "queue_layout",
)
#: The largest value that we know of each word that selects a behaviour.
_HIGHEST = {"diagnostic_mode": 2, "protocol_version": 3}
_QUEUES = ("cube", "vector", "mix")
_EVENT_RECORD_BYTES = 16
_WORKER = np.dtype(("<u4", len(WorkerQueue._fields)))


def encode_image(config: RuntimeConfigC) -> bytes:
    """The image of one rank's config."""
    queues = [np.asarray(getattr(config, f"{name}_task_indices")) for name in _QUEUES]
    capacity = round_up(max(config.task_capacity, *map(len, queues)), 16)
    header = np.zeros((), HEADER)
    for name in (*KEPT, "event_capacity"):
        header[name] = getattr(config, name)
    header["task_capacity"] = capacity
    check_header(header)
    check_worker_queues(config)
    schedule = np.zeros((), _schedule(capacity))
    for row, queue in enumerate(queues):
        schedule["lengths"][row], schedule["queues"][row, : len(queue)] = len(queue), queue
        padding = schedule["queues"][row, len(queue) :].view(np.uint8)
        leftovers = np.frombuffer(config.queue_leftovers[row][: len(padding)], np.uint8)
        padding[: len(leftovers)] = leftovers
    schedule["dynamic_data"] = tuple(config.dynamic_data)
    unused_tasks = (capacity - config.task_capacity) * TASK.itemsize
    body = (
        np.asarray(config.thresholds, "<i4").tobytes(),
        np.ascontiguousarray(config.tasks, TASK).view(np.uint8).data,
        bytes(unused_tasks + _EVENT_RECORD_BYTES * config.event_capacity),
        schedule.tobytes(),
        bytes(_scratch_bytes(config.num_cube_cores, config.dynamic_data.group_size)),
        np.asarray(config.atomic_add_values, "<i4").tobytes(),
    )
    if config.worker_queues is None:
        return b"".join((header.tobytes(), *body))
    header["worker_queue_offset"] = HEADER.itemsize + sum(map(len, body))
    return b"".join((header.tobytes(), *body, np.array(config.worker_queues, "<u4").tobytes()))


def decode_image(image: bytes | bytearray) -> RuntimeConfigC:
    """The config that an image holds. Its task table is a view of `image`, so it can be edited
    only if that is a `bytearray`. Profiling words, event records and scratch are dropped."""
    _need(image, HEADER.itemsize, "a header needs")
    header = np.frombuffer(image, HEADER, 1).reshape(())
    check_header(header)
    capacity, events = int(header["task_capacity"]), int(header["event_capacity"])
    tasks_at = HEADER.itemsize + 4 * events
    schedule_at = tasks_at + TASK.itemsize * capacity + _EVENT_RECORD_BYTES * events
    scratch_at = schedule_at + _schedule(0).itemsize + 4 * len(_QUEUES) * capacity
    tables = f"the header's {capacity:,} tasks and {events:,} events need"
    _need(image, scratch_at, f"{tables} more than")  # before anything of that size is made
    schedule = np.frombuffer(image, _schedule(capacity), 1, schedule_at)[0]
    dynamic_data = DynamicData(*schedule["dynamic_data"].tolist())
    cube_cores = int(header["num_workers"]) // 2
    addend_at = scratch_at + _scratch_bytes(cube_cores, dynamic_data.group_size)
    records_at = addend_at + 4 * ADD_WORDS
    records = 3 * cube_cores if header["queue_layout"] else 0
    check_worker_count(records)
    size = records_at + _WORKER.itemsize * records
    if records:
        tables = f"the header's {capacity:,} tasks, {events:,} events and {records:,} workers need"
    _need(image, size, tables)
    if len(image) > size:
        raise InputError(f"the image has {len(image):,} bytes, but {tables} only {size:,}")
    queues = queues_of(schedule["lengths"], schedule["queues"].copy())
    config = RuntimeConfigC(
        tasks=np.frombuffer(image, TASK, capacity, tasks_at),
        thresholds=np.frombuffer(image, "<i4", events, HEADER.itemsize).copy(),
        dynamic_data=dynamic_data,
        atomic_add_values=tuple(np.frombuffer(image, "<i4", ADD_WORDS, addend_at).tolist()),
        **queues,
        **{name: header[name].item() for name in KEPT},
    )
    if config.queue_layout:
        if (offset := header["worker_queue_offset"]) != records_at:
            raise InputError(
                f"worker_queue_offset is {offset}, but the other tables end at {records_at}"
            )
        table = np.frombuffer(image, _WORKER, records, records_at)
        config.worker_queues = [WorkerQueue(*record) for record in table.tolist()]
        check_worker_queues(config)
    return config


def queues_of(lengths: np.ndarray, padded: Iterable[np.ndarray]) -> dict[str, Any]:
    """A config's fields for its three queues, which are views of the `padded` ones."""
    if len(lengths) != len(_QUEUES) + 1:
        raise InputError(f"there are {len(lengths)} queue lengths; only 4 are known")
    *used, spare = lengths.tolist()
    if spare:
        raise InputError(f"the fourth queue length is {spare}, and no known layout has that queue")
    queues, leftovers = {}, []
    for name, length, queue in zip(_QUEUES, used, padded, strict=True):
        if not 0 <= length <= len(queue):
            raise InputError(f"the {name} queue's length is {length}, not from 0 to {len(queue)}")
        queues[f"{name}_task_indices"] = queue[:length]
        leftovers.append(queue[length:].tobytes().rstrip(b"\0"))
    return {**queues, "queue_leftovers": tuple(leftovers)}


def _schedule(capacity: int) -> np.dtype[np.void]:
    queues = ("queues", "<i4", (len(_QUEUES), capacity))
    return np.dtype([("lengths", "<i4", 4), queues, ("dynamic_data", _DYNAMIC)])


def _scratch_bytes(cube_cores: int, group_size: int) -> int:
    """Each cube core keeps a list of its own, with a row count for each local expert."""
    return 8 * max(512, max(24, cube_cores) * round_up(max(1, group_size), 16) + 16)


def _need(image: bytes | bytearray, size: int, what: str) -> None:
    if len(image) < size:
        raise InputError(
            f"the image is cut short: it has {len(image):,} bytes, and {what} {size:,}"
        )


def check_header(header: np.ndarray) -> None:
    layout, offset = header["queue_layout"], header["worker_queue_offset"]
    if layout not in (0, WORKER_QUEUES):
        raise InputError(f"unknown header word: queue_layout is {layout}; only 0 and 2 are known")
    if offset and not layout:
        raise InputError(
            f"unknown header word: worker_queue_offset is {offset}; only 0 is known in layout 0"
        )
    for name, highest in _HIGHEST.items():
        if header[name] > highest:
            raise InputError(
                f"unknown header word: {name} is {header[name]}; only 0 to {highest} are known"
            )
    if header["reserved"].any():
        word = np.flatnonzero(header["reserved"])[0]
        at, value = HEADER.itemsize - 16 + 4 * word, header["reserved"][word]
        raise InputError(f"unknown header word: the one at byte {at} is {value}; only 0 is known")
    for name in ("task_capacity", "event_capacity"):
        if not header[name] or header[name] % 16:
            raise InputError(
                f"the header's {name} is {header[name]}, not a positive multiple of 16"
            )
