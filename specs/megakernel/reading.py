"""Decides how much of some runtime configs we understand, from the configs alone.

What cannot be read at all is an `InputError`. What can be read, but differs from the kernel's
declaration, is a `Doubt`, and the claims that rest on it stay unknown.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import (
    ADD_WORDS,
    NONE,
    TASK,
    WORDS,
    Core,
    RuntimeConfigC,
    words,
)
from schedproof.specs.megakernel.kernel import Layout
from schedproof.specs.megakernel.kernels import KERNELS
from schedproof.specs.prose import listed

_SYNCHRONISATION = ("trigger_event", "dependent_event", "dependency_poll_interval_us")
#: The words that say what a task computes, as opposed to when, or how it is profiled.
_COMPUTES = np.array([w not in _SYNCHRONISATION and not w.startswith("profile") for w in WORDS])
#: These also decide whether a task signals, and on which rank.
_SIGNALS = np.isin(WORDS, ("task_type", "task_index", "task_split_num", "extra_1"))

Words = NDArray[np.uint32]


class Doubt(NamedTuple):
    reason: str
    #: Whether the signals are in doubt, and not only the accesses.
    signals: bool


@dataclass(frozen=True, kw_only=True)
class Reading:
    layout: Layout
    #: What each task of a rank should compute: its descriptor, with the other words zeroed.
    declared: Words
    #: The same as found, for the ranks on which it differs.
    odd: dict[int, Words]
    doubts: list[Doubt]


def read(configs: Sequence[RuntimeConfigC]) -> Reading:
    if not configs:
        raise InputError("a megakernel needs the runtime config of at least one rank")
    layout = _layout(configs[0], 0)
    doubts = [Doubt(layout.doubt, signals=False)] if layout.doubt else []
    if len(configs) == 1 and layout.ranks > 1:
        reason = f"this is one rank of {layout.ranks}, named rank0 here: pass a list of them all"
        doubts.insert(0, Doubt(reason, signals=True))
    elif len(configs) != layout.ranks:
        raise InputError(
            f"got {len(configs)} runtime configs, but rank 0's is for ep = {layout.ranks}"
        )
    table = np.zeros(layout.task_count, TASK)
    for stage, rows in layout.spans():
        stage.describe(table[rows])
    declared = words(table) * _COMPUTES
    odd = {}
    for rank, config in enumerate(configs):
        other = _layout(config, rank)
        if _shape(other) != _shape(layout):
            raise InputError(f"rank {rank} has {_shape(other)}, but rank 0 has {_shape(layout)}")
        _check_events(config, rank, layout)
        doubts += [Doubt(f"rank {rank}: {fault}", True) for fault in _header_faults(config, layout)]
        found = words(np.ascontiguousarray(config.tasks[: len(table)]))
        differs = (found != declared) & _COMPUTES
        if differs.any():
            odd[rank] = found * _COMPUTES
            signals = bool((differs & _SIGNALS).any())
            first = np.argmax(differs & _SIGNALS if signals else differs)
            task, word = divmod(int(first), len(WORDS))
            reason = (
                f"{task_name(layout, rank, task)} has {WORDS[word]} = {found[task, word]}, "
                f"not {declared[task, word]}, so what it does is not known"
            )
            doubts.append(Doubt(reason, signals))
    return Reading(layout=layout, declared=declared, odd=odd, doubts=doubts)


def locate(layout: Layout, task: int) -> tuple[int, int]:
    """The number of the stage that holds a row of the task table, and the task's index in it."""
    for number, stage in enumerate(layout.stages):
        if task < stage.count:
            return number, task
        task -= stage.count
    raise IndexError(task)


def task_name(layout: Layout, rank: int, task: int) -> str:
    number, index = locate(layout, task)
    return f"rank{rank}/{layout.stages[number].label(rank, index)}"


def _shape(layout: Layout) -> str:
    counts = ", ".join(f"{stage.count} {stage.name}" for stage in layout.stages)
    return f"{counts} tasks on {layout.cube_cores} cube cores, for ep = {layout.ranks}"


