"""Boxes: runs of bytes, generalised to any number of strided axes. No cost here depends on a size.

A box says that the byte at `start + sum(i * step)` is the byte of its source at
`offset + sum(i * stride)`, for each index below its axes' lengths. So one box holds a transposed
matrix, or one tensor's part of a bucket from every rank. A box is *nested*: each step clears all
the smaller ones, so the index can be read off a position by division. That is all `compose` does.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from schedproof.specs.values.program import View

#: Its length, its step and its stride.
_Axis = tuple[int, int, int]
#: How often one composition may cut a box. Only layouts that fit each other badly come near.
_MOST_CUTS = 2048


class TooIntricateError(Exception):
    pass


class Box(NamedTuple):
    start: int
    #: From the largest step. None has length 1, and no two could be one.
    axes: tuple[_Axis, ...]
    source: int
    offset: int

    @property
    def end(self) -> int:
        return self.start + sum([(length - 1) * step for length, step, _ in self.axes]) + 1

    def inverse(self) -> "Box":
        """For a box that takes no byte of its source twice."""
        return box(self.offset, [(n, stride, step) for n, step, stride in self.axes], 0, self.start)


def box(start: int, axes: Iterable[_Axis], source: int, offset: int) -> Box:
    """In its normal form."""
    merged: list[_Axis] = []
    for step, stride, length in sorted([(d, s, n) for n, d, s in axes if n != 1]):
        if merged:
            inner, inner_step, inner_stride = merged[-1]
            if step == inner * inner_step and stride == inner * inner_stride:
                merged[-1] = (inner * length, inner_step, inner_stride)
                continue
        merged.append((length, step, stride))
    return Box(start, tuple(merged[::-1]), source, offset)


def run(size: int, source: int = 0, offset: int = 0) -> Box:
    return Box(0, ((size, 1, 1),) if size != 1 else (), source, offset)


def box_of(view: View) -> Box:
    """From the bytes of a tensor that has some, in row-major order, to those of its storage."""
    step = size = view.itemsize
    axes = [(size, 1, 1)]
    for length, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        axes.append((length, step, stride * size))
        step *= length
    return box(0, axes, 0, view.offset * size)


def compose(outer: Box, inner: Box) -> tuple[list[Box], list[Box]]:
    """Where `outer` points at bytes that `inner` has, what those are; and the rest of `outer`."""
    whole = _Part(outer.start, outer.offset, inner.offset, [(n, d, s, 0) for n, d, s in outer.axes])
    inside, outside = _locate(whole, inner)
    if not inside:
        return [], [outer]
    found = [
        box(part.start, [(n, d, s) for n, d, _, s in part.axes], inner.source, part.offset)
        for part in inside
    ]
    return found, [_within(outer, part) for part in outside]


def uncovered(one: Box, others: Iterable[Box]) -> bool:
    """Whether it may take a byte of its source that none of the others takes."""

    def taken(each: Box) -> Box:
        return box(each.offset, [(n, s, s) for n, _, s in each.axes if s], 0, each.offset)

    own = taken(one)
    pending = [one]
    for other in map(taken, others):
        if other == own:
            return False
        if all(
            step >= inner * own_step for (_, step, _), (inner, own_step, _) in pairwise(other.axes)
        ):
            pending = [rest for part in pending for rest in compose(part, other)[1]]
    return bool(pending)


def disagreements(one: Box, other: Box) -> Iterator[int]:
    """Some positions that both have, with different bytes. There is one if any position is so."""
    axes = [(n, d, d, -s) for n, d, s in one.axes]
    for part in _locate(_Part(one.start, one.start, other.offset - one.offset, axes), other)[0]:
        steps = [d for n, d, _, s in part.axes if n > 1 and s]
        if one.source != other.source or part.offset:
            yield part.start
        else:
            yield from (part.start + step for step in steps)


class _Part(NamedTuple):
    """Some indices of a box, on their way through the axes of another."""

    start: int
    #: What is left of the position that they point at.
    rest: int
    #: The offset that the axes so far have given.
    offset: int
    #: Each has a length, a step, a stride in `rest` and a stride in `offset`.
    axes: list[tuple[int, int, int, int]]

    def slice(self, axis: int, first: int, last: int) -> "_Part":
        _, step, rest, stride = self.axes[axis]
        axes = self.axes.copy()
        axes[axis] = (last - first, step, rest, stride)
        return _Part(
            self.start + first * step, self.rest + first * rest, self.offset + first * stride, axes
        )


def _locate(whole: _Part, inner: Box) -> tuple[list[_Part], list[_Part]]:
    """Divides by each step of `inner` in turn, and cuts a part until it does so with no carry."""
    parts, outside, cuts = [whole], [], 0
    levels = inner.axes if inner.axes and inner.axes[-1][1] == 1 else (*inner.axes, (1, 1, 0))
    origin, reach = inner.start, inner.end - inner.start
    for count, step, stride in levels:
        # Rows are counted from the multiple of `step` before them, if they end before the next.
        # Some columns of a matrix are then cut out of it in one piece.
        reach -= (count - 1) * step
        column = origin % step if origin % step + reach <= step else 0
        pending = [part._replace(rest=part.rest - origin + column) for part in parts]
        parts, origin = [], column
        while pending:
            part = pending.pop()
            start, rest, offset, axes = part
            last = rest + sum([(n - 1) * r for n, _, r, _ in axes])
            if last < 0 or rest >= count * step:
                outside.append(part)
                continue
            index, low = divmod(rest, step)
            if rest < 0 or last >= count * step:
                bound = 0 if rest < 0 else count * step
                pieces = _cut(part, [r for _, _, r, _ in axes], bound - rest)
            elif low + sum([(n - 1) * (r % step) for n, _, r, _ in axes]) >= step:
                pieces = _without_carry(part, step, low)
            else:
                axes = [(n, d, r % step, s + r // step * stride) for n, d, r, s in axes]
                parts.append(_Part(start, low, offset + index * stride, axes))
                continue
            if (cuts := cuts + len(pieces)) > _MOST_CUTS:
                raise TooIntricateError
            pending += pieces
    return parts, outside


def _cut(part: _Part, strides: list[int], bound: int) -> list[_Part]:
    """Along its widest axis: what lies below `bound`, each index that spans it, and the rest."""
    lengths = [axis[0] for axis in part.axes]
    stride, axis = max((s, axis) for axis, s in enumerate(strides) if lengths[axis] > 1)
    length = lengths[axis]
    inner = sum((n - 1) * s for n, s in zip(lengths, strides, strict=True)) - (length - 1) * stride
    below = min(max(-((inner - bound) // stride), 0), length)
    above = min(-(-bound // stride), length)
    if above - below > _MOST_CUTS:
        raise TooIntricateError
    ends = sorted({0, *range(below, above + 1), length})
    return [part.slice(axis, first, last) for first, last in pairwise(ends)]


def _without_carry(part: _Part, step: int, low: int) -> list[_Part]:
    """An axis whose remainders repeat becomes two. If none does, the part is cut at the carry."""
    for axis, (length, own, rest, stride) in enumerate(part.axes):
        period = step // gcd(step, rest)
        if 1 < period < length:
            rounds, tail = divmod(length, period)
            axes = [*part.axes, (rounds, own * period, rest * period, stride * period)]
            axes[axis] = (period, own, rest, stride)
            ending = [part.slice(axis, length - tail, length)] if tail else []
            return [part._replace(axes=axes), *ending]
    return _cut(part, [r % step for _, _, r, _ in part.axes], step - low)


def _within(outer: Box, part: _Part) -> Box:
    """The part of `outer` at these positions."""

    def pointed(position: int) -> int:
        rest, offset = position - outer.start, outer.offset
        for _, step, stride in outer.axes:
            index, rest = divmod(rest, step)
            offset += index * stride
        return offset

    first = pointed(part.start)
    axes = [(n, d, pointed(part.start + d) - first) for n, d, _, _ in part.axes if n > 1]
    return box(part.start, axes, outer.source, first)
