"""A task graph, with the events of its tasks as columns."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from schedproof.specs.errors import InputError
from schedproof.specs.mirage.file import decode_file
from schedproof.specs.mirage.task_types import declared_type
from schedproof.specs.plan.columns import Ints, Mask

#: The counts that Mirage picks by the size of the GPU. The largest shows most races.
WORKER_COUNTS = (144, 128, 96, 64, 30, 20)
#: The positions of the task that begins an iteration, and of the event that it triggers.
BEGIN = LAUNCH = 1

_NO_EVENT = 0x7FFFFFFFFFFFFFFE
_NVSHMEM_TAG = 0x1E00000000000000


class EventColumn(NamedTuple):
    """An event id of each task, taken apart."""

    #: Its position, or -1 if there is none or if it is `remote`.
    event: Ints
    #: Whether NVSHMEM carries it between GPUs.
    remote: Mask
    gpu: Ints


class TaskGraph:
    """One GPU's graph. Tasks and events are known by their positions in the file."""

    def __init__(self, content: bytes) -> None:
        file, self.other_keys = decode_file(content)
        self.tasks, self.events = file.all_tasks, file.all_events
        self.types = np.array([task.task_type for task in self.tasks], np.int64)
        self.declarations = [declared_type(task) for task in self.tasks]
        self.thresholds = np.array([event.num_triggers for event in self.events], np.int64)
        self.awaited = self._column("dependent_event", [t.dependent_event for t in self.tasks])
        self.triggered = self._column("trigger_event", [t.trigger_event for t in self.tasks])
        #: Each worker's tasks, if the file is for the v2 runtime.
        self.queues = None if file.v2_worker_task_queues is UNSET else file.v2_worker_task_queues
        self.end = len(self.events) - 1
        self._refuse_missing_tasks()

    @property
    def launched(self) -> Ints:
        """The tasks that the schedulers deal out in each iteration."""
        return np.arange(self.events[LAUNCH].first_task_id, self.events[LAUNCH].last_task_id)

    @cached_property
    def supply(self) -> Ints:
        """How often each event is triggered in one iteration. Task 0 is no part of one."""
        events = self.triggered.event[BEGIN:]
        return np.bincount(events[events >= 0], minlength=len(self.events))

    @cached_property
    def short_events(self) -> Ints:
        """The events at which a task waits for fewer triggers than an iteration gives."""
        awaited = np.unique(self.awaited.event[BEGIN:])
        return np.intersect1d(awaited, np.flatnonzero(self.thresholds < self.supply))

    @property
    def early_events(self) -> list[int]:
        """Those that fire before their last trigger, and so start a task or the next iteration."""
        ends_early = self.queues is None and self.thresholds[self.end] < self.supply[self.end]
        return [*self.short_events.tolist(), *[self.end] * bool(ends_early)]

    def with_event(self, position: int, fields: Mapping[str, int]) -> "TaskGraph":
        """A copy in which one event has these fields."""
        twin = copy(self)
        vars(twin).pop("short_events", None)
        twin.events = list(self.events)
        twin.events[position] = replace(self.events[position], **fields)
        twin.thresholds = self.thresholds.copy()
        twin.thresholds[position] = twin.events[position].num_triggers
        return twin

    def with_dependent_event(self, position: int, event_id: int) -> "TaskGraph":
        """A copy in which one task has another `dependent_event`."""
        twin = copy(self)
        vars(twin).pop("short_events", None)
        twin.tasks = list(self.tasks)
        twin.tasks[position] = replace(self.tasks[position], dependent_event=event_id)
        twin.awaited = self._column("dependent_event", [t.dependent_event for t in twin.tasks])
        return twin

    def _column(self, key: str, numbers: list[int]) -> EventColumn:
        ids = np.array(numbers, np.int64)
        given, event = ids != _NO_EVENT, ids & 0xFFFFFFFF
        if len(beyond := np.flatnonzero(given & (event >= len(self.events)))):
            task, last = beyond[0], len(self.events) - 1
            cause = f"`{key}` names event {event[task]}, and the last event is {last}"
            if abs(numbers[task] - _NO_EVENT) < 2**12:
                cause = f"`{key}` is not quite {_NO_EVENT}, which means none; was it rounded?"
            raise InputError(f"all_tasks[{task}]: {cause}")
        remote = given & (ids & _NVSHMEM_TAG != 0)
        return EventColumn(np.where(given & ~remote, event, -1), remote, ids >> 32 & 0xFFFF)

    def _refuse_missing_tasks(self) -> None:
        size, launch = len(self.tasks), self.events[LAUNCH]
        if not launch.first_task_id <= launch.last_task_id <= size:
            raise InputError(
                f"all_events[{LAUNCH}]: it launches the tasks from {launch.first_task_id} up to "
                f"{launch.last_task_id}, and there are {size}"
            )
        for worker, queue in enumerate(self.queues or ()):
            if stray := [task for task in queue if not BEGIN <= task < size]:
                raise InputError(
                    f"v2_worker_task_queues[{worker}]: it lists task {stray[0]}, and an iteration "
                    f"has the tasks {BEGIN} to {size - 1}"
                )
