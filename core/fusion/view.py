"""A fusion's graph and its tensors, with the edits that add tensors to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from schedproof.core.fusion import domains
from schedproof.core.fusion.allocation import set_allocation
from schedproof.core.fusion.domains import IterDomain, clone, wrap
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ring import with_rings
from schedproof.core.fusion.ring_options import request_ring
from schedproof.core.fusion.transforms import LoopTransforms
from schedproof.core.fusion.values import FusionConstant, TensorList, define
from schedproof.specs.fusion.errors import FusionError, UnsupportedNameError
from schedproof.specs.fusion.expr import Expr
from schedproof.specs.fusion.printer import code
from schedproof.specs.fusion.tensors import (
    Axis,
    AxisKind,
    Fusion,
    FusionTensor,
    MemoryType,
    Operation,
)

#: The fusion of the innermost `with FusionDefinition()` block.
AMBIENT: ContextVar[Graph] = ContextVar("fusion")


class LoadStoreOpType(Enum):
    """How a copy is meant to move. It is only recorded: `ParallelType.tma` makes a bulk copy."""

    set = auto()
    tma = auto()
    tma_1d = auto()


@dataclass(eq=False)
class Graph(Fusion):
    """`fd.fusion`. Its `inputs()` and `outputs()` list the fusion's arguments."""

    #: Every tensor made, whether or not an output needs it.
    made: list[TensorView] = field(default_factory=list, repr=False)
    constants: list[FusionConstant] = field(default_factory=list, repr=False)
    #: The name of the automatic scheduler that has scheduled it.
    scheduler: str | None = None
    inputs: TensorList = field(default_factory=TensorList)
    outputs: TensorList = field(default_factory=TensorList)

    def vals(self) -> list[TensorView | FusionConstant]:
        """Every tensor and constant that has been made."""
        return [*self.made, *self.constants]

    def print_math(self) -> str:
        """The arguments, and each operation with its result's schedule."""
        lines = [f"input {each!r}" for each in self.inputs]
        for tensor in self.tensors():
            if made := tensor.definition:
                operands = (x.name if isinstance(x, FusionTensor) else x for x in made.operands)
                lines.append(f"{tensor!r} = {made.call}({', '.join(map(str, operands))})")
        return "\n".join([*lines, *(f"output {each.name}" for each in self.outputs)]) + "\n"

    def print_kernel(self) -> str:
        """The kernel that runs and is proved, as Python-like text. It is not CUDA."""
        return code(with_rings(lower(self)))

    def new(self, dtype: str, root: list[Axis], definition: Operation | None) -> TensorView:
        tensor = TensorView(f"T{len(self.made)}", dtype, [], [], [])
        tensor.fusion = self
        tensor.redefine(root, definition)
        self.made.append(tensor)
        return tensor

    def own(self, call: str, tensor: object) -> TensorView:
        """`tensor`, if it may be an operand or an output."""
        if not isinstance(tensor, TensorView):
            raise FusionError(f"{call}: expected a TensorView, not {type(tensor).__name__}")
        if tensor.fusion is not self:
            raise FusionError(f"{call}: {tensor.name} belongs to another fusion")
        if tensor.is_partial:
            raise FusionError(
                f"{call}: {tensor.name} is a partial result of an rfactor, and is only for the "
                "reduction that finishes it"
            )
        return tensor

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """An edit that fails halfway leaves the fusion as it was."""
        parts: list[object] = [self, *self.made]
        parts += [part for each in self.made for part in (each.definition, *each.loop) if part]
        saved = [
            (part, {name: copy(x) if isinstance(x, list) else x for name, x in vars(part).items()})
            for part in parts
        ]
        try:
            yield
        except BaseException:
            for part, state in saved:
                vars(part).update(state)
            raise


def copy_of(source: FusionTensor, name: str = "set", *, bulk: bool = False) -> Operation:
    return Operation(name, [source], [tuple(range(len(source.elements)))], name, bulk)


def _is_bulk(op_type: LoadStoreOpType) -> bool:
    if not isinstance(op_type, LoadStoreOpType):
        raise FusionError(f"op_type: {op_type!r} is not a LoadStoreOpType")
    return op_type is not LoadStoreOpType.set


