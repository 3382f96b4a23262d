"""Decides how much of some runtime configs we understand, from the configs alone.

What cannot be read at all is an `InputError`. What can be read, but differs from the kernel's
declaration, is a `Doubt`, and the claims that rest on it stay unknown.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.batching import has_batched_stage
from schedproof.specs.megakernel.config import (
    ADD_WORDS,
    NONE,
    TASK,
    WORDS,
    DynamicData,
    RuntimeConfigC,
    words,
)
from schedproof.specs.megakernel.kernel import KernelLayout
from schedproof.specs.megakernel.kernels import KERNELS
from schedproof.specs.megakernel.moe import planned_rank
from schedproof.specs.megakernel.moe_traps import first_trap
from schedproof.specs.megakernel.udma import uses_udma
from schedproof.specs.megakernel.workers import Worker, check_worker_queues, workers
from schedproof.specs.plan.columns import Ints
from schedproof.specs.text.prose import counted, listed

_SYNCHRONISATION = ("trigger_event", "dependent_event", "dependency_poll_interval_us")
#: The words that say what a task computes, as opposed to when, or how it is profiled.
COMPUTES = np.array([w not in _SYNCHRONISATION and not w.startswith("profile") for w in WORDS])
#: These also decide whether a task signals, and on which rank.
_SIGNALS = np.isin(WORDS, ("task_type", "task_index", "task_split_num", "extra_1"))
BARRIERS = ("ready_event", "completion_event")
_HEADER = ("task_num", "num_workers", "protocol_version", "queue_layout", *BARRIERS)
_COLUMNS = ("cube_task_indices", "vector_task_indices", "mix_task_indices", "thresholds")
_LEAST_EVENTS, _LAST_PROTOCOL = 1024, 3

Descriptors = NDArray[np.uint32]


class Doubt(NamedTuple):
    reason: str
    #: Whether the signals are in doubt, and not only the accesses.
    signals: bool


class Overflow(NamedTuple):
    """Tasks of one rank, or a barrier, on which the device traps."""

    #: The first such task. None for a barrier.
    task: str | None
    what: str
    uses: int


class Undeclared(InputError):
    """A config of a kernel whose accesses are not declared. Its events can still be checked."""


class Disagreement(InputError):
    """Two ranks are for layers of different sizes, so there is no one plan of both."""


@dataclass(frozen=True, kw_only=True)
class RankWiring:
    """What a rank has of its own: a small part of its config, so that the rest can be freed."""

    workers: list[Worker]
    #: Whether the queue layout is 0, in which the cores take a queue's tasks in turn.
    dealt_in_turn: bool
    udma: bool
    #: Each task's events.
    waits: Ints
    triggers: Ints
    thresholds: Ints
    #: The event of each barrier, by its name in the header.
    barriers: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Reading:
    layout: KernelLayout
    #: What each task of a rank should compute: its descriptor, with the other words zeroed.
    declared: Descriptors
    #: The same as found, for the ranks on which it differs.
    odd: dict[int, Descriptors]
    wirings: list[RankWiring]
    doubts: list[Doubt]
    overflows: list[Overflow]
    #: Why the configs may not be those of one layer's ranks, in order.
    rank_doubts: list[str]


def read(configs: Iterable[RuntimeConfigC], *, complete: bool = False) -> Reading:
    """Goes over `configs` once. Unless they must be `complete`, one rank may stand alone."""
    reading = None
    for rank, config in enumerate(configs):
        own = _layout(config, rank)
        reading = reading or Reading(
            layout=own,
            declared=_declared(own),
            odd={},
            wirings=[],
            doubts=[Doubt(own.doubt, signals=False)] if own.doubt else [],
            overflows=[],
            rank_doubts=[],
        )
        if rank:
            _compare_sizes(reading, config, rank, own)
        _add_rank(reading, config, rank)
    if reading is None:
        raise InputError("a megakernel needs the runtime config of at least one rank")
    given, ranks = len(reading.wirings), reading.layout.ranks
    if given == 1 < ranks and not complete:
        reason = f"this is one rank of {ranks}, named rank0 here: pass a list of them all"
        reading.doubts.insert(0, Doubt(reason, signals=True))
        reading.rank_doubts.insert(0, reason)
    elif given != ranks:
        cause = f"rank {given} is missing" if given < ranks else f"rank {ranks} is one too many"
        got = counted(given, "runtime config")
        raise InputError(f"{cause}: got {got}, but rank 0's is for ep = {ranks}")
    return reading


def _declared(layout: KernelLayout) -> Descriptors:
    table = np.zeros(layout.task_count, TASK)
    for stage, rows in layout.spans():
        stage.describe(table[rows])
    declared: Descriptors = words(table) * COMPUTES
    return declared


def _differences(
    config: RuntimeConfigC, declared: Descriptors
) -> tuple[Descriptors, NDArray[np.bool_]]:
    found = words(np.ascontiguousarray(config.tasks[: len(declared)]))
    return found, (found != declared) & COMPUTES


def _compare_sizes(reading: Reading, config: RuntimeConfigC, rank: int, own: KernelLayout) -> None:
    first, events = reading.layout, len(reading.wirings[0].thresholds)
    if _shape(own) != _shape(first):
        raise Disagreement(f"rank {rank} has {_shape(own)}, but rank 0 has {_shape(first)}")
    if config.event_capacity != events:
        raise Disagreement(
            f"rank {rank} has a table of {config.event_capacity} events, but rank 0 has {events}"
        )
    if own == first:
        return
    # Other sizes are known only from descriptors that are all as declared for those sizes.
    declared = _declared(own)
    if 0 in reading.odd or first.doubt or own.doubt or _differences(config, declared)[1].any():
        reading.rank_doubts.append(f"the descriptors of ranks 0 and {rank} imply different sizes")
        return
    if len(differing := np.argwhere(declared != reading.declared)):
        task, word = differing[0].tolist()
        raise Disagreement(
            f"{own.task_name(rank, task)} has {WORDS[word]} = {declared[task, word]}, "
            f"but that task of rank 0 has {reading.declared[task, word]}"
        )


def _add_rank(reading: Reading, config: RuntimeConfigC, rank: int) -> None:
    layout, declared = reading.layout, reading.declared
    tasks = config.tasks[: layout.task_count]
    wiring = RankWiring(
        workers=workers(config, layout.vector_lanes),
        dealt_in_turn=config.worker_queues is None,
        udma=uses_udma(config),
        waits=tasks["dependent_event"].astype(np.int64),
        triggers=tasks["trigger_event"].astype(np.int64),
        thresholds=np.array(config.thresholds, np.int64),
        barriers={name: int(getattr(config, name)) for name in BARRIERS},
    )
    reading.wirings.append(wiring)
    for overflow in _overflows(wiring, rank, layout):
        reading.overflows.append(overflow)
        reading.doubts.append(Doubt(overflow.what, signals=True))
    faults = *_header_faults(config, layout), *_barrier_faults(wiring, reading.wirings[0], layout)
    reading.doubts.extend(Doubt(f"rank {rank}: {fault}", signals=True) for fault in faults)
    if (planned := planned_rank(config, layout)) not in (None, rank):
        reading.rank_doubts.append(
            f"rank {rank} waits for the experts of rank {planned}: are the ranks swapped or copied?"
        )
    found, differs = _differences(config, declared)
    if differs.any():
        reading.odd[rank] = found * COMPUTES
        signals = bool((differs & _SIGNALS).any())
        first = np.argmax(differs & _SIGNALS if signals else differs)
        task, word = divmod(int(first), len(WORDS))
        reason = (
            f"{layout.task_name(rank, task)} has {WORDS[word]} = {found[task, word]}, "
            f"not {declared[task, word]}, so what it does is not known"
        )
        reading.doubts.append(Doubt(reason, signals))
        if trap := first_trap(tasks):
            reason = f"{layout.task_name(rank, trap[0])} has {trap[1]}"
            reading.doubts.append(Doubt(reason, signals=True))


def _shape(layout: KernelLayout) -> str:
    counts = ", ".join(f"{stage.count} {stage.name}" for stage in layout.stages)
    return f"{counts} tasks on {layout.cube_cores} cube cores, for ep = {layout.ranks}"


def _layout(config: RuntimeConfigC, rank: int) -> KernelLayout:
    try:
        check_form(config)
        types = set(np.unique(config.tasks["task_type"]).tolist())
        kernel = next((kernel for kernel in KERNELS if types <= kernel.task_types), None)
        if kernel and not has_batched_stage(config):
            return kernel.layout_of(config)
    except InputError as error:
        raise InputError(f"rank {rank}: {error}") from None
    if kernel:
        raise Undeclared(f"rank {rank}: what batched experts touch is not declared")
    numbers = listed([str(number) for number in sorted(types)], most=16)
    raise Undeclared(f"rank {rank}: no declared kernel has the task types {numbers}")


def check_form(config: RuntimeConfigC) -> None:
    if not isinstance(config, RuntimeConfigC):
        raise InputError(f"expected a RuntimeConfigC, not {type(config).__name__}")
    tasks = config.tasks
    if not isinstance(tasks, np.ndarray) or tasks.dtype != TASK or tasks.ndim != 1:
        raise InputError("tasks must be a flat array of task descriptors")
    for name in (*_COLUMNS, "atomic_add_values"):
        if not _is_column(getattr(config, name)):
            raise InputError(f"{name} must be a flat array of 32-bit integers")
    if not isinstance(config.dynamic_data, DynamicData):
        raise InputError("dynamic_data must be a DynamicData")
    header = {name: getattr(config, name) for name in _HEADER} | config.dynamic_data._asdict()
    for name, value in header.items():
        if not isinstance(value, Integral):
            raise InputError(f"{name} must be an integer, not {type(value).__name__}")
    if config.num_workers < 2 or config.num_workers % 2:
        raise InputError(f"num_workers is {config.num_workers}, not twice a number of cube cores")
    check_worker_queues(config)
    if len(config.mix_task_indices):
        raise InputError("the mix queue is not empty, and no known kernel runs it")


def _is_column(values: object) -> bool:
    try:
        column = np.asarray(values)
    except ValueError:  # nested lists of unequal lengths
        return False
    whole = column.dtype.kind in "iu" and bool((column.astype(np.int32) == column).all())
    return column.ndim == 1 and (whole or not column.size)


def _overflows(wiring: RankWiring, rank: int, layout: KernelLayout) -> Iterator[Overflow]:
    """A PUT triggers on its peer, but all ranks have tables of one size."""
    capacity, waits, triggers = len(wiring.thresholds), wiring.waits, wiring.triggers
    table = f"a table of {capacity} events has no room"
    add = f"and {table} for the {ADD_WORDS}-word add: the device would trap"
    for verb, events, past, cause in (
        ("waits on", waits, (waits != NONE) & (waits >= capacity), f"for which {table}"),
        ("triggers", triggers, triggers + ADD_WORDS > capacity, add),
    ):
        if past.any():
            task = int(past.argmax())
            name = layout.task_name(rank, task)
            yield Overflow(name, f"{name} {verb} event {events[task]}, {cause}", int(past.sum()))
    for name, event in wiring.barriers.items():
        if event and not 0 < event <= capacity - ADD_WORDS:
            yield Overflow(None, f"rank {rank}: {name} is {event}, {add}", 1)


def launch_traps(config: RuntimeConfigC) -> Iterator[str]:
    """What every kernel refuses before it runs a task."""
    if config.event_capacity < _LEAST_EVENTS:
        yield (
            f"its table has {config.event_capacity} events, and the device traps on fewer than "
            f"{_LEAST_EVENTS}"
        )
    if not 0 <= config.protocol_version <= _LAST_PROTOCOL:
        yield f"protocol_version is {config.protocol_version}, on which the device traps"


def _header_faults(config: RuntimeConfigC, layout: KernelLayout) -> Iterator[str]:
    for name, found, declared in (
        ("task_num", config.task_num, layout.task_num),
        ("protocol_version", config.protocol_version, layout.protocol_version),
        ("dynamic_data", tuple(config.dynamic_data), tuple(layout.dynamic_data)),
        ("atomic_add_values", tuple(config.atomic_add_values), RuntimeConfigC.atomic_add_values),
    ):
        if found != declared:
            yield f"{name} is {found}, not {declared}"
    yield from launch_traps(config)


def _barrier_faults(wiring: RankWiring, first: RankWiring, layout: KernelLayout) -> Iterator[str]:
    """The barriers are left out of the plan. That is right only if they are on where the kernel
    needs them, can be passed, and share no counter with a task or with each other. A PUT triggers
    on its peer, so a rank's own tasks show that only if all ranks use the events of the `first`."""
    for name, needed, threshold in (
        ("ready_event", layout.ranks > 1, 1),
        ("completion_event", layout.protocol_version == 1, len(wiring.workers)),
    ):
        event = wiring.barriers[name]
        if bool(event) != needed:
            yield f"{name} is {event}, but that barrier must be {'on' if needed else 'off'}"
        elif not 0 < event <= len(wiring.thresholds) - ADD_WORDS:
            continue  # off, or an overflow
        elif wiring.thresholds[event] != threshold:
            yield f"{name} has the threshold {wiring.thresholds[event]}, not {threshold}"
        elif event in wiring.triggers or event in wiring.waits:
            yield f"a task uses event {event}, which is the {name}"
        elif event != first.barriers[name]:
            yield f"{name} is {event}, but that of rank 0 is {first.barriers[name]}"
