"""Axes up to equality across tensors, and the index arithmetic between them.

A span is an axis as a value: two axes that are cut the same way from the same axes are one span. A
broadcast axis has none.

A reshape's results are as a rule the spans that it cuts, so that loops can be shared across it.
That would give one axis two meanings where a tensor is reshaped, reshaped back and added to itself.
Such a reshape is opaque: its results are other spans, and only its own store relates the two sides.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from schedproof.core.fusion.correspondence import Partition, paired_axes
from schedproof.core.fusion.domains import history, inputs_of, outputs_of
from schedproof.core.fusion.shapes import can_vanish
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, ZERO, Expr, ceil_div, const, xor
from schedproof.specs.fusion.loops import LaunchCheck
from schedproof.specs.fusion.tensors import (
    Axis,
    AxisKind,
    Fusion,
    FusionTensor,
    Merge,
    Split,
    Swizzle,
)


@dataclass(frozen=True)
class Base:
    number: int
    extent: Expr


@dataclass(frozen=True)
class Part:
    """One output of a split."""

    whole: Span
    factor: int
    inner_split: bool
    is_inner: bool

    def side(self, *, inner: bool) -> Part:
        return Part(self.whole, self.factor, self.inner_split, inner)

    @property
    def extent(self) -> Expr:
        factor = const(self.factor)
        return factor if self.is_inner == self.inner_split else ceil_div(self.whole.extent, factor)


@dataclass(frozen=True)
class Joined:
    outer: Span
    inner: Span

    @property
    def extent(self) -> Expr:
        return self.outer.extent * self.inner.extent


@dataclass(frozen=True)
class Swizzled:
    """The second output of a swizzle. The first is `x` itself."""

    x: Span
    y: Span
    #: A constant. Past a reshape, those of `x` and `y` may equal it only by the launch checks.
    extent: Expr

    def xor(self, a: Expr, b: Expr) -> Expr:
        return xor(a, b, (self.extent.value or 1).bit_length() - 1)


Span = Base | Part | Joined | Swizzled


def ancestry(span: Span) -> Iterator[Span]:
    yield span
    if isinstance(span, Part):
        yield from ancestry(span.whole)
    elif isinstance(span, Joined):
        yield from ancestry(span.outer)
        yield from ancestry(span.inner)
    elif isinstance(span, Swizzled):
        yield from ancestry(span.x)
        yield from ancestry(span.y)


def descends(span: Span, roots: Collection[Span]) -> bool:
    return any(each in roots for each in ancestry(span))


def _independent(spans: list[Span]) -> bool:
    """Whether their indices can be chosen freely: nothing that they are made of has two uses."""
    uses: list[tuple[Span, object]] = [(span, place) for place, span in enumerate(spans)]
    for made in (each for span in spans for each in ancestry(span)):
        if isinstance(made, Part):
            uses.append((made.whole, made.side(inner=True)))
        elif isinstance(made, Joined):
            uses += [(made.outer, (made, "outer")), (made.inner, (made, "inner"))]
    return len(set(uses)) == len(dict(uses))


class Spans:
    """Each axis's span. `checks` equates the sizes of axes that an operation pairs."""

    def __init__(self, fusion: Fusion) -> None:
        tensors = fusion.tensors()
        pairs = [pair for tensor in tensors for pair in paired_axes(tensor)]
        classes = Partition(pair for pair in pairs if pair[0].kind is not AxisKind.BROADCAST)
        members: dict[Axis, list[Axis]] = {}
        for axis in dict.fromkeys(x for tensor in tensors for x in tensor.root + tensor.logical):
            members.setdefault(classes[axis], []).append(axis)
        #: For each root or logical axis: a span, or the transformed axis that it stands for.
        self._origin: dict[Axis, Base | Axis] = {}
        reshapes = [tensor for tensor in tensors if tensor.groups]
        #: The results of opaque reshapes. All start so, and are let through one by one.
        self._opaque = {axis for tensor in reshapes for axis in tensor.logical if axis.definition}
        for number, axes in enumerate(members.values()):
            extent = min((each.extent for each in axes), key=lambda e: (e.value is None, str(e)))
            cut = next((x for x in axes if x.definition and x not in self._opaque), None)
            self._origin |= dict.fromkeys(axes, cut or Base(number, extent))
        for tensor in reshapes:
            self._see_through(tensor, tensors)
        self.checks: list[LaunchCheck] = []
        for tensor in tensors:
            spans = self.of_all(tensor.root)
            if len(set(spans)) < len(spans):
                raise FusionError(f"two axes of {tensor.name} map to the same axis (self_mapping)")
        for tensor in tensors:
            if not tensor.definition or tensor.definition.call in ("expand", "reshape"):
                for axis in tensor.logical:
                    if span := self.of(axis):
                        self._equate(axis.extent, span.extent)
                    if can_vanish(axis.extent):
                        sentence = f"the size {axis.extent} of {tensor.name} is positive"
                        self.checks.append(LaunchCheck(axis.extent > ZERO, sentence))
        for tensor in reshapes:
            self._check_reshape(tensor)

    def _equate(self, one: Expr, other: Expr) -> None:
        if one is not other:
            sentence = f"the sizes {one} and {other} are equal"
            self.checks.append(LaunchCheck(one.equals(other), sentence))

    def _check_reshape(self, tensor: FusionTensor) -> None:
        for step in history(tensor.logical):
            if isinstance(step, Split):
                for whole in dict.fromkeys([step.input.extent, self._extent(step.input)]):
                    sentence = f"{step.factor} divides {whole}, which {tensor.name} reshapes"
                    self.checks.append(LaunchCheck((whole % step.factor).equals(0), sentence))
        wanted = (size for group in tensor.groups for size in group.sizes)
        for axis, size in zip(tensor.logical, wanted, strict=True):
            self._equate(axis.extent, size or axis.extent)

    def _extent(self, axis: Axis) -> Expr:
        return span.extent if (span := self.of(axis)) else ONE

    def _see_through(self, reshape: FusionTensor, tensors: list[FusionTensor]) -> None:
        """Makes its results the spans that it cuts, unless that leaves an axis ambiguous."""
        before = self._origin, self._opaque
        for axis in reshape.logical:
            if axis not in self._opaque:
                continue
            old = self.of(axis)
            self._opaque = self._opaque - {axis}
            if (new := self.of(axis)) == old:
                continue
            if not isinstance(old, Base) or new is None or descends(new, [old]):
                break
            self._origin = {x: axis if to == old else to for x, to in self._origin.items()}
        else:
            if all(_independent(self.of_all(tensor.root)) for tensor in tensors):
                return
        self._origin, self._opaque = before

    @staticmethod
    def covered(tensor: FusionTensor) -> list[Axis]:
        """The axes at each point of which it is computed."""
        return tensor.logical if tensor.groups else tensor.root

    def opaque(self, tensor: FusionTensor) -> bool:
        return not self._opaque.isdisjoint(tensor.logical)

    def before_reshape(self, tensor: FusionTensor, known: Mapping[Span, Expr]) -> dict[Span, Expr]:
        """The indices of what a reshape reads, from those of its own loops and axes."""
        index = {axis: forward(self.of(axis), known) for axis in tensor.logical}
        steps = history(tensor.logical)
        for step in reversed(steps):
            if isinstance(step, Split):
                index[step.input] = index[step.outer] * self._extent(step.inner) + index[step.inner]
            elif isinstance(step, Merge):
                whole, width = index[step.output], self._extent(step.inner)
                index[step.outer], index[step.inner] = whole // width, whole % width
        read = [axis for step in steps for axis in inputs_of(step)]
        found = {span: index[axis] for axis in read if (span := self.of(axis))}
        if not self.opaque(tensor):
            return {**known, **found}
        # One span may stand on both sides, with another index on each.
        stale = self.of_all([*read, *(axis for step in steps for axis in outputs_of(step))])
        kept = {span: at for span, at in known.items() if not descends(span, stale)}
        return kept | {span: index[axis] for axis in tensor.root if (span := self.of(axis))}

    def of(self, axis: Axis, widened: Mapping[Span, Span] | None = None) -> Span | None:
        """`widened` replaces a span by its merge with axes that the tensor lacks."""
        span: Span | None
        made = None if axis in self._opaque else axis.definition
        if isinstance(made, Split):
            whole = self.of(made.input, widened)
            span = whole and Part(whole, made.factor, made.inner_split, axis is made.inner)
        elif isinstance(made, Merge):
            outer, inner = self.of(made.outer, widened), self.of(made.inner, widened)
            span = Joined(outer, inner) if outer and inner else outer or inner
        elif isinstance(made, Swizzle):
            x, y = self.of(made.x, widened), self.of(made.y, widened)
            own = self._extent(made.x), self._extent(made.y)
            if not (x and y and (x.extent, y.extent) == own):
                raise FusionError(f"the swizzled axis {axis} is inlined across a broadcast")
            span = x if axis is made.out_x else Swizzled(x, y, axis.extent)
        else:
            span = None if axis.kind is AxisKind.BROADCAST else self._of_root(axis)
        while span and widened and span in widened:
            span = widened[span]
        return span

    def of_all(self, axes: list[Axis]) -> list[Span]:
        return [span for span in map(self.of, axes) if span]

    def _of_root(self, axis: Axis) -> Span | None:
        origin = self._origin[axis]
        return origin if isinstance(origin, Base) else self.of(origin)


