"""Upstream's own config, a ctypes structure, seen as a `RuntimeConfigC`.

Upstream makes that class at run time, one for each size, so it is known by its fields. Its header
is read as an image's is, by position: a word that we do not know must not pass for padding.
"""

import copy
import ctypes
from typing import Any, TypeVar

import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import TASK, WORDS, DynamicData, RuntimeConfigC, WorkerQueue
from schedproof.specs.megakernel.image import HEADER, KEPT, check_header, queues_of

#: Ours, or upstream's.
AnyConfig = RuntimeConfigC | ctypes.Structure
_Config = TypeVar("_Config", bound=AnyConfig)

_QUEUES = ("cube_task_indices", "vector_task_indices", "mix_task_indices")
#: Upstream's names for the words of a descriptor that decide its schedule, and ours.
_TASK_FIELDS = {
    **{name: name for name in ("task_type", "trigger_event", "dependent_event", "task_index")},
    "task_split_num": "task_split_num",
    "extra_value_1": "extra_1",
}
_WORKER_FIELDS = ("begin", "end", "ready_depth", "stride", "wait_mode", "poll_interval_us")
_DYNAMIC_FIELDS = ("type", "input_position", "group_size", "max_seq_len")


def is_config(value: object) -> bool:
    live = isinstance(value, ctypes.Structure) and hasattr(value, "num_workers")
    return live or isinstance(value, RuntimeConfigC)


def view(config: AnyConfig) -> RuntimeConfigC:
    """`config`, if it is ours. Otherwise one whose tasks, thresholds and queues are the memory of
    the live object, so that what is written to them is written to it."""
    if isinstance(config, RuntimeConfigC):
        return config
    if not is_config(config):
        raise InputError(f"expected a RuntimeConfigC, not {type(config).__name__}")
    try:
        return _view(config)
    except AttributeError as error:
        raise InputError(
            f"this {type(config).__name__} is not laid out as upstream's runtime config: "
            f"it has no {error.name}"
        ) from None


def copied(config: _Config) -> _Config:
    """A config of the same class, whose schedule shares nothing with this one's."""
    if isinstance(config, RuntimeConfigC):
        return copy.deepcopy(config)
    live: Any = config
    twin = type(live).from_buffer_copy(live)
    vars(twin).update(vars(live))
    if hasattr(live, "worker_queues"):
        twin.worker_queues = copy.deepcopy(live.worker_queues)
    result: _Config = twin
    return result


def _view(live: Any) -> RuntimeConfigC:
    start = type(live).all_event_num_triggers.offset
    if start != HEADER.itemsize:
        raise InputError(f"the config's header has {start} bytes; only {HEADER.itemsize} is known")
    _check_descriptor(live.all_tasks._type_)
    thresholds, tasks = _words(live, "all_event_num_triggers"), np.frombuffer(live.all_tasks, TASK)
    # Upstream's serializer takes these three from the arrays, whatever the header holds.
    header = np.frombuffer(live, HEADER, 1).reshape(()).copy()
    header["task_capacity"], header["event_capacity"] = len(tasks), len(thresholds)
    header["worker_queue_offset"] = 0
    check_header(header)
    queues = queues_of(_words(live, "task_index_num"), [_words(live, name) for name in _QUEUES])
    dynamic = (getattr(live.dynamic_data, f"dynamic_{name}") for name in _DYNAMIC_FIELDS)
    config = RuntimeConfigC(
        tasks=tasks,
        thresholds=thresholds,
        dynamic_data=DynamicData(*dynamic),
        atomic_add_values=tuple(live.atomic_add_values),
        **queues,
        **{name: header[name].item() for name in KEPT},
    )
    if config.queue_layout:  # under layout 0, records that are left over do not reach the device
        config.worker_queues = [
            WorkerQueue(*(getattr(record, name) for name in _WORKER_FIELDS))
            for record in live.worker_queues
        ]
    return config


def _words(live: Any, name: str) -> np.ndarray:
    array = getattr(live, name)
    if ctypes.sizeof(array._type_) != 4:
        raise InputError(f"the config's {name} is not an array of 32-bit integers")
    return np.frombuffer(array, np.int32)


def _check_descriptor(descriptor: Any) -> None:
    if (size := ctypes.sizeof(descriptor)) != TASK.itemsize:
        raise InputError(f"a task descriptor has {size} bytes; only {TASK.itemsize} is known")
    for theirs, ours in _TASK_FIELDS.items():
        found, known = getattr(descriptor, theirs).offset, 4 * WORDS.index(ours)
        if found != known:
            raise InputError(f"a task descriptor has {theirs} at byte {found}, not at {known}")
