"""One rank's schedule as the device reads it: a task table, two queues and event thresholds."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

#: No event, no tiling slot, no profile id.
NONE = 0xFFFFFFFF
#: A trigger is one atomic add over this many counters, so it needs that much room in the table.
ADD_WORDS = 8
#: The queue layout in which each worker has a `WorkerQueue`.
WORKER_QUEUES = 2


class Core(IntEnum):
    CUBE = 1
    VECTOR = 2


class TaskType(IntEnum):
    TERMINATE = 0
    SWIGLU = 102
    GROUPED_MATMUL = 104
    PUT = 105
    SWIGLU_GRAD = 106
    MHC_POST = 107
    MHC_NORM_CAST = 108
    MHC_PROJECTION = 109
    MHC_MAPPING = 110
    RMS_NORM = 111
    MHC_INPUT_MIX = 112
    RMS_NORM_GRAD = 113
    MHC_GRAD_INIT = 114
    MHC_GRAD_PHI = 116
    MHC_GRAD_PREV_X_AND_POST = 117
    MHC_GRAD_PREV_A_AND_MAPPING = 119
    GET = 141
    MX_MATMUL = 142
    MX_QUANTISE = 143
    MX_SWIGLU = 145
    MX_SWIGLU_GRAD = 146
    SITU_GLU = 147
    SITU_GLU_GRAD = 148


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _words(names: str) -> list[tuple[str, str]]:
    return [(name, "<u4") for name in names.split()]


#: 64 bytes. `size` is that of an element, and `offset` counts elements.
TENSOR = np.dtype(
    [
        *_words("list num_dims"),
        ("dim", "<u4", 4),
        ("stride", "<u4", 4),
        *_words("size slot offset transpose dynamic dynamic_dim"),
    ]
)
#: 576 bytes, laid out as in the device's image.
TASK = np.dtype(
    [
        *_words("task_type task_aicore_type num_inputs num_outputs trigger_event dependent_event"),
        ("inputs", TENSOR, 4),
        ("outputs", TENSOR, 4),
        *_words("tiling_slot tiling_offset task_index task_split_num task_split_value"),
        *_words("extra_0 extra_1 dependency_poll_interval_us profile_desc_id profile_owner_id"),
    ]
)
Tasks = NDArray[np.void]


def _word_names(record: np.dtype[np.void]) -> Iterator[str]:
    for name in record.names or ():
        part = record[name]
        for item in [f"{name}[{k}]" for k in range(part.shape[0])] if part.shape else [name]:
            if part.base.names:
                yield from (f"{item}.{inner}" for inner in _word_names(part.base))
            else:
                yield item


#: The name of each 32-bit word of a task, such as "inputs[1].offset".
WORDS = tuple(_word_names(TASK))


def words(tasks: Tasks) -> NDArray[np.uint32]:
    """A contiguous task table seen as one row of words per task."""
    return tasks.view("<u4").reshape(len(tasks), len(WORDS))


class DynamicData(NamedTuple):
    """Where the device finds the row counts that routing decides."""

    dynamic_type: int = 0
    slot: int = 0
    group_size: int = 1
    max_length: int = 0


class WaitMode(IntEnum):
    """What a worker does when no task in its window is ready."""

    #: It waits for its oldest unfinished task, and looks at no other until that one is ready.
    HEAD = 0
    #: It sleeps, and looks at the whole window again.
    RESCAN = 1


class WorkerQueue(NamedTuple):
    """One worker's slots: positions `begin`, `begin + stride`, ... below `end` of its queue."""

    begin: int
    end: int
    #: The worker may run a ready task among this many slots from its oldest unfinished one.
    depth: int
    stride: int
    wait_mode: int
    poll_interval_us: int


def _no_tasks() -> NDArray[np.int32]:
    return np.zeros(0, np.int32)


@dataclass(kw_only=True, eq=False)
class RuntimeConfigC:
    """One rank's schedule. A task's id is its row in `tasks`; a queue lists ids, unpadded.

    With C cube cores, `num_workers` is 2C. Under queue layout 0, cube core w runs positions
    w, w + C, ... of its queue, and how many lanes share the vector queue is compiled into the
    kernel. Under layout 2, `worker_queues` gives each of the 3C cores its positions.
    """

    task_num: int
    num_workers: int
    tasks: Tasks = field(repr=False)
    #: The count that a wait on each event needs.
    thresholds: NDArray[np.int32] = field(repr=False)
    cube_task_indices: NDArray[np.int32] = field(default_factory=_no_tasks)
    vector_task_indices: NDArray[np.int32] = field(default_factory=_no_tasks)
    mix_task_indices: NDArray[np.int32] = field(default_factory=_no_tasks)
    #: What an image held past the end of each of the three queues, where the device never looks.
    #: Upstream leaves ids there when it shortens a queue.
    queue_leftovers: tuple[bytes, ...] = field(default=(b"",) * 3, repr=False)
    #: The events of the barriers before and after a launch. 0 turns a barrier off.
    ready_event: int = 0
    completion_event: int = 0
    #: 0 for push, 1 for pull.
    protocol_version: int = 0
    queue_layout: int = 0
    #: None under layout 0. Otherwise a record for each cube core, then for each vector core.
    worker_queues: list[WorkerQueue] | None = field(default=None, repr=False)
    dynamic_data: DynamicData = field(default_factory=DynamicData)
    atomic_add_values: tuple[int, ...] = (1,) + (0,) * (ADD_WORDS - 1)

    @property
    def task_capacity(self) -> int:
        """The number of rows in `tasks`."""
        return len(self.tasks)

    @property
    def event_capacity(self) -> int:
        """The number of entries in the table of events."""
        return len(self.thresholds)

    @property
    def num_cube_cores(self) -> int:
        """Half of `num_workers`."""
        return int(self.num_workers) // 2

    def queue(self, core: Core) -> NDArray[np.int32]:
        """The task ids in the queue of the cube cores, or of the vector cores."""
        return np.asarray(self.cube_task_indices if core is Core.CUBE else self.vector_task_indices)

    def copy(self) -> "RuntimeConfigC":
        """A copy that shares nothing with this config."""
        return deepcopy(self)
