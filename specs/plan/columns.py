"""The arrays that a plan is made of. A task, event, buffer or queue is an index."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

_NO_ROWS: Ints = np.zeros(0, np.int64)


class Mode(IntEnum):
    """How a task touches a range. Only two reads, or two accumulations, commute."""

    READ = 0
    WRITE = 1
    ACCUMULATE = 2

    @property
    def field(self) -> str:
        """The field of `Task` that lists such accesses, which is also the verb for them."""
        return f"{self.name.lower()}s"


class Waits(NamedTuple):
    task: Ints = _NO_ROWS
    event: Ints = _NO_ROWS
    threshold: Ints = _NO_ROWS


class Signals(NamedTuple):
    task: Ints = _NO_ROWS
    event: Ints = _NO_ROWS


class Accesses(NamedTuple):
    task: Ints = _NO_ROWS
    buffer: Ints = _NO_ROWS
    start: Ints = _NO_ROWS
    stop: Ints = _NO_ROWS
    mode: Ints = _NO_ROWS


class Needs(NamedTuple):
    task: Ints = _NO_ROWS
    needed: Ints = _NO_ROWS


class Posts(NamedTuple):
    task: Ints = _NO_ROWS
    channel: Ints = _NO_ROWS
    tag: Ints = _NO_ROWS


class Ragged(NamedTuple):
    """A list of lists: row `i` is `values[starts[i]:starts[i + 1]]`."""

    starts: Ints
    values: Ints

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | NDArray[np.integer[Any]]]) -> "Ragged":
        arrays = [np.asarray(row, np.int64) for row in rows]
        return cls(offsets([len(row) for row in arrays]), np.concatenate([_NO_ROWS, *arrays]))

    @classmethod
    def grouped(cls, keys: Ints, values: Ints, rows: int) -> "Ragged":
        """Row `k` holds the values whose key is `k`, in the order given."""
        order = np.argsort(keys, kind="stable")
        return cls(offsets(np.bincount(keys, minlength=rows)), values[order])

    @classmethod
    def sorted(cls, keys: Ints, values: Ints, rows: int) -> "Ragged":
        """Row `k` holds the values whose key is `k`, in rising order. All are indices."""
        bound = values.max(initial=0) + 1
        packed = keys * bound
        packed += values
        packed.sort()
        packed %= bound
        return cls(offsets(np.bincount(keys, minlength=rows)), packed)

    @classmethod
    def singletons(cls, values: Ints) -> "Ragged":
        """A row for each value."""
        return cls(np.arange(len(values) + 1), values)

    def take(self, rows: Ints) -> "Ragged":
        """Those rows, in that order."""
        sizes = self.starts[rows + 1] - self.starts[rows]
        starts = offsets(sizes)
        places = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], sizes)
        return Ragged(starts, self.values[places])

    def row(self, index: int) -> Ints:
        return self.values[self.starts[index] : self.starts[index + 1]]

    def sizes(self) -> Ints:
        return np.diff(self.starts)

    def owners(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self.starts) - 1), self.sizes())


def offsets(sizes: Sequence[int] | NDArray[np.integer[Any]]) -> Ints:
    """Where each of some consecutive runs starts, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


class Names(Sequence[str]):
    """Strings made on demand, so that a million tasks need no million objects."""

    def __init__(self, size: int, name: Callable[[int], str] = str) -> None:
        self._size = size
        self._name = name

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return map(self._name, range(self._size))

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._name(i) for i in range(self._size)[index]]
        return self._name(range(self._size)[index])
