"""The bytes of a strided view."""

from collections.abc import Sequence
from typing import NamedTuple

from schedproof.specs.plan.task import LIMIT


class Region(NamedTuple):
    """A run of bytes, repeated along some axes. By default it is all of a buffer."""

    start: int = 0
    length: int = LIMIT
    #: A count and a stride for each axis, outermost first. The rows of an axis never interleave.
    repeats: tuple[tuple[int, int], ...] = ()

    @property
    def stop(self) -> int:
        """One past its last byte."""
        stop = self.start + self.length
        for count, stride in self.repeats:
            stop += (count - 1) * stride
        return stop

    def row(self, index: int) -> "Region":
        """One row of its outermost axis."""
        return Region(self.start + index * self.repeats[0][1], self.length, self.repeats[1:])


WHOLE = Region()


def strided(
    start: int, itemsize: int, shape: Sequence[int], strides: Sequence[int]
) -> tuple[Region, bool]:
    """A region that holds a tensor's bytes, and whether it holds no others.

    `start` is in bytes, and `strides` in elements.
    """
    if 0 in shape:
        return Region(start, 0), True
    length = extent = itemsize
    repeats: list[tuple[int, int]] = []
    nested = True
    for step, count in sorted(zip(strides, shape, strict=True)):
        stride = step * itemsize
        if count == 1:
            continue
        if not repeats and stride <= length:
            length += (count - 1) * stride
        elif repeats and stride == repeats[0][0] * repeats[0][1]:
            repeats[0] = (count * repeats[0][0], repeats[0][1])
        else:
            nested = nested and stride >= extent
            repeats.insert(0, (count, stride))
        extent += (count - 1) * stride
    return (
        (Region(start, length, tuple(repeats)), True) if nested else (Region(start, extent), False)
    )