class TensorView(LoopTransforms):
    """A tensor of a fusion, with the loops that compute it. `definition()` is its operation."""

    fusion: Graph
    #: Whether it lies between the two stages of an rfactor, so that its shape is the schedule's.
    is_partial = False
    #: Whether `define_scalar` made it.
    is_scalar = False

    def redefine(self, root: list[Axis], definition: Operation | None) -> None:
        """Gives it this root as all three of its domains."""
        self.root, self.logical, self.loop = root, [*root], [*root]
        for axis in root:
            if isinstance(axis, IterDomain):
                axis.owner = self
        if definition:
            define(self, definition)

    def __repr__(self) -> str:
        inlined = f" compute_at={self.compute_at}" if self.compute_at else ""
        return f"{self.name}{self.loop} {self.dtype} {self.memory_type.name.rstrip('_')}{inlined}"

    def __getattr__(self, name: str) -> Any:
        if name in ("set_loop_domain", "set_device_mesh"):
            raise UnsupportedNameError(f"TensorView.{name} is not supported")
        raise AttributeError(f"TensorView has no attribute {name!r}")

    @property
    def ndim(self) -> int:
        """The number of axes that its consumers see."""
        return len(self.elements)

    def is_tensor(self) -> bool:
        """False for what `define_scalar` made."""
        return not self.is_scalar

    def has_root(self) -> bool:
        """Whether its logical domain differs from its root, as after a reshape or a permute."""
        return self.root != self.logical

    def get_loop_domain(self) -> list[Axis]:
        """Its loops as they are now scheduled, outermost first."""
        return list(self.loop)

    def get_logical_domain(self) -> list[Axis]:
        """The axes of its shape, with any that it reduces."""
        return list(self.logical)

    def get_root_domain(self) -> list[Axis]:
        """Its axes before its own reshape or permute."""
        return list(self.root)

    def get_allocation_domain(self) -> list[Axis]:
        """The axes that its memory is laid out over. By default, the logical ones."""
        return list(self.logical if self.allocation is None else self.allocation)

    def set_allocation_domain(
        self, new_allocation_domain: Sequence[Axis], new_contiguity: bool | Sequence[bool | None]
    ) -> None:
        """Lays its memory out over these axes, slowest first."""
        set_allocation(self, new_allocation_domain, new_contiguity)

    def shape(self) -> list[Expr]:
        """Its sizes, for `reshape` and `broadcast_in_dim`."""
        return [axis.extent for axis in self.elements]

    def size(self, dim: int) -> Expr:
        """One entry of `shape()`."""
        return self.shape()[wrap(dim, self.ndim, f"{self.name}.size: dimension")]

    def set_memory_type(self, memory_type: MemoryType) -> None:
        """Puts it in local, shared or global memory. Inputs and outputs stay global."""
        if memory_type not in (MemoryType.local, MemoryType.shared, MemoryType.global_):
            raise FusionError(f"{self.name}: the memory type {memory_type} is not supported")
        if (
            memory_type is not MemoryType.global_
            and self in self.fusion.inputs + self.fusion.outputs
        ):
            raise FusionError(f"{self.name} is an input or an output, so it stays in global memory")
        self.memory_type = memory_type

    def set_op_type(self, op_type: LoadStoreOpType) -> None:
        """Records how this plain copy is meant to move."""
        bulk = _is_bulk(op_type)
        if not self.definition or self.definition.call != "set":
            raise FusionError(f"{self.name}.set_op_type: it is not a plain copy")
        self.definition.bulk = bulk

    def circular_buffer(self, stages: int, prefetch: int = -1) -> None:
        """Pipelines this copy through `stages` slots, `prefetch` iterations ahead of its use."""
        request_ring(self, stages, prefetch)

    def _refuse_inlined(self, call: str, tensors: Sequence[FusionTensor]) -> None:
        for tensor in tensors:
            if tensor.compute_at:
                raise FusionError(f"{self.name}.{call}: {tensor.name} is already inlined")

    def _element_domains(
        self, *, parallel: bool
    ) -> tuple[list[Axis], list[Axis], list[Axis] | None]:
        """The root, the loops and the allocation domain of a copy of this tensor."""
        loops = [axis for axis in self.loop if axis.kind is not AxisKind.REDUCTION]
        laid = [axis for axis in self.allocation or () if axis.kind is not AxisKind.REDUCTION]
        copies = clone(loops + laid, self.elements, parallel=parallel)
        root, loops, laid = ([copies[x] for x in axes] for axes in (self.elements, loops, laid))
        return root, loops, laid or None

    def cache_after(self, op_type: LoadStoreOpType = LoadStoreOpType.set) -> TensorView:
        """Returns a new copy, which takes over every use."""
        bulk = _is_bulk(op_type)
        uses = [each for each in self.fusion.made if self in each.producers]
        if not uses:
            raise FusionError(f"{self.name}.cache_after: nothing uses it")
        self._refuse_inlined("cache_after", [self] if self.definition else uses)
        root, loops, _ = self._element_domains(parallel=False)
        cache = self.fusion.new(self.dtype, root, copy_of(self, bulk=bulk))
        cache.loop, cache.is_partial = loops, self.is_partial
        for use in uses:
            assert use.definition
            use.definition.operands = [cache if x is self else x for x in use.definition.operands]
        return cache

    def cache_before(self, op_type: LoadStoreOpType = LoadStoreOpType.set) -> TensorView:
        """Returns a new tensor, which takes over the definition. This one becomes its copy."""
        bulk = _is_bulk(op_type)
        if not self.definition:
            raise FusionError(f"{self.name}.cache_before: it is an input")
        self._refuse_inlined("cache_before", [self, *self.producers])
        root, loops, self.allocation = self._element_domains(parallel=True)
        cache = self.fusion.new(self.dtype, self.root, self.definition)
        cache.logical, cache.loop, cache.is_partial = self.logical, self.loop, self.is_partial
        self.redefine(root, copy_of(cache, bulk=bulk))
        self.loop = loops
        return cache

    def rfactor(self, axes: Sequence[int]) -> TensorView:
        """Returns a new producer that reduces the loops `axes`. This tensor reduces the rest."""
        reduced = [axis for axis in self.loop if axis.kind is AxisKind.REDUCTION]
        if not reduced or not self.definition:
            raise FusionError(f"{self.name}.rfactor: it is not a reduction")
        if not isinstance(axes, list | tuple | range) or not axes:
            raise FusionError(f"{self.name}.rfactor: expected a list of axes, not {axes!r}")
        listed = [self.loop[self._place(axis)] for axis in axes]
        if stray := [axis for axis in listed if axis not in reduced]:
            raise FusionError(f"{self.name}.rfactor: {stray[0]} is not a reduction axis")
        if set(listed) == set(reduced):
            raise FusionError(f"{self.name}.rfactor: no reduction axis would remain")
        if set(self.logical) != set(self.root):
            raise FusionError(f"{self.name}.rfactor: it is itself the result of an rfactor")
        if self.allocation is not None:
            raise FusionError(f"{self.name}.rfactor: set its allocation domain afterwards")
        self._refuse_inlined("rfactor", [self])
        factored = domains.ancestors(listed)
        logical = list(self.root)
        for step in domains.history(listed):
            place = min(logical.index(axis) for axis in domains.inputs_of(step))
            logical = [axis for axis in logical if axis not in domains.inputs_of(step)]
            logical[place:place] = domains.outputs_of(step)

        def kind(axis: Axis) -> AxisKind:
            kept = axis in factored or axis.kind is not AxisKind.REDUCTION
            return axis.kind if kept else AxisKind.ITERATION

        first = clone(self.loop, self.root, kind=kind)
        producer = self.fusion.new(self.dtype, [first[a] for a in self.root], self.definition)
        producer.logical = [first[axis] for axis in logical]
        producer.loop, producer.is_partial = [first[axis] for axis in self.loop], True
        root = [axis for axis in logical if axis not in factored]
        loops = [axis for axis in self.loop if axis not in factored]
        second = clone(loops, root)
        self.redefine([second[axis] for axis in root], copy_of(producer, self.definition.name))
        self.loop = [second[axis] for axis in loops]
        return producer
