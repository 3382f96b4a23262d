"""The bytes of a tensor, as boxes that share no position and leave none out."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, islice

from schedproof.proofs.values.boxes import Box, TooIntricateError, compose, disagreements

#: A tensor in more parts than this is not followed further.
MOST_BOXES = 2**16


class Content:
    """`ContentTable` makes one for each list of boxes, so they are compared by identity."""

    def __init__(self, boxes: tuple[Box, ...], size: int) -> None:
        self.boxes, self.size = boxes, size
        #: The first content that was found to hold the same bytes, once that has been asked.
        self.normal: Content | None = None

    def through(self, pointer: Box) -> list[Box]:
        """The bytes that `pointer` points at."""
        return [found for box in self.near(pointer) for found in compose(pointer, box)[0]]

    def near(self, pointer: Box) -> Iterable[Box]:
        """At least the boxes that `pointer` points into."""
        if len(self.boxes) < 3:
            return self.boxes
        found: list[Box] = []
        for period, (boxes, lows, highs, reached) in self._columns.items():
            low = pointer.offset % period
            high = low + sum([(n - 1) * (stride % period) for n, _, stride in pointer.axes]) + 1
            if high > period:
                found += boxes
            else:
                first, last = bisect_left(reached, low + 1), bisect_left(lows, high)
                found += [boxes[at] for at in range(first, last) if highs[at] > low]
        return found

    @cached_property
    def _columns(self) -> dict[int, tuple[list[Box], list[int], list[int], list[int]]]:
        """A bucket is a matrix with a row for each rank, so boxes are found by their columns."""
        by_period = defaultdict(list)
        for box in self.boxes:
            period, low, high = self.size, box.start, box.end
            if box.axes[1:]:
                rows, step, _ = box.axes[0]
                if rows * step >= self.size and box.end - (rows - 1) * step <= step:
                    period, high = step, box.end - (rows - 1) * step
            by_period[period].append((low, high, box))
        columns = {}
        for period, entries in by_period.items():
            lows, highs, boxes = map(list, zip(*sorted(entries), strict=True))
            columns[period] = (boxes, lows, highs, list(accumulate(highs, max)))
        return columns

    def differences(self, other: "Content") -> Iterator[int]:
        """Some positions at which two contents of one size differ. There is one if they do."""
        for box in self.boxes:
            itself = Box(box.start, tuple((n, d, d) for n, d, _ in box.axes), 0, box.start)
            for theirs in other.near(itself):
                if theirs != box:
                    yield from disagreements(box, theirs)


class ContentTable:
    def __init__(self) -> None:
        self._contents: dict[tuple[Box, ...], Content] = {}
        self._alike: dict[object, list[Content]] = defaultdict(list)

    def of(self, boxes: Iterable[Box], size: int) -> Content:
        key = tuple(sorted(boxes))
        if (content := self._contents.get(key)) is None:
            if len(key) > MOST_BOXES:
                raise TooIntricateError
            content = self._contents[key] = Content(key, size)
        return content

    def normal(self, content: Content) -> Content:
        """One content for all that hold the same bytes, however those are cut into boxes."""
        if content.normal is None:
            boxes = content.boxes
            sources = frozenset([box.source for box in boxes])
            alike = self._alike[content.size, sources, boxes and boxes[0][2:]]
            content.normal = next((each for each in alike if _same(content, each)), content)
            if content.normal is content:
                alike.append(content)
        return content.normal


def _same(one: Content, other: Content) -> bool:
    if len(one.boxes) == len(other.boxes) == 1:
        return False  # A box has one normal form.
    try:
        return not list(islice(one.differences(other), 1))
    except TooIntricateError:
        return False
