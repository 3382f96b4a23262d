"""How a megakernel is declared: its stages, what their descriptors hold, and what they touch.

The device trusts a descriptor, so a declaration is the only statement of what a task does. The
lowering gives a task its declared accesses only if its descriptor is the declared one.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.specs.megakernel.config import (
    NONE,
    TASK,
    Core,
    DynamicData,
    RuntimeConfigC,
    Tasks,
    TaskType,
)
from schedproof.specs.plan.columns import Ints, Mode


@dataclass(frozen=True)
class StageOperand:
    """A kernel argument as one stage's descriptors name it."""

    name: str
    slot: int
    dims: tuple[int, ...] = ()
    element_size: int = 2
    listed: bool = False
    transposed: bool = False
    dynamic: bool = False
    #: The base offset grows by this many elements from one group of tasks to the next.
    step: int = 0


class Touch(NamedTuple):
    """One access by each task of a stage. A plain integer holds for all of them."""

    mode: Mode
    buffer: str
    #: Whose copy of the buffer.
    rank: Ints | int
    start: Ints | int
    stop: Ints | int


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The tasks of one operator on one rank. Subclasses say what they touch."""

    name: str
    task_type: TaskType
    queue: Core
    count: int
    #: Consecutive tasks that share their operands' offsets.
    group: int = 1
    #: A group computes one result, and the core that runs a task decides which part is its own.
    one_per_core: bool = False
    inputs: tuple[StageOperand, ...] = ()
    outputs: tuple[StageOperand, ...] = ()
    tiling_slot: int = 0
    split_value: int = 0
    #: Two words whose meaning depends on the task's type.
    extra_0: int = 0
    extra_1: int = 0
    #: Microseconds between looks at an awaited counter. 0 leaves it to the device.
    poll_interval: int = 0

    def touches(self, rank: int) -> list[Touch]:
        raise NotImplementedError

    def label(self, rank: int, index: int) -> str:
        """A task's name within its rank."""
        return f"{self.name}/tile{index}"

    def signalled_rank(self, rank: int) -> Ints | int:
        """The rank on which each task's trigger counts."""
        return rank

    def describe(self, tasks: Tasks) -> None:
        """Writes all but the events into this stage's zeroed rows of a task table."""
        index = np.arange(self.count)
        shared = np.zeros(1, TASK)
        shared["task_type"], shared["task_aicore_type"] = self.task_type, self.queue
        shared["num_inputs"], shared["num_outputs"] = len(self.inputs), len(self.outputs)
        shared["tiling_slot"] = self.tiling_slot
        shared["task_split_num"], shared["task_split_value"] = self.count, self.split_value
        shared["extra_0"], shared["extra_1"] = self.extra_0, self.extra_1
        shared["dependency_poll_interval_us"] = self.poll_interval
        shared["profile_desc_id"] = shared["profile_owner_id"] = NONE
        ports = [("inputs", *port) for port in enumerate(self.inputs)]
        ports += [("outputs", *port) for port in enumerate(self.outputs)]
        for side, port, operand in ports:
            tensor = shared[side][0, port]
            tensor["dim"][: len(operand.dims)] = operand.dims
            tensor["slot"], tensor["size"] = operand.slot, operand.element_size
            tensor["list"], tensor["dynamic"] = operand.listed, operand.dynamic
            tensor["transpose"] = operand.transposed
        tasks.view(np.uint8).reshape(self.count, -1)[:] = shared.view(np.uint8)
        tasks["task_index"] = index
        for side, port, operand in ports:
            if operand.step:  # the field is 32 bits wide, and wraps
                tasks[side]["offset"][:, port] = index // self.group * (operand.step & NONE)


@dataclass(frozen=True, kw_only=True)
class KernelLayout:
    """A kernel at one size. Every rank has the same one."""

    name: str
    ranks: int
    #: In the order of the task table, which is also a data-flow order.
    stages: tuple[Stage, ...]
    cube_cores: int
    vector_lanes: int
    task_num: int
    dynamic_data: DynamicData = field(default_factory=DynamicData)
    protocol_version: int = 0
    #: As they are under queue layout 0.
    assumptions: tuple[str, ...] = ()
    #: The one of them that gives the vector lanes, and what takes its place under layout 2.
    lane_assumptions: tuple[str, str] = ("", "")
    #: Why the stages' accesses may not be those of the device, if so.
    doubt: str = ""
    #: Whether tiles take turns in a workspace, so that one must pass all stages before the next.
    ring: bool = False
    #: The assumption on how many tokens a launch has, if the tiles cover only so many.
    token_limit: str = ""

    @property
    def task_count(self) -> int:
        return sum(stage.count for stage in self.stages)

    def assumed(self, dealt_in_turn: Collection[bool]) -> Iterator[str]:
        """The assumptions, given for each rank whether its queue layout is 0."""
        in_turn, by_records = self.lane_assumptions
        for line in self.assumptions:
            if line != in_turn or any(dealt_in_turn):
                yield line
            if line == in_turn and not all(dealt_in_turn):
                yield by_records

    def serial(self, ranks: int) -> Ints:
        """Every task, in the order that defines the result: stage by stage over all ranks, or
        with a ring, tile by tile."""
        tasks = np.arange(ranks * self.task_count).reshape(ranks, -1)
        order = np.concatenate([tasks[:, rows].ravel() for _, rows in self.spans()])
        if not self.ring:
            return order
        tile = np.concatenate([np.tile(np.arange(stage.count), ranks) for stage in self.stages])
        return order[np.argsort(tile, kind="stable")]

    def spans(self) -> list[tuple[Stage, slice]]:
        """Each stage with its rows of the task table."""
        spans, first = [], 0
        for stage in self.stages:
            spans.append((stage, slice(first, first + stage.count)))
            first += stage.count
        return spans

    def locate(self, task: int) -> tuple[Stage, int]:
        """The stage that holds a row of the task table, and the task's index in it."""
        for stage in self.stages:
            if task < stage.count:
                return stage, task
            task -= stage.count
        raise IndexError(task)

    def task_name(self, rank: int, task: int) -> str:
        stage, index = self.locate(task)
        return f"rank{rank}/{stage.label(rank, index)}"


@dataclass(frozen=True, kw_only=True)
class Kernel:
    task_types: frozenset[TaskType]
    #: Reads the sizes out of one rank's config. Raises `InputError` if it cannot.
    layout_of: Callable[[RuntimeConfigC], KernelLayout]


def usual(column: NDArray[np.uint32]) -> int:
    """The median, so that one odd descriptor is reported as such and does not change the sizes."""
    return int(np.sort(column)[len(column) // 2])
