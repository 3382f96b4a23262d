"""Groups faults by cause. This shapes the report and has no say in a verdict."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from schedproof.specs.plan.columns import Ints

_NUMBER = re.compile(r"[_.]?\d+")


def family(name: str) -> str:
    """Names that differ only in their numbers are one family: `x`, `x_1`, `x23`."""
    return _NUMBER.sub("", name)


def labelled(indices: Ints, label: Callable[[int], object]) -> Ints:
    """A code for each index, equal where the labels are."""
    distinct, inverse = np.unique(indices, return_inverse=True)
    codes: dict[object, int] = {}
    labels = [codes.setdefault(label(index), len(codes)) for index in distinct.tolist()]
    return np.array(labels, np.int64)[inverse]


def causes(keys: Sequence[Ints]) -> list[tuple[int, int]]:
    """The first row, and the number of rows, of each distinct key."""
    key = keys[0]
    for column in keys[1:]:
        key = np.unique(key * (column.max(initial=0) + 1) + column, return_inverse=True)[1]
    _, firsts, counts = np.unique(key, return_index=True, return_counts=True)
    return sorted(zip(firsts.tolist(), counts.tolist(), strict=True))