def forward(span: Span | None, known: Mapping[Span, Expr]) -> Expr:
    """A span's index, from those of its ancestors. One that is squeezed away is at 0."""
    if span in known and span is not None:
        return known[span]
    if isinstance(span, Part):
        whole, width = forward(span.whole, known), span.side(inner=True).extent
        return whole % width if span.is_inner else whole // width
    if isinstance(span, Joined):
        return forward(span.outer, known) * span.inner.extent + forward(span.inner, known)
    if isinstance(span, Swizzled):
        return span.xor(forward(span.x, known), forward(span.y, known))
    return ZERO


@dataclass(frozen=True)
class Indexing:
    known: dict[Span, Expr]
    #: The spans that the loops cover, each point once if the guards hold.
    point: list[Span]
    guards: list[Expr]


def backward(loops: Mapping[Span, Expr], loose: Collection[Span], roots: list[Span]) -> Indexing:
    """Indices from the loops back to `roots`, with only the guards that are needed.

    `loose` loops may run past their extent. Such an overflow carries on to a root and is caught
    there, except in the inner part of a split, where it would pass for another point.
    """
    known, front = dict(loops), {span: span in loose for span in loops}
    guards = []

    def ready(span: Span) -> bool:
        return span.x in known if isinstance(span, Swizzled) else _undoable(span, front, roots)

    while span := next((s for s in front if s not in roots and ready(s)), None):
        if isinstance(span, Swizzled):
            if front.pop(span):
                guards.append(known[span] < span.extent)
            known[span.y], front[span.y] = span.xor(known[span.x], known[span]), False
        elif isinstance(span, Joined):
            known[span.outer], known[span.inner] = (
                known[span] // span.inner.extent,
                known[span] % span.inner.extent,
            )
            front[span.outer], front[span.inner] = front.pop(span), False
        elif isinstance(span, Part):
            outer, inner = span.side(inner=False), span.side(inner=True)
            if front.pop(inner):
                guards.append(known[inner] < inner.extent)
            known[span.whole] = known[outer] * inner.extent + known[inner]
            even = span.whole.extent % span.factor is ZERO
            front[span.whole] = front.pop(outer) or not even
    guards += [known[span] < span.extent for span, over in front.items() if over]
    return Indexing(known, [*roots, *(span for span in front if span not in roots)], guards)


def _undoable(span: Span, front: Collection[Span], roots: list[Span]) -> bool:
    if isinstance(span, Part):
        other = span.side(inner=not span.is_inner)
        return other in front and other not in roots
    return isinstance(span, Joined)


def strides(extents: list[Expr]) -> list[Expr]:
    """Row-major."""
    found = [ONE]
    for extent in extents[:0:-1]:
        found.append(found[-1] * extent)
    return found[: len(extents)][::-1]
