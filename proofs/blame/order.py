"""The moves between two sets of queues, and the queues with some of them undone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations

from schedproof.specs.blame import Alteration, Reordered, Requeued
from schedproof.specs.plan.moves import Queues, moved_between

_Slots = dict[str, tuple[str, int]]


class QueueOrder:
    """A name stands at most once on each side. One that only one side has is left alone."""

    def __init__(self, queues: Queues, baseline: Queues) -> None:
        self._queues, self._baseline = queues, baseline

    @cached_property
    def _now(self) -> _Slots:
        return _slots(self._queues)

    @cached_property
    def _was(self) -> _Slots:
        return _slots(self._baseline)

    def moves(self) -> Iterator[Reordered | Requeued]:
        """One for each task that moved, which puts it back beside a neighbour that did not."""
        moved = set(moved_between(self._queues, self._baseline))
        for queue, row in self._baseline.items():
            previous: str | None = None
            between: list[str] = []
            for name in (*(name for name in row if name in self._now), None):
                if name in moved:
                    between.append(name)
                    continue
                yield from (self._move(task, queue, previous, name) for task in between)
                previous, between = name, []

    def _move(
        self, task: str, queue: str, previous: str | None, following: str | None
    ) -> Reordered | Requeued:
        if self._now[task][0] != queue:
            return Requeued(task, queue, previous)
        if following is not None and self._swapped(task, following):
            return Reordered(task, following, before=True)
        # Had it passed neither neighbour, the common order would not be a longest one.
        assert previous is not None
        return Reordered(task, previous, before=False)

    def swaps_among(self, names: Iterable[str]) -> Iterator[Reordered]:
        """Both ways to put right each pair of these that has changed order."""
        shared = [name for name in names if name in self._now and name in self._was]
        for first, second in combinations(sorted(shared, key=self._was.__getitem__), 2):
            if self._swapped(first, second):
                yield Reordered(first, second, before=True)
                yield Reordered(second, first, before=False)

    def shorter(self, move: Reordered, undone: Sequence[Alteration]) -> list[Reordered]:
        """The moves that take the task only a part of the way, the shortest first."""
        leaving = {each.task for each in undone if isinstance(each, Reordered | Requeued)}
        queue, start = self._now[move.task]
        step = -1 if move.before else 1
        passed = (
            self._queues[queue][at] for at in range(start + step, self._now[move.other][1], step)
        )
        return [
            Reordered(move.task, other, move.before)
            for other in passed
            if other not in leaving and other in self._was and self._swapped(move.task, other)
        ]

    def undone(self, differences: Iterable[Alteration]) -> dict[str, list[str]]:
        """Tasks that come back to one place take the baseline's order there."""
        moves = [each for each in differences if isinstance(each, Reordered | Requeued)]
        leaving = {move.task for move in moves}
        arriving = defaultdict(list)
        for move in moves:
            arriving[self._was[move.task][0]].append(move)
        queues = {}
        for queue in dict.fromkeys([*self._queues, *arriving]):
            row = [name for name in self._queues.get(queue, ()) if name not in leaving]
            queues[queue] = self._merged(row, arriving[queue]) if arriving[queue] else row
        return queues

    def _merged(self, staying: list[str], moves: list[Reordered | Requeued]) -> list[str]:
        index = {name: at for at, name in enumerate(staying)}
        # A task's key is the gap that it goes into, and each staying task closes its gap.
        keys = {name: (at, len(self._was)) for name, at in index.items()}
        for move in moves:
            if isinstance(move, Reordered):
                gap = index[move.other] + (not move.before)
            else:
                gap = 0 if move.after is None else index[move.after] + 1
            keys[move.task] = (gap, self._was[move.task][1])
        return sorted(keys, key=keys.__getitem__)

    def _swapped(self, one: str, other: str) -> bool:
        now, was = self._now, self._was
        if not now[one][0] == now[other][0] == was[one][0] == was[other][0]:
            return False
        return (now[one] < now[other]) != (was[one] < was[other])


def _slots(queues: Queues) -> _Slots:
    return {name: (queue, at) for queue, row in queues.items() for at, name in enumerate(row)}