def _layout(config: RuntimeConfigC, rank: int) -> Layout:
    try:
        _check_form(config)
        types = set(np.unique(config.tasks["task_type"]).tolist())
        for kernel in KERNELS:
            if types <= kernel.task_types:
                return kernel.layout_of(config)
        numbers = listed([str(number) for number in sorted(types)], most=12)
        raise InputError(f"no known kernel has the task types {numbers}")
    except InputError as error:
        raise InputError(f"rank {rank}: {error}") from None


def _check_form(config: RuntimeConfigC) -> None:
    if not isinstance(config, RuntimeConfigC):
        raise InputError(f"expected a RuntimeConfigC, not {type(config).__name__}")
    tasks = config.tasks
    if not isinstance(tasks, np.ndarray) or tasks.dtype != TASK or tasks.ndim != 1:
        raise InputError("tasks must be a flat array of task descriptors")
    columns = {f"{core.name.lower()}_task_indices": config.queue(core) for core in Core}
    for name, column in (columns | {"thresholds": np.asarray(config.thresholds)}).items():
        whole = column.dtype.kind in "iu" and (column.astype(np.int32) == column).all()
        if column.ndim != 1 or (column.size and not whole):
            raise InputError(f"{name} must be a flat array of 32-bit integers")
    if config.num_workers < 2 or config.num_workers % 2:
        raise InputError(f"num_workers is {config.num_workers}, not twice a number of cube cores")
    if config.queue_layout:
        raise InputError(f"queue_layout is {config.queue_layout}; only 0 runs its queues in order")
    if len(config.mix_task_indices):
        raise InputError("the mix queue is not empty, and no known kernel runs it")


def _check_events(config: RuntimeConfigC, rank: int, layout: Layout) -> None:
    tasks, capacity = config.tasks[: layout.task_count], config.event_capacity
    waits, triggers = tasks["dependent_event"], tasks["trigger_event"].astype(np.int64)
    for verb, events, past in (
        ("waits on", waits, (waits != NONE) & (waits >= capacity)),
        ("triggers", triggers, triggers + ADD_WORDS > capacity),
    ):
        for task in np.flatnonzero(past)[:1].tolist():
            raise InputError(
                f"{task_name(layout, rank, task)} {verb} event {events[task]}, for which a table "
                f"of {capacity} events has no room: the device would trap"
            )


def _header_faults(config: RuntimeConfigC, layout: Layout) -> Iterator[str]:
    for name, found, declared in (
        ("task_num", config.task_num, layout.task_num),
        ("protocol_version", config.protocol_version, layout.protocol_version),
        ("dynamic_data", tuple(config.dynamic_data), tuple(layout.dynamic_data)),
        ("atomic_add_values", tuple(config.atomic_add_values), RuntimeConfigC.atomic_add_values),
    ):
        if found != declared:
            yield f"{name} is {found}, not {declared}"
    # The barriers are left out of the plan. That is right only if they are on where the kernel
    # needs them, can be passed, and share no counter with a task or with each other.
    tasks = config.tasks[: layout.task_count]
    workers = layout.cube_cores + layout.vector_lanes
    for name, event, needed, threshold in (
        ("ready_event", config.ready_event, layout.ranks > 1, 1),
        ("completion_event", config.completion_event, layout.protocol_version == 1, workers),
    ):
        if bool(event) != needed:
            yield f"{name} is {event}, but that barrier must be {'on' if needed else 'off'}"
        elif not event:
            continue
        elif not 0 < event <= config.event_capacity - ADD_WORDS:
            yield f"{name} is {event}, for which the event table has no room"
        elif config.thresholds[event] != threshold:
            yield f"{name} has the threshold {config.thresholds[event]}, not {threshold}"
        elif event in tasks["trigger_event"] or event in tasks["dependent_event"]:
            yield f"a task uses event {event}, which is the {name}"
