"""`fd.ops`: the operations that a fusion is made of.

As in nvFuser, arithmetic on half-precision tensors gives float32: cast it back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial

from schedproof.core.fusion.domains import IterDomain, fresh, wrap
from schedproof.core.fusion.shapes import regroupings, reshaped, resolved, sizes_of
from schedproof.core.fusion.values import FusionConstant
from schedproof.core.fusion.view import Graph, TensorView, copy_of
from schedproof.specs.fusion.errors import FusionError, UnsupportedNameError
from schedproof.specs.fusion.expr import ONE, Expr
from schedproof.specs.fusion.operators import ARITY, COMPARISONS, FLOATING, ITEMSIZE, REAL_VALUED
from schedproof.specs.fusion.tensors import Axis, AxisKind, FusionTensor, Operation

Dims = int | Sequence[int] | None


class DataType(Enum):
    """The element types. A torch dtype will do in place of one."""

    Bool = "bool"
    Byte = "uint8"
    Char = "int8"
    Short = "int16"
    Int32 = "int32"
    Int = "int64"
    Half = "float16"
    BFloat16 = "bfloat16"
    Float = "float32"
    Double = "float64"


def dtype_name(dtype: object) -> str:
    """Takes a `DataType`, a torch dtype, or its name."""
    name = dtype.value if isinstance(dtype, DataType) else str(dtype).removeprefix("torch.")
    if name not in ITEMSIZE:
        raise FusionError(f"the dtype {name!r} is not supported")
    return name


def _promote(operands: Sequence[FusionTensor | float], *, real: bool = False) -> str:
    dtypes = {each.dtype for each in operands if isinstance(each, FusionTensor)}
    if real or dtypes & FLOATING or any(isinstance(each, float) for each in operands):
        return "float64" if "float64" in dtypes else "float32"
    if dtypes >= {"uint8", "int8"}:
        dtypes.add("int16")
    if whole := dtypes - {"bool"}:
        return max(whole, key=ITEMSIZE.__getitem__)
    return "int64" if any(type(each) is int for each in operands) else "bool"


def _places(call: str, dims: Dims, rank: int) -> list[int]:
    listed = dims if isinstance(dims, list | tuple | range) else [dims]
    places = [wrap(dim, rank, f"{call}: dimension") for dim in listed]
    if len(set(places)) < len(places):
        raise FusionError(f"{call}: {dims} names a dimension twice")
    return places


class Operators:
    """`fd.ops`. It also has the elementwise operators, such as `add`, `mul` and `exp`."""

    def __init__(self, fusion: Graph) -> None:
        self._fusion = fusion

    def __getattr__(self, name: str) -> Callable[..., TensorView]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in ARITY:
            raise UnsupportedNameError(f"ops.{name} is not supported")
        return partial(self._elementwise, name)

    def _elementwise(
        self, name: str, *given: FusionTensor | FusionConstant | float, **options: object
    ) -> TensorView:
        """Operands of lower rank are aligned on the right, as in torch."""
        operands = [x.value if isinstance(x, FusionConstant) else x for x in given]
        if options:
            raise FusionError(f"{name}: the argument {next(iter(options))} is not supported")
        if len(operands) != ARITY[name]:
            raise FusionError(f"{name} takes {ARITY[name]} operands, not {len(operands)}")
        tensors = [self._fusion.own(name, x) for x in operands if not isinstance(x, int | float)]
        if not tensors:
            raise FusionError(f"{name}: at least one operand must be a tensor")
        if any(isinstance(x, int) and not -(2**63) <= x < 2**63 for x in operands):
            raise FusionError(f"{name}: an integer constant does not fit in 64 bits")
        rank = max(each.ndim for each in tensors)
        root = []
        for place in range(-rank, 0):
            axes = [each.elements[place] for each in tensors if each.ndim >= -place]
            real = [axis for axis in axes if axis.kind is not AxisKind.BROADCAST]
            if len(sizes := {axis.extent.value for axis in real} - {None}) > 1:
                raise FusionError(f"{name}: dimension {rank + place} has the extents {sizes}")
            root.append(fresh((real or axes)[0]))
        values = operands[1:] if name == "where" else operands
        dtype = "bool" if name in COMPARISONS else _promote(values, real=name in REAL_VALUED)
        wider: dict[object, FusionTensor] = {
            each: self.broadcast(each, [n < rank - each.ndim for n in range(rank)])
            for each in dict.fromkeys(tensors)
            if 0 < each.ndim < rank
        }
        used = [wider.get(each, each) for each in operands]
        pairs: list[tuple[int | None, ...]] = [
            tuple(range(len(x.elements))) if isinstance(x, FusionTensor) else () for x in used
        ]
        return self._fusion.new(dtype, root, Operation(name, used, pairs, name))

    def _copy(self, call: str, tv: TensorView, dtype: str) -> TensorView:
        operation = copy_of(tv)
        operation.call = call
        return self._fusion.new(dtype, [fresh(axis) for axis in tv.elements], operation)

    def set(self, tv: TensorView) -> TensorView:
        """A plain copy."""
        return self._copy("set", self._fusion.own("set", tv), tv.dtype)

    def cast(self, tv: TensorView, dtype: object) -> TensorView:
        """A copy with another element type."""
        return self._copy("cast", self._fusion.own("cast", tv), dtype_name(dtype))

    def permute(self, tv: TensorView, dims: Sequence[int]) -> TensorView:
        """Reorders the axes, as `torch.permute` does."""
        places = _places("permute", dims, self._fusion.own("permute", tv).ndim)
        if len(places) != tv.ndim:
            raise FusionError(f"permute: {dims} must name all {tv.ndim} dimensions of {tv.name}")
        result = self._copy("permute", tv, tv.dtype)
        result.logical = [result.root[place] for place in places]
        result.loop = [*result.logical]
        return result

    def broadcast(self, tv: TensorView, is_broadcast_dim: Sequence[bool]) -> TensorView:
        """Inserts an axis of extent 1 wherever `is_broadcast_dim` is true."""
        old, flags = iter(self._fusion.own("broadcast", tv).elements), is_broadcast_dim
        if not isinstance(flags, list | tuple) or sum(not new for new in flags) != tv.ndim:
            raise FusionError(f"broadcast: is_broadcast_dim must be a list with {tv.ndim} False")
        root = [IterDomain(ONE, AxisKind.BROADCAST) if new else fresh(next(old)) for new in flags]
        pairs = tuple(place for place, new in enumerate(flags) if not new)
        return self._fusion.new(tv.dtype, root, Operation("set", [tv], [pairs], "broadcast"))

    def squeeze(self, tv: TensorView, dims: Sequence[int]) -> TensorView:
        """Drops these axes, which must be broadcast axes."""
        places = _places("squeeze", dims, self._fusion.own("squeeze", tv).ndim)
        for place in places:
            if tv.elements[place].kind is not AxisKind.BROADCAST:
                raise FusionError(f"squeeze: dimension {place} of {tv.name} is not a broadcast")
        kept = [n for n in range(tv.ndim) if n not in places]
        pairs = tuple(kept.index(n) if n in kept else None for n in range(tv.ndim))
        root = [fresh(tv.elements[n]) for n in kept]
        return self._fusion.new(tv.dtype, root, Operation("set", [tv], [pairs], "squeeze"))

    def broadcast_in_dim(
        self, tv: TensorView, shape: Sequence[int | Expr], broadcast_dims: Sequence[int]
    ) -> TensorView:
        """Puts axis n at `broadcast_dims[n]` and expands to `shape`, where -1 leaves a size be."""
        call = "broadcast_in_dim"
        rank, sizes = self._fusion.own(call, tv).ndim, sizes_of(call, self._fusion, shape)
        places = _places(call, broadcast_dims, len(sizes))
        if len(places) != rank or places != sorted(places):
            raise FusionError(f"{call}: broadcast_dims must be {rank} dimensions in rising order")
        old = dict(zip(places, tv.elements, strict=True))
        extents = [old[n].extent if n in old else ONE for n in range(len(sizes))]
        wanted = [size or extent for size, extent in zip(sizes, extents, strict=True)]
        for extent, size in zip(extents, wanted, strict=True):
            if size is ONE is not extent or len({extent.value, size.value} - {None, 1}) > 1:
                raise FusionError(f"{call}: {tv.name}'s extent {extent} cannot become {size}")
        wide = self.broadcast(tv, [n not in old for n in range(len(sizes))])
        if wanted == extents:
            return wide
        root = [
            fresh(axis) if size is axis.extent else IterDomain(size)
            for axis, size in zip(wide.elements, wanted, strict=True)
        ]
        return self._fusion.new(tv.dtype, root, replace(copy_of(wide), call="expand"))

    def reshape(self, tv: TensorView, new_shape: Sequence[int | Expr]) -> TensorView:
        """As in nvFuser, axes of extent 1 are squeezed first and broadcast afterwards."""
        old = [axis.extent for axis in self._fusion.own("reshape", tv).elements]
        new = resolved(old, sizes_of("reshape", self._fusion, new_shape))
        ones = [n for n, axis in enumerate(tv.elements) if axis.kind is AxisKind.BROADCAST]
        root = [fresh(axis) for n, axis in enumerate(tv.elements) if n not in ones]
        sizes = [size for size in new if size is not ONE]
        if bool(root) != bool(sizes):
            raise FusionError(
                f"reshape: declare the sizes of {tv.name} as 1 to make it {new_shape}"
            )
        extents = [axis.extent for axis in root]
        groups = tuple(regroupings(extents, sizes)) if extents != sizes else ()
        logical = reshaped(root, groups, tv.name)
        result = self.squeeze(tv, ones) if ones else tv
        if groups:
            operation = replace(copy_of(result), call="reshape", groups=groups)
            result = self._fusion.new(tv.dtype, root, operation)
            result.logical, result.loop = logical, [*logical]
        if ONE in new:
            result = self.broadcast(result, [size is ONE for size in new])
        return self.set(tv) if result is tv else result

    def _reduce(self, name: str, tv: TensorView, dims: Dims, keep: bool, dtype: str) -> TensorView:
        rank = tv.ndim
        places = list(range(rank)) if dims in (None, [], ()) else _places(name, dims, rank)
        reduced = [tv.elements[place] for place in places]
        if name == "max" and any(axis.extent.value == 0 for axis in reduced):
            raise FusionError(f"max: {tv.name} is empty along a reduced dimension")
        ones = [place for place in places if tv.elements[place].kind is AxisKind.BROADCAST]
        source = self.squeeze(tv, ones) if ones else tv
        if len(ones) < len(places):
            root: list[Axis] = [
                IterDomain(axis.extent, AxisKind.REDUCTION) if n in places else fresh(axis)
                for n, axis in enumerate(tv.elements)
                if n not in ones
            ]
            source = self._fusion.new(dtype, root, copy_of(source, name))
        elif source is tv or dtype != tv.dtype:
            source = self.cast(source, dtype)
        return self.broadcast(source, [n in places for n in range(rank)]) if keep else source

    def sum(
        self, tv: TensorView, dims: Dims = None, keepdim: bool = False, dtype: object = None
    ) -> TensorView:
        """Sums over `dims`, or over all axes. Summing a broadcast axis squeezes it."""
        wide = _promote([tv]) if self._fusion.own("sum", tv).dtype in FLOATING else "int64"
        if dtype is not None and dtype_name(dtype) != wide:
            raise FusionError(f"sum: {tv.name} is summed in {wide}; cast it for another dtype")
        return self._reduce("sum", tv, dims, keepdim, wide)

    def max(self, tv: TensorView, dims: Dims = None, keepdim: bool = False) -> TensorView:
        """The largest value over `dims`, or over all axes."""
        return self._reduce("max", self._fusion.own("max", tv), dims, keepdim, tv.dtype)

    def softmax(self, tv: TensorView, dim: int) -> TensorView:
        """Softmax along `dim`, made of a `max`, a `sum` and elementwise operators."""
        wrap(dim, self._fusion.own("softmax", tv).ndim, "softmax: dimension")
        powers = self.exp(self.sub(tv, self.max(tv, dim, keepdim=True)))
        return self.mul(powers, self.reciprocal(self.sum(powers, dim, keepdim=True)))
