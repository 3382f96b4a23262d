"""Which axes of an unscheduled fusion are one dimension, and how large the inputs make each."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd, prod
from typing import Any

from schedproof.core.fusion.correspondence import Partition, paired_axes
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import evaluate
from schedproof.specs.fusion.operators import ITEMSIZE
from schedproof.specs.fusion.tensors import VECTOR_BYTES, Axis, AxisKind, Fusion, FusionTensor


class Unsuited(FusionError):
    """A scheduler's reason to refuse. It opens with a code, such as `no_reference`."""


def item_size(tensor: FusionTensor) -> int:
    return ITEMSIZE[tensor.dtype]


class Dimensions:
    """A dimension is a class of axes that operations pair, named by one of them.

    Unlike in propagation, a broadcast axis belongs to none.
    """

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        tensors = fusion.tensors()
        used = {producer for each in tensors for producer in each.producers}
        self.tensors = [each for each in tensors if each in used or each in fusion.outputs]
        self.inputs = [each for each in fusion.inputs if each in used]
        self.outputs = fusion.outputs
        self.reductions = [each for each in tensors if len(each.elements) < len(each.logical)]
        self._pairs = [pair for each in tensors for pair in paired_axes(each)]
        self._classes = Partition(p for p in self._pairs if p[0].kind is not AxisKind.BROADCAST)

    def of(self, axes: Iterable[Axis]) -> list[Axis]:
        return [self._classes[axis] for axis in axes if axis.kind is not AxisKind.BROADCAST]

    def reduced(self, tensor: FusionTensor) -> list[Axis]:
        return self.of(axis for axis in tensor.logical if axis.kind is AxisKind.REDUCTION)

    def innermost(self, tensor: FusionTensor) -> Axis | None:
        """The dimension along which the tensor's memory runs."""
        return next(reversed(self.of(tensor.elements)), None)

    def is_reference(self, tensor: FusionTensor) -> bool:
        """Whether it has every dimension, so that its loops can be everyone's."""
        own = set(self.of(tensor.logical))
        return all(own.issuperset(self.of(each.logical)) for each in self.tensors)

    def check_one_kernel(self) -> None:
        for tensor in self.tensors:
            if len(set(own := self.of(tensor.logical))) < len(own):
                raise Unsuited(f"self_mapping: two axes of {tensor.name} are one dimension")
        parts = Partition((each, other) for each in self.tensors for other in each.producers)
        first, *others = self.outputs
        for other in others:
            if parts[other] is not parts[first]:
                raise Unsuited(f"disconnected: {first.name} and {other.name} share no tensor")

    def check_broadcasts(self) -> None:
        becomes: dict[Axis, set[Axis]] = {}
        for axis, later in reversed(self._pairs):
            if axis.kind is AxisKind.BROADCAST:
                becomes.setdefault(axis, set()).update(self.of([later]), becomes.get(later, ()))
        for tensor in self.tensors:
            if any(len(becomes.get(axis, ())) > 1 for axis in tensor.logical):
                raise Unsuited(
                    f"ambiguous_broadcast: an axis of {tensor.name} is expanded to two dimensions"
                )

    def check_outputs(self, *shapes: list[Axis]) -> None:
        """Each output must have one of these sets of dimensions, to share its producers' loops."""
        allowed = [set(self.of(shape)) for shape in shapes]
        for output in self.outputs:
            if set(self.of(output.elements)) not in allowed:
                raise Unsuited(
                    f"smaller_output: {output.name} lacks an axis that the others loop on"
                )

    def check_no_reduction(self) -> None:
        if self.reductions:
            raise Unsuited(f"has_reduction: {self.reductions[0].name} is a reduction")


class SampleSizes:
    """The sizes, strides and addresses of sample inputs. Meta tensors will do."""

    def __init__(self, dimensions: Dimensions, inputs: Iterable[Any]) -> None:
        self._dimensions = dimensions
        declared = dimensions.fusion.inputs
        if hasattr(inputs, "shape") or not isinstance(inputs, Iterable):
            raise FusionError(f"inputs must be a list of tensors, not a {type(inputs).__name__}")
        if len(given := list(inputs)) != len(declared):
            raise FusionError(f"the fusion has {len(declared)} inputs, and {len(given)} are given")
        self._given = dict(zip(declared, given, strict=True))
        self._sizes: dict[Axis, int] = {}
        for tensor, value in self._given.items():
            if not tensor.logical and isinstance(value, int | float):
                continue
            if not hasattr(value, "stride") or len(value.shape) != len(tensor.logical):
                raise FusionError(f"{tensor.name} must be a tensor of rank {len(tensor.logical)}")
            for at, (axis, size) in enumerate(zip(tensor.logical, value.shape, strict=True)):
                wanted = size if axis.extent.value is None else axis.extent.value
                for dimension in dimensions.of([axis]):
                    wanted = self._sizes.setdefault(dimension, wanted)
                if size != wanted:
                    raise FusionError(f"axis {at} of {tensor.name} has size {size}, not {wanted}")
        named = {
            axis.extent.args[0]: size
            for tensor, value in self._given.items()
            for axis, size in zip(tensor.logical, getattr(value, "shape", ()), strict=True)
        }
        for axis in (axis for tensor in dimensions.tensors for axis in tensor.root):
            for dimension in dimensions.of([axis]):  # An expanded axis may be no input's.
                self._sizes.setdefault(dimension, evaluate(axis.extent, named))

    def count(self, axes: Iterable[Axis]) -> int:
        return prod(self._sizes[dimension] for dimension in self._dimensions.of(axes))

    def vector_width(self, tensors: list[FusionTensor]) -> int:
        """The widest vector that can be cut from the innermost axis of each."""
        if not tensors:
            return 1
        width = VECTOR_BYTES // max(map(item_size, tensors))
        for tensor in tensors:
            width = gcd(width, self.count(tensor.elements[-1:]))
            if (value := self._given.get(tensor)) is not None:
                *outer, inner = value.stride()
                address = value.data_ptr() // item_size(tensor)
                width = gcd(width, address, *outer) if inner == 1 else 1
        return width
