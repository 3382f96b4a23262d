"""Axes, and the splits and merges that link a tensor's lists of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ceil_div, const
from schedproof.specs.fusion.tensors import (
    BLOCK,
    GRID,
    Axis,
    AxisKind,
    FusionTensor,
    Merge,
    ParallelType,
    Split,
    Swizzle,
)

Transform = Split | Merge | Swizzle
_CONSTANT = (ParallelType.unroll, ParallelType.vectorize)
_SUPPORTED = (
    *BLOCK,
    *GRID,
    *_CONSTANT,
    ParallelType.serial,
    ParallelType.unswitch,
    ParallelType.tma,
)


class IterDomain(Axis):
    """One axis of a tensor. `definition()` is the transform that made it."""

    #: Set on the axes of a root domain.
    owner: FusionTensor | None = None

    def __call__(self, index: int = 0) -> IterDomain:
        """nvFuser writes `split.outer()` and `split.input(0)`, which are attributes here."""
        wrap(index, 1, "index")
        return self

    def is_tensor(self) -> bool:
        """Always false."""
        return False

    def uses(self) -> list[Transform]:
        """The transforms that take this axis, in the schedule as it now stands."""
        owners = {x.owner for x in ancestors([self]) if isinstance(x, IterDomain) and x.owner}
        return [step for each in owners for step in transforms_of(each) if self in inputs_of(step)]

    def parallelize(self, parallel_type: ParallelType) -> None:
        """Runs this loop over threads or blocks, or unrolls or vectorises it."""
        check_parallel_type(self, parallel_type)
        self.parallel_type = parallel_type

    def get_parallel_type(self) -> ParallelType:
        """What `parallelize` has set, or `serial`."""
        return self.parallel_type

    def is_broadcast(self) -> bool:
        """Whether it is an axis of extent 1 that can be expanded."""
        return self.kind is AxisKind.BROADCAST

    def is_reduction(self) -> bool:
        """Whether its tensor reduces over it."""
        return self.kind is AxisKind.REDUCTION

    def __repr__(self) -> str:
        serial = self.parallel_type is ParallelType.serial
        extent = self.extent if self.extent.value is not None else f"{{{self.extent}}}"
        return f"{self.kind.value}{extent}" + ("" if serial else f":{self.parallel_type.name}")


def check_parallel_type(axis: Axis, parallel_type: ParallelType) -> None:
    if not isinstance(parallel_type, ParallelType):
        raise FusionError(f"parallelize: {parallel_type!r} is not a ParallelType")
    if parallel_type not in _SUPPORTED:
        raise FusionError(f"parallelize: ParallelType.{parallel_type.name} is not supported")
    if parallel_type in _CONSTANT and axis.extent.value is None:
        raise FusionError(f"parallelize: {parallel_type.name} needs a constant extent, not {axis}")


def integer(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise FusionError(f"{what} must be an integer, not {value!r}")
    return value


def wrap(index: object, count: int, what: str) -> int:
    """One of `count` places. A negative one counts from the end."""
    if not -count <= (place := integer(index, what)) < count:
        raise FusionError(f"{what} {place} is out of range: there are {count} to choose from")
    return place % count


def split_axis(axis: Axis, factor: int, inner_split: bool) -> Split:
    extents = ceil_div(axis.extent, const(factor)), const(factor)
    outer, inner = (IterDomain(each, axis.kind) for each in extents[:: 1 if inner_split else -1])
    outer.definition = inner.definition = split = Split(axis, factor, inner_split, outer, inner)
    return split


def merge_axes(outer: Axis, inner: Axis, owner: str) -> Merge:
    kinds = {outer.kind, inner.kind}
    if AxisKind.REDUCTION in kinds and len(kinds) > 1:
        raise FusionError(f"{owner}: cannot merge {outer} with {inner}: only one is a reduction")
    kind = outer.kind if len(kinds) == 1 else AxisKind.ITERATION
    output = IterDomain(outer.extent * inner.extent, kind)
    output.definition = merge = Merge(outer, inner, output)
    return merge


def swizzle_axes(x: Axis, y: Axis, owner: str) -> Swizzle:
    if x is y or {x.kind, y.kind} != {AxisKind.ITERATION}:
        raise FusionError(f"{owner}: a swizzle takes two iteration axes, not {x} and {y}")
    if x.extent is not y.extent or (x.extent.value or 0).bit_count() != 1:
        raise FusionError(
            f"{owner}: cannot swizzle {x} with {y}: they need one extent, a constant power of two"
        )
    out_x, out_y = fresh(x), fresh(y)
    out_x.definition = out_y.definition = swizzle = Swizzle(x, y, out_x, out_y)
    return swizzle


def inputs_of(transform: Transform) -> tuple[Axis, ...]:
    if isinstance(transform, Swizzle):
        return transform.x, transform.y
    return (
        (transform.input,) if isinstance(transform, Split) else (transform.outer, transform.inner)
    )


def outputs_of(transform: Transform) -> tuple[Axis, ...]:
    if isinstance(transform, Swizzle):
        return transform.out_x, transform.out_y
    return (
        (transform.outer, transform.inner) if isinstance(transform, Split) else (transform.output,)
    )


def history(axes: Iterable[Axis], base: Collection[Axis] = ()) -> list[Transform]:
    """The transforms that lead from `base`, or else the root, to `axes`, earliest first."""
    found: dict[Transform, None] = {}

    def visit(axis: Axis) -> None:
        if axis.definition and axis.definition not in found and axis not in base:
            for each in inputs_of(axis.definition):
                visit(each)
            found[axis.definition] = None

    for axis in axes:
        visit(axis)
    return list(found)


def transforms_of(tensor: FusionTensor) -> list[Transform]:
    return history([*tensor.logical, *tensor.loop, *(tensor.allocation or ())])


def ancestors(axes: Collection[Axis]) -> set[Axis]:
    """These axes, and all that they are made from."""
    return {*axes, *(each for transform in history(axes) for each in inputs_of(transform))}


def fresh(axis: Axis) -> Axis:
    return IterDomain(axis.extent, axis.kind)


def clone(
    loops: list[Axis],
    base: Iterable[Axis],
    *,
    kind: Callable[[Axis], AxisKind] = lambda axis: axis.kind,
    parallel: bool = True,
) -> dict[Axis, Axis]:
    """A copy, for another tensor, of each axis from `base` to `loops`."""
    copies: dict[Axis, Axis] = {axis: IterDomain(axis.extent, kind(axis)) for axis in base}
    for old in history(loops, set(copies)):
        copies |= {axis: IterDomain(axis.extent, kind(axis)) for axis in outputs_of(old)}
        if isinstance(old, Swizzle):
            twin = Swizzle(*(copies[axis] for axis in (*inputs_of(old), *outputs_of(old))))
            twin.out_x.definition = twin.out_y.definition = twin
            continue
        outer, inner = copies[old.outer], copies[old.inner]
        if isinstance(old, Split):
            split = Split(copies[old.input], old.factor, old.inner_split, outer, inner)
            outer.definition = inner.definition = split
        else:
            copies[old.output].definition = Merge(outer, inner, copies[old.output])
    if parallel:
        for axis in loops:
            copies[axis].parallel_type = axis.parallel_type
    return copies
