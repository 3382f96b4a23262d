"""What each storage of one program holds: the writes that may still show, from the earliest."""

from collections.abc import Hashable, Sequence
from functools import cached_property

from schedproof.proofs.values.boxes import Box, TooIntricateError, box_of, compose, run
from schedproof.proofs.values.contents import Content
from schedproof.proofs.values.terms import InitialTerm, ResultTerm, TermTable
from schedproof.specs.values.program import ValueStorage, View

#: A read that the writes cut into more parts than this becomes a source of its own.
_MOST_PARTS = 2**10


class _Write:
    def __init__(self, pointer: Box, content: Content) -> None:
        self.pointer, self.content = pointer, content

    @cached_property
    def inverse(self) -> Box:
        return self.pointer.inverse()

    @cached_property
    def columns(self) -> tuple[int, int, int]:
        """A period, and the range of remainders that it covers. Only its rows' period tells."""
        axes = self.inverse.axes
        period = axes[0][1] if axes[1:] else 2**128
        return period, *_remainders(self.pointer, period)


class Heap:
    def __init__(self, storages: Sequence[ValueStorage], table: TermTable) -> None:
        self._storages, self._table = storages, table
        self._writes: dict[int, list[_Write]] = {}
        self._pointers: dict[Hashable, Box] = {}

    def write(self, view: View, content: Content) -> None:
        if not content.size:
            return
        write = _Write(self._pointer(view), content)
        if content.size == self._storages[view.storage].nbytes:
            self._writes[view.storage] = [write]
        else:
            self._held(view.storage).append(write)

    def read(self, view: View) -> Content:
        table = self._table
        if 0 in view.shape:
            return table.of([], 0)
        pointer, writes = self._pointer(view), self._held(view.storage)
        if writes[1:]:
            writes = _touching(pointer, writes)
        if pointer == writes[-1].pointer:
            return writes[-1].content
        key = (pointer, *[(write.pointer, write.content) for write in writes])
        if (content := table.reads.get(key)) is None:
            try:
                content = table.of(_through(pointer, writes), view.nbytes)
            except TooIntricateError:
                content = table.whole(ResultTerm(table.call(key), 0, "", ()), view.nbytes)
            table.reads[key] = content
        return content

    def _pointer(self, view: View) -> Box:
        key = view[2:6]
        if (found := self._pointers.get(key)) is None:
            found = self._pointers[key] = box_of(view)
        return found

    def _held(self, storage: int) -> list[_Write]:
        if storage not in self._writes:
            first = self._storages[storage]
            content = self._table.whole(InitialTerm(first), first.nbytes)
            self._writes[storage] = [_Write(run(first.nbytes), content)]
        return self._writes[storage]


def _remainders(pointer: Box, period: int) -> tuple[int, int]:
    """A range that holds the remainder of each byte that it points at."""
    low = pointer.offset % period
    high = low + sum([(n - 1) * (stride % period) for n, _, stride in pointer.axes]) + 1
    return (low, high) if high <= period else (0, period)


def _touching(pointer: Box, writes: Sequence[_Write]) -> list[_Write]:
    """A bucket has a write for each tensor, and most reads touch one of them."""
    ranges: dict[int, tuple[int, int]] = {}
    found = []
    for write in writes:
        period, low, high = write.columns
        first, last = ranges.get(period) or ranges.setdefault(period, _remainders(pointer, period))
        if first < high and low < last:
            found.append(write)
    return found


def _through(pointer: Box, writes: Sequence[_Write]) -> list[Box]:
    found: list[Box] = []
    pending = [pointer]
    for write in reversed(writes):
        missed = []
        for part in pending:
            inside, outside = compose(part, write.inverse)
            missed += outside
            for each in inside:
                found += write.content.through(each)
        if not (pending := missed):
            return found
        if len(pending) > _MOST_PARTS:
            break
    raise TooIntricateError
