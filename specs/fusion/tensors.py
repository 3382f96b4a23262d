"""A fusion as data: tensors, the operations that define them, and their scheduled axes."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from schedproof.specs.fusion.expr import Expr


class ParallelType(Enum):
    """`block_x` is the thread's index, and `grid_x` the block's."""

    serial = auto()
    grid_x = auto()
    grid_y = auto()
    grid_z = auto()
    block_x = auto()
    block_y = auto()
    block_z = auto()
    unroll = auto()
    unswitch = auto()
    vectorize = auto()
    tma = auto()
    mma = auto()
    stream = auto()
    mesh_x = auto()
    mesh_y = auto()
    mesh_z = auto()


BLOCK = (ParallelType.block_x, ParallelType.block_y, ParallelType.block_z)
GRID = (ParallelType.grid_x, ParallelType.grid_y, ParallelType.grid_z)
MAX_BLOCK_THREADS = 1024
VECTOR_BYTES = 16


class MemoryType(Enum):
    """`global` is a keyword, so that member is `global_`, or `getattr(MemoryType, "global")`."""

    local = auto()
    shared = auto()
    global_ = auto()
    tensor = auto()
    symmetric = auto()
    vars()["global"] = global_


class AxisKind(Enum):
    ITERATION = "i"
    REDUCTION = "r"
    BROADCAST = "b"


@dataclass(eq=False)
class Axis:
    """Belongs to one tensor. A broadcast axis that is not made by a split has extent 1."""

    extent: Expr
    kind: AxisKind = AxisKind.ITERATION
    parallel_type: ParallelType = ParallelType.serial
    #: None for an axis of the root domain.
    definition: Split | Merge | Swizzle | None = field(default=None, repr=False)


@dataclass(eq=False)
class Split:
    """input = outer * extent(inner) + inner. `factor` is the extent of inner, or else of outer."""

    input: Axis
    factor: int
    inner_split: bool
    outer: Axis
    inner: Axis

    def __call__(self) -> Split:
        """nvFuser writes `axis.definition()`."""
        return self

    def output(self, index: int) -> Axis:
        """`outer` for 0, and `inner` for 1."""
        return (self.outer, self.inner)[index]


@dataclass(eq=False)
class Merge:
    """output = outer * extent(inner) + inner."""

    outer: Axis
    inner: Axis
    output: Axis

    def __call__(self) -> Merge:
        return self

    def input(self, index: int) -> Axis:
        """`outer` for 0, and `inner` for 1."""
        return (self.outer, self.inner)[index]


@dataclass(frozen=True)
class Regrouping:
    """A reshape turns the next so many `axes` into these `sizes`, of which None was given as -1."""

    axes: int
    sizes: tuple[Expr | None, ...]


@dataclass(eq=False)
class Swizzle:
    """out_x = x, and out_y = x xor y. All four have one extent, a power of two."""

    x: Axis
    y: Axis
    out_x: Axis
    out_y: Axis

    def __call__(self) -> Swizzle:
        return self


@dataclass(eq=False)
class Operation:
    """`name` is "set", "sum", "max" or an elementwise one of `operators.py`.

    Broadcast, expand, squeeze, permute, reshape and cast are all "set", with other `pairs`, other
    axes or another dtype.
    """

    name: str
    #: Tensors, which may have rank 0, and constants.
    operands: list[FusionTensor | float]
    #: For each operand: the position in the result's root of each of the operand's `elements`, or
    #: None for one that is squeezed. Empty for a constant.
    pairs: list[tuple[int | None, ...]]
    #: What the user called, such as "permute", for messages and schedulers.
    call: str = "set"
    #: Whether TMA was asked for. The lowering goes by the loops that are marked `tma`.
    bulk: bool = False
    #: For a reshape: the shape that was asked for, in groups from the first axis to the last.
    groups: tuple[Regrouping, ...] = ()


@dataclass(frozen=True)
class Ring:
    """A request to circular-buffer a tensor."""

    stages: int
    prefetch: int
    #: The block dimension that gains the loaders, or None for a pipelined ring.
    specialized_on: ParallelType | None = None
    registers: tuple[int, int] | None = None


@dataclass(eq=False)
class FusionTensor:
    """`logical` and `loop` descend from `root` through splits and merges.

    `logical` is `root` reordered, except on a reshape and an rfactor producer, where it holds
    transformed axes.
    """

    name: str
    #: As torch spells it, such as "float32".
    dtype: str
    root: list[Axis]
    logical: list[Axis]
    loop: list[Axis]
    #: None for an input.
    definition: Operation | None = field(default=None, repr=False)
    memory_type: MemoryType = MemoryType.local
    #: Its first so many loops are shared with its consumers.
    compute_at: int = 0
    ring: Ring | None = None
    #: For an input: whether each axis is dense over the next. Otherwise its stride is a variable.
    contiguity: tuple[bool, ...] = ()
    #: The axes that its memory is laid out over, slowest first, if they have been set.
    allocation: list[Axis] | None = None

    @property
    def groups(self) -> tuple[Regrouping, ...]:
        """Empty unless it is a reshape."""
        return self.definition.groups if self.definition else ()

    @property
    def elements(self) -> list[Axis]:
        """The axes that index its values, which consumers see."""
        return [axis for axis in self.logical if axis.kind is not AxisKind.REDUCTION]

    @property
    def producers(self) -> list[FusionTensor]:
        operands: list[Any] = self.definition.operands if self.definition else []
        return list(dict.fromkeys(each for each in operands if isinstance(each, FusionTensor)))


@dataclass(eq=False)
class Fusion:
    """A symbolic extent of input T0's axis 1 is the variable `T0_size1`."""

    inputs: list[FusionTensor] = field(default_factory=list)
    outputs: list[FusionTensor] = field(default_factory=list)

    def tensors(self) -> list[FusionTensor]:
        """The inputs, then all that the outputs need, each after its producers."""
        found, stack = dict.fromkeys(self.inputs), self.outputs[::-1]
        while stack:
            if missing := [each for each in stack[-1].producers if each not in found]:
                stack.append(missing[0])
            else:
                found[stack.pop()] = None
        return list(found)

    def consumers(self) -> dict[FusionTensor, list[FusionTensor]]:
        """For each of `tensors`, in that order."""
        found: dict[FusionTensor, list[FusionTensor]] = {each: [] for each in self.tensors()}
        for tensor in found:
            for producer in tensor.producers:
                found[producer].append(tensor)
        return found
