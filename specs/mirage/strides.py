"""Strided views of one buffer, as a few ranges of bytes that overlap just when the views do.

A head's slice of a KV cache has tens of thousands of rows, so rows cannot all be listed. A *comb*
is `count` rows of one width, a pitch apart. Each view is cut into combs, and all the combs of a
buffer that have several rows get the same pitch.

If row i of one comb meets row j of another, so do rows i - 1 and j - 1. Two combs therefore meet
just if one meets the other's first row. And if any row meets that one, so does the earliest row
that ends after its start. So each comb keeps its first row, and that earliest row for each first
row that it meets. All that is kept is really touched, and every overlap still shows.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schedproof.specs.mirage.file import TensorRecord
from schedproof.specs.plan.columns import Ints

#: A data type's bytes, by the tens of its code.
_ELEMENT_BYTES = {93: 1, 94: 2, 95: 4, 96: 8}
_LAST_BYTE = 2**60
MOST_RANGES = 5_000_000
MOST_PAIRS = 200_000_000
_PAIRS_AT_ONCE = 2**20


class UnlistedError(Exception):
    """The bytes that tasks touch cannot be listed. The text says why."""


class Quota:
    """What is left of a limit on work."""

    def __init__(self, most: int, what: str) -> None:
        self._left, self._excuse = most, f"its tensors need more than {most:,} {what}"

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise UnlistedError(self._excuse)


class _Runs(NamedTuple):
    """A run of `width` bytes, repeated along axes of (stride in bytes, count)."""

    width: int
    axes: list[tuple[int, int]]


def telling_ranges(
    views: Sequence[TensorRecord], ranges: Quota, pairs: Quota
) -> tuple[Ints, Ints, Ints]:
    """Rows of (index into `views`, start, stop), in the order of `views`. None is empty."""
    shapes = [_shape(view) for view in views]
    rows_at = Counter[int]()
    for shape in shapes:
        for stride, size in shape.axes:
            rows_at[stride] += size
    pitch = max(rows_at, key=rows_at.__getitem__, default=1)
    combs = []
    for index, (view, (run, axes)) in enumerate(zip(views, shapes, strict=True)):
        others = [axis for axis in axes if axis[0] != pitch]
        ranges.spend(math.prod(size for _, size in others))
        starts = [view.offset]
        for stride, size in others:
            starts = [first + step * stride for first in starts for step in range(size)]
        combs += [(index, first, run, dict(axes).get(pitch, 1)) for first in starts]
    owner, start, width, count = np.array(combs, np.int64).T
    comb, row = _telling_rows(start, width, count, pitch, ranges, pairs)
    low = start[comb] + row * pitch
    return owner[comb], low, low + width[comb]


def element_bytes(view: TensorRecord) -> int:
    element = _ELEMENT_BYTES.get(view.data_type // 10)
    if element is None:
        raise UnlistedError(f"{view.base_ptr} has the unknown data type {view.data_type}")
    return element


def _shape(view: TensorRecord) -> _Runs:
    """Axes that continue one another are merged, so no two have the same stride."""
    element = element_bytes(view)
    merged = [(1, element)]
    for step, size in sorted(zip(view.strides, view.dims, strict=True)):
        stride, (inner, count) = step * element, merged[-1]
        if size == 1 or stride == 0:
            continue
        if stride % inner == 0 and stride <= inner * count:
            merged[-1] = (inner, count + (size - 1) * (stride // inner))
        else:
            merged.append((stride, size))
    if view.offset + sum(stride * count for stride, count in merged) > _LAST_BYTE:
        raise UnlistedError(f"a view of {view.base_ptr} reaches past byte 2^60")
    return _Runs(merged[0][1], merged[1:])


def _telling_rows(
    start: Ints, width: Ints, count: Ints, pitch: int, ranges: Quota, pairs: Quota
) -> tuple[Ints, Ints]:
    """The rows to keep, as (comb, row), in rising order."""
    tall = np.flatnonzero(count > 1)
    pairs.spend(len(tall) * len(start))
    combs, rows = [np.arange(len(start))], [np.zeros(len(start), np.int64)]
    step = max(1, _PAIRS_AT_ONCE // len(start))
    for at in range(0, len(tall), step):
        some = tall[at : at + step, None]
        row = (start - start[some] - width[some]) // pitch + 1
        meets = (row > 0) & (row < count[some]) & (start[some] + row * pitch < start + width)
        if meets.any():
            found = np.unique(np.stack([some[meets.nonzero()[0], 0], row[meets]]), axis=1)
            ranges.spend(found.shape[1])
            combs.append(found[0])
            rows.append(found[1])
    order = np.argsort(np.concatenate(combs), kind="stable")
    return np.concatenate(combs)[order], np.concatenate(rows)[order]
