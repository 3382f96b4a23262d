"""Who last wrote each byte of a buffer, and who has read it since.

If step i writes slot i and then reads slots 0 to i, the conflicting pairs are quadratic in number.
So an access that meets many earlier ones is taken for a write to all that it meets. It then follows
each of them, and later accesses need follow only it. That keeps some pairs in order that need not
be, and never the reverse.
"""

from bisect import bisect_left, bisect_right

from schedproof.specs.plan.task import LIMIT

#: The most earlier accesses that one access is compared with one by one.
CROWD = 32


class History:
    def __init__(self) -> None:
        #: Segment `i` runs from `_cuts[i]` to `_cuts[i + 1]`.
        self._cuts = [0, LIMIT]
        self._writers: list[int | None] = [None]
        self._readers: list[list[int]] = [[]]

    def touch(self, node: int, start: int, stop: int, *, writes: bool) -> set[int]:
        """Notes an access, and returns earlier nodes that it must follow."""
        if start == stop:
            return set()
        first, last = bisect_right(self._cuts, start) - 1, bisect_left(self._cuts, stop)
        # Cutting a segment copies its readers.
        readers = max(len(self._readers[first]), len(self._readers[last - 1]))
        cuts = (self._cuts[first], self._cuts[last]) != (start, stop)
        if last - first > CROWD or (cuts and readers > CROWD):
            return self._write(node, first, last)
        first, last = self._cut(start), self._cut(stop)
        if writes:
            return self._write(node, first, last)
        for segment in self._readers[first:last]:
            segment.append(node)
        return {writer for writer in self._writers[first:last] if writer is not None}

    def _cut(self, at: int) -> int:
        """The segment that starts there."""
        index = bisect_left(self._cuts, at)
        if self._cuts[index] != at:
            self._cuts.insert(index, at)
            self._writers.insert(index, self._writers[index - 1])
            self._readers.insert(index, list(self._readers[index - 1]))
        return index

    def _write(self, node: int, first: int, last: int) -> set[int]:
        earlier = {writer for writer in self._writers[first:last] if writer is not None}
        earlier.update(*self._readers[first:last])
        del self._cuts[first + 1 : last]
        self._writers[first:last], self._readers[first:last] = [node], [[]]
        return earlier
