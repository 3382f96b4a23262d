"""Collects a program's storages and steps, and accounts for storages that may be one.

Where a result may be a view of an argument, and nothing says how, each gets a storage of its own,
and the two are *tied*. A write to one may then change the others. What it leaves in one of them is
a function of what that held, of the writes to its ties, and of how each of these storages came to
be. The first two are values. The third is the storage's *lineage*: its name, or for a tied result,
the call that made it and the lineages of its arguments. So before a tied storage is next used, an
`Apply` of just those things overwrites it, and neither engine needs to know of ties.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from schedproof.specs.values.program import (
    Apply,
    Fill,
    Move,
    ValueStep,
    ValueStorage,
    View,
    contiguous_strides,
)


@dataclass
class _Ties:
    members: list[int]
    #: A cell that stands for all the writes to the members, if there have been any.
    writes: View | None = None


class Tape:
    def __init__(self, storages: Iterable[ValueStorage]) -> None:
        self.storages = list(storages)
        self.steps: list[ValueStep] = []
        #: The node that is being read.
        self.node = ""
        #: Storages whose tensors autograd may record.
        self.tracked: set[int] = set()
        #: Storages that stand for part of a real one, so that nothing outside a view is known.
        self.partial: set[int] = set()
        #: Storages that follow from a tensor whose traced size was true of one run only.
        self.unsized: set[int] = set()
        self._names = Counter(storage.name for storage in self.storages)
        self._ties: dict[int, _Ties] = {}
        self._lineages: dict[int, View] = {}
        self._seen: dict[int, View | None] = {}

    def cell(self) -> View:
        return View(self._allocate(1), "", 1, (), ())

    def state(self, name: str) -> View:
        """A cell that starts alike in both programs."""
        self.storages.append(ValueStorage(name, 1, "constant"))
        return View(len(self.storages) - 1, "", 1, (), ())

    def new(self, layout: View) -> View:
        """An uninitialised tensor with the type, shape and strides of `layout`."""
        _, dtype, itemsize, shape, strides, offset, device = layout
        storage = self._allocate(max(layout.end - offset * itemsize, 0))
        return View(storage, dtype, itemsize, shape, strides, 0, device)

    def dense(self, like: View, shape: Sequence[int]) -> View:
        return self.new(like._replace(shape=tuple(shape), strides=contiguous_strides(shape)))

    def whole(self, view: View) -> View:
        """All the bytes of its storage."""
        if not view.dtype:
            return view
        size = self.storages[view.storage].nbytes
        return View(view.storage, "uint8", 1, (size,), (1,), 0, view.device)

    def move(self, source: View, target: View) -> View:
        self.add(Move(self.node, source, target), (source,), (target,))
        return target

    def fill(self, target: View, value: float) -> View:
        self.add(Fill(self.node, target, value), (), (target,))
        return target

    def add(self, step: ValueStep, reads: Sequence[View], writes: Sequence[View]) -> None:
        if self.tracked and any(view.storage in self.tracked for view in reads):
            self.tracked.update(view.storage for view in writes)
        if self.unsized and any(v.storage in self.unsized and not v.dtype for v in reads):
            self.unsized.update(view.storage for view in writes)
        if not self._ties:
            self.steps.append(step)
            return
        for view in (*reads, *writes):
            self._refresh(view.storage)
        self.steps.append(step)
        for view in writes:
            if ties := self._ties.get(view.storage):
                earlier = [ties.writes] if ties.writes else []
                operands = (*earlier, self._lineage(view.storage), view)
                ties.writes = self._derived(f"a write to {view[3:6]}", operands)
                self._seen[view.storage] = ties.writes

    def tie_result(self, result: View, arguments: Sequence[View]) -> None:
        """`result` has just been computed, and may lie in the memory of any of `arguments`."""
        lineages = [self._lineage(view.storage) for view in arguments]
        made = f"{self.storages[result.storage].name} of {[view[1:6] for view in arguments]}"
        self._lineages[result.storage] = self._derived(made, (result, *lineages))
        self.partial.add(result.storage)
        self.tie([view.storage for view in (*arguments, result)])

    def tie(self, storages: Iterable[int]) -> None:
        groups = {}
        for storage in storages:
            ties = self._ties.setdefault(storage, _Ties([storage]))
            groups[id(ties)] = ties
        if len(groups) < 2:
            return
        histories = tuple(ties.writes for ties in groups.values() if ties.writes)
        writes = (
            self._derived("writes", histories) if histories[1:] else next(iter(histories), None)
        )
        largest = max(groups.values(), key=lambda ties: len(ties.members))
        for ties in groups.values():
            if writes and not ties.writes:
                self._seen.update(dict.fromkeys(ties.members, writes))
            if ties is not largest:
                largest.members += ties.members
                self._ties.update(dict.fromkeys(ties.members, largest))
        largest.writes = writes

    def ties_of(self, storage: int) -> Sequence[int]:
        """With itself."""
        return self._ties[storage].members if storage in self._ties else (storage,)

    def overlaps(
        self, written: Sequence[View], operands: Sequence[View], *, pointwise: bool
    ) -> tuple[str, list[View]]:
        """What decides how a call's operands overlap those that it writes: a text, and cells.

        Only a `pointwise` call may be handed its target again, as if that were a copy.
        """
        places: list[object] = []
        lineages = []
        for target in written:
            ties = self._ties.get(target.storage)
            harmless = len(written) == 1 and (pointwise or operands.count(target) == 1)
            for index, view in enumerate(operands):
                if view.storage != target.storage:
                    if ties and self._ties.get(view.storage) is ties:
                        places.append((index, view[3:6], target[3:6]))
                        lineages += [self._lineage(view.storage), self._lineage(target.storage)]
                elif may_overlap(view, target) and not (view == target and harmless):
                    gap = view.offset * view.itemsize - target.offset * target.itemsize
                    places.append(
                        (index, gap, view.strides, target.strides, operands.index(target))
                    )
        return f" overlapping {places}" if places else "", lineages

    def _refresh(self, storage: int) -> None:
        ties = self._ties.get(storage)
        if ties and ties.writes and self._seen.get(storage) is not ties.writes:
            self._seen[storage] = ties.writes
            whole = View(storage, "uint8", 1, (self.storages[storage].nbytes,), (1,))
            operands = (whole, ties.writes, self._lineage(storage))
            function = "a write to memory that it may share"
            self.steps.append(Apply(self.node, function, operands, (whole,)))

    def _lineage(self, storage: int) -> View:
        if storage not in self._lineages:
            self._lineages[storage] = self._derived(f"storage {self.storages[storage].name}", ())
        return self._lineages[storage]

    def _derived(self, function: str, operands: tuple[View, ...]) -> View:
        # Unlike `cell`, this takes none of the node's names, which lineages are made of.
        self.storages.append(ValueStorage(f"step {len(self.steps)}", 1))
        cell = View(len(self.storages) - 1, "", 1, (), ())
        self.steps.append(Apply(self.node, function, operands, (cell,)))
        return cell

    def _allocate(self, size: int) -> int:
        earlier = self._names.get(self.node, 0)
        self._names[self.node] = earlier + 1
        self.storages.append(ValueStorage(f"{self.node}#{earlier}" if earlier else self.node, size))
        return len(self.storages) - 1


def may_overlap(one: View, other: View) -> bool:
    return (
        one.storage == other.storage
        and one.offset * one.itemsize < other.end
        and other.offset * other.itemsize < one.end
    )
