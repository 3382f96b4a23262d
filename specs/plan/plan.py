"""The one model that every schedule of concrete tasks lowers to."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from schedproof.specs.errors import InputError
from schedproof.specs.plan import input as plan_input
from schedproof.specs.plan.columns import Accesses, Mode, Needs, Posts, Ragged, Signals, Waits
from schedproof.specs.plan.task import LIMIT, DeclaredRegion, Name, Task

_Table = TypeVar("_Table", Waits, Signals, Accesses, Needs, Posts)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan:
    """Tasks in queues, with their counters, buffer accesses and messages.

    Build one with `from_tasks` or `from_arrays`. The fields are the engines' view, and lowerings
    fill them directly: names are unique, and each table is kept sorted by task.
    """

    ids: Sequence[str]
    queue_names: Sequence[str]
    #: One row of task indices per queue. Index `len(ids) + k` stands for `strays[k]`.
    slots: Ragged
    #: By queue: how many slots, from its oldest unfinished one, it may take a task from. 0 and 1
    #: are both kept as 0, which is plain order. It is empty if every queue has 0, so that
    #: `dataclasses.replace` can give such a plan any number of queues.
    depths: Sequence[int] = ()
    #: The queues with a window whose worker, if it finds nothing ready, waits for its oldest task.
    blocking: Sequence[str] = ()
    #: Queue entries that name no task.
    strays: Sequence[str] = ()
    events: Sequence[str] = ()
    buffers: Sequence[str] = ()
    tags: Sequence[str] = ()
    #: Each channel's queues. `posts.channel` counts channels in this order.
    channels: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    waits: Waits = dataclasses.field(default_factory=Waits)
    signals: Signals = dataclasses.field(default_factory=Signals)
    accesses: Accesses = dataclasses.field(default_factory=Accesses)
    needs: Needs = dataclasses.field(default_factory=Needs)
    posts: Posts = dataclasses.field(default_factory=Posts)
    ops: Sequence[str | None] | None = None
    stages: Sequence[str | None] | None = None
    wheres: Sequence[str | None] | None = None
    #: NaN where a task states no cost.
    costs: NDArray[np.float64] | None = None

    @classmethod
    def from_tasks(
        cls,
        tasks: Iterable[Task | Mapping[str, Any]],
        queues: Mapping[str, Iterable[Name]],
        *,
        channels: Mapping[str, Iterable[str]] | None = None,
        windows: Mapping[str, int] | None = None,
        blocking: Iterable[str] = (),
    ) -> Plan:
        """A plan from `Task`s, or from dicts with the same fields, and each queue's ids.

        `windows` gives a depth to each queue that may run a ready task ahead of its turn.
        `blocking` lists those of them that wait for their oldest task if none is ready.
        """
        fields = plan_input.from_python(tasks, queues, channels or {})
        return cls(**fields, **plan_input.windows(windows, blocking, fields["queue_names"]))

    @classmethod
    def from_arrays(
        cls,
        size: int,
        queues: Mapping[str, ArrayLike],
        *,
        waits: Sequence[ArrayLike] | None = None,
        signals: Sequence[ArrayLike] | None = None,
        reads: Sequence[ArrayLike] | None = None,
        writes: Sequence[ArrayLike] | None = None,
        accumulates: Sequence[ArrayLike] | None = None,
        needs: Sequence[ArrayLike] | None = None,
        posts: Sequence[ArrayLike] | None = None,
        channels: Mapping[str, Iterable[str]] | None = None,
        windows: Mapping[str, int] | None = None,
        blocking: Iterable[str] = (),
        ops: Sequence[str] | None = None,
        stages: Sequence[str] | None = None,
        costs: ArrayLike | None = None,
    ) -> Plan:
        """A plan of the tasks 0 to `size - 1`, from tuples of integer columns.

        `waits` is (task, event, count), `signals` (task, event), `needs` (task, needed), each kind
        of access (task, buffer, start, stop), and `posts` (task, index into `channels`, tag).
        A scalar stands for a whole column.
        """
        tables = {"waits": waits, "signals": signals, "needs": needs, "posts": posts}
        tables |= {"reads": reads, "writes": writes, "accumulates": accumulates}
        fields = plan_input.from_arrays(size, queues, tables, channels or {})
        fields |= plan_input.windows(windows, blocking, fields["queue_names"])
        return cls(**fields, **plan_input.descriptions(ops, stages, costs))

    def with_queues(self, queues: Mapping[str, Iterable[Name]]) -> Plan:
        """The same tasks in other queues. `queues` replaces all of this plan's queues.

        A queue that keeps its name keeps its window.
        """
        fields = plan_input.from_queues(queues, self._index)
        windows = self.windows
        depths = [windows.get(name, 0) for name in fields["queue_names"]]
        blocking = list(set(self.blocking).intersection(fields["queue_names"]))
        return dataclasses.replace(self, **fields, depths=depths, blocking=blocking)

    @property
    def windows(self) -> dict[str, int]:
        """The depth of each queue that has a ready window, in a fresh dict."""
        return {self.queue_names[queue]: depth for queue, depth in enumerate(self.depths) if depth}

    @property
    def queues(self) -> dict[str, list[str]]:
        """Each queue's task ids, in a fresh dict."""
        names = [*self.ids, *self.strays]
        return {
            queue: [names[task] for task in self.slots.row(index).tolist()]
            for index, queue in enumerate(self.queue_names)
        }

    def task(self, id: Name) -> Task:
        """The task with this id."""
        return self.task_at(self._index[str(id)])

    def tasks(self) -> Iterator[Task]:
        """Every task, in the order of declaration."""
        for start in range(0, len(self), 4096):
            yield from self._tasks(start, min(start + 4096, len(self)))

    def task_at(self, index: int) -> Task:
        return self._tasks(index, index + 1)[0]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Plan of {len(self):,} tasks in {len(self.queue_names):,} queues>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Plan):
            return NotImplemented
        return (self.queues, self.windows, set(self.blocking), self.channels, len(self)) == (
            other.queues,
            other.windows,
            set(other.blocking),
            other.channels,
            len(other),
        ) and all(a == b for a, b in zip(self.tasks(), other.tasks(), strict=True))

    def __post_init__(self) -> None:
        # The compiled kernels do not check bounds, so every index is checked here.
        if not len(self):
            raise InputError("a plan needs at least one task")
        limits = {"task": len(self), "needed": len(self), "mode": len(Mode)}
        limits |= {"event": len(self.events), "buffer": len(self.buffers)}
        limits |= {"channel": len(self.channels), "tag": len(self.tags)}
        for name in ("waits", "signals", "accesses", "needs", "posts"):
            object.__setattr__(self, name, _checked_table(name, getattr(self, name), limits))
        _check_range("queues", self.slots.values, len(self) + len(self.strays))
        for name in ("ops", "stages", "wheres", "costs"):
            column = getattr(self, name)
            if column is not None and len(column) != len(self):
                raise InputError(f"{name} has {len(column)} entries for {len(self)} tasks")
        object.__setattr__(self, "depths", self._checked_depths())
        object.__setattr__(self, "blocking", self._checked_blocking())
        self._check_regions()
        self._check_channels()

    def _checked_depths(self) -> tuple[int, ...]:
        queues = len(self.queue_names)
        if not len(self.depths):
            return ()
        if len(self.depths) != queues:
            raise InputError(f"depths has {len(self.depths)} entries for {queues} queues")
        depths = np.array(self.depths, np.int64)
        _check_range("depths", depths, LIMIT + 1)
        return tuple(np.where(depths > 1, depths, 0).tolist()) if depths.max() > 1 else ()

    def _checked_blocking(self) -> tuple[str, ...]:
        """A queue in plain order always waits for its oldest task, so it is left out."""
        listed = set(self.blocking)
        if not listed:
            return ()
        if unknown := listed.difference(self.queue_names):
            raise InputError(f"blocking lists {min(unknown)!r}, which is no queue")
        return tuple(queue for queue in self.windows if queue in listed)

    def _check_regions(self) -> None:
        backwards = np.flatnonzero(self.accesses.start > self.accesses.stop)
        if len(backwards):
            task, buffer, start, stop, mode = (int(c[backwards[0]]) for c in self.accesses)
            raise InputError(
                f"task {self.ids[task]!r}: the range [{start}, {stop}) of "
                f"{self.buffers[buffer]!r} in `{Mode(mode).field}` runs backwards"
            )

    def _check_channels(self) -> None:
        known = set(self.queue_names)
        for channel, members in self.channels.items():
            for queue in members:
                if queue not in known:
                    raise InputError(f"channel {channel!r} lists {queue!r}, which is no queue")
            if len(set(members)) < len(members):
                raise InputError(f"channel {channel!r} lists a queue twice")

    @cached_property
    def _index(self) -> dict[str, int]:
        return {id: index for index, id in enumerate(self.ids)}

    def _tasks(self, start: int, stop: int) -> list[Task]:
        def rows(table: _Table) -> Iterator[tuple[int, ...]]:
            first, last = np.searchsorted(table.task, [start, stop])
            return zip(*(column[first:last].tolist() for column in table), strict=True)

        fields: dict[int, dict[str, Any]] = {t: {"id": self.ids[t]} for t in range(start, stop)}
        for task, event, threshold in rows(self.waits):
            waits = fields[task].setdefault("waits", {})
            waits[self.events[event]] = max(threshold, waits.get(self.events[event], 0))
        for task, event in rows(self.signals):
            fields[task].setdefault("signals", []).append(self.events[event])
        verbs = [mode.field for mode in Mode]
        for task, buffer, low, high, mode in rows(self.accesses):
            name = self.buffers[buffer]
            region: DeclaredRegion = name if (low, high) == (0, LIMIT) else (name, low, high)
            fields[task].setdefault(verbs[mode], []).append(region)
        for task, needed in rows(self.needs):
            fields[task].setdefault("needs", []).append(self.ids[needed])
        channels = list(self.channels)
        for task, channel, tag in rows(self.posts):
            fields[task].setdefault("posts", {})[channels[channel]] = self.tags[tag]
        for field, column in (("op", self.ops), ("stage", self.stages), ("where", self.wheres)):
            if column is not None:
                for task in fields:
                    fields[task][field] = column[task]
        if self.costs is not None:
            for task, cost in enumerate(self.costs[start:stop].tolist(), start):
                fields[task]["cost"] = None if math.isnan(cost) else cost
        return [Task(**task) for task in fields.values()]


def _checked_table(name: str, table: _Table, limits: Mapping[str, int]) -> _Table:
    columns = [np.ascontiguousarray(column, np.int64) for column in table]
    for field, column in zip(table._fields, columns, strict=True):
        if column.shape != columns[0].shape:
            raise InputError(f"{name}: the columns differ in length")
        _check_range(f"{name}: {field}", column, limits.get(field, LIMIT + 1))
    if (np.diff(columns[0]) < 0).any():
        order = np.argsort(columns[0], kind="stable")
        columns = [column[order] for column in columns]
    return type(table)(*columns)


def _check_range(place: str, column: NDArray[np.int64], limit: int) -> None:
    if not len(column):
        return
    for value in (int(column.min()), int(column.max())):
        if not 0 <= value < limit:
            raise InputError(f"{place} holds {value}, which is not from 0 to {limit - 1}")
