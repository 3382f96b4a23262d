"""A tensor's allocation domain: the axes that its memory is laid out over."""

from __future__ import annotations

from collections import Counter

from schedproof.core.fusion.domains import history, inputs_of, outputs_of
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import Axis, AxisKind, FusionTensor, MemoryType


def set_allocation(tensor: FusionTensor, axes: object, contiguity: object) -> None:
    """Only an input can have gaps, so any other tensor is dense whatever `contiguity` says."""
    call = f"{tensor.name}.set_allocation_domain"
    if not isinstance(axes, list | tuple) or not all(isinstance(axis, Axis) for axis in axes):
        raise FusionError(f"{call}: expected a list of its axes, not {axes!r}")
    steps = history(axes, tensor.logical)
    made = [*tensor.logical, *(axis for step in steps for axis in outputs_of(step))]
    used = [*axes, *(axis for step in steps for axis in inputs_of(step))]
    if Counter(made) != Counter(used):
        raise FusionError(f"{call}: {list(axes)} does not cover {tensor.logical} exactly once")
    dense = [contiguity] * len(axes) if isinstance(contiguity, bool) else contiguity
    if not isinstance(dense, list | tuple) or len(dense) != len(axes):
        raise FusionError(f"{call}: new_contiguity must be a bool or {len(axes)} of them")
    if stray := [flag for flag in dense if not isinstance(flag, bool | None)]:
        raise FusionError(f"{call}: a flag of new_contiguity is a bool or None, not {stray[0]!r}")
    if tensor.memory_type is MemoryType.global_:
        _positions(tensor, list(axes))
    if tensor.definition is None:
        flags = dict(zip(axes, dense, strict=True))
        tensor.contiguity = tuple(
            axis.kind is AxisKind.BROADCAST or bool(flags[axis]) for axis in tensor.logical
        )
    tensor.allocation = list(axes)


def memory_order(tensor: FusionTensor) -> list[int]:
    """The positions of a global tensor's elements, slowest first."""
    return _positions(tensor, tensor.logical if tensor.allocation is None else tensor.allocation)


def _positions(tensor: FusionTensor, axes: list[Axis]) -> list[int]:
    if set(axes) != set(tensor.logical):
        raise FusionError(
            f"{tensor.name} is in global memory, so its allocation domain can only reorder its "
            f"logical axes {tensor.logical}"
        )
    return [tensor.elements.index(axis) for axis in axes if axis.kind is not AxisKind.REDUCTION]
