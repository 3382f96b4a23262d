"""Turns `Task`s, which hold a plan row by row, into the fields of `Plan`, which are columns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, repeat
from typing import Any, TypeVar

import msgspec
import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.plan.columns import (
    Accesses,
    Ints,
    Mode,
    Needs,
    Posts,
    Ragged,
    Signals,
    Waits,
    offsets,
)
from schedproof.specs.plan.task import LIMIT, DeclaredRegion, Name, Task

Fields = dict[str, Any]
_T = TypeVar("_T")

#: So many tasks stay in the processor's cache while each of their fields is taken in turn.
_BATCH = 256


def batched(tasks: list[_T]) -> Iterator[list[_T]]:
    for first in range(0, len(tasks), _BATCH):
        yield tasks[first : first + _BATCH]


def from_batches(
    batches: Iterable[list[Task]],
    queues: Mapping[str, Sequence[Name]],
    channels: Mapping[str, Sequence[str]],
) -> Fields:
    ids: list[str] = []
    waits, signals, needs, posts, tags = (_Mentions() for _ in range(5))
    regions = [_Mentions() for _ in Mode]
    thresholds: list[int] = []
    descriptions: dict[str, list[Any]] = {field: [] for field in ("op", "stage", "where", "cost")}
    for batch in batches:
        first, rows = len(ids), map(msgspec.structs.astuple, batch)
        column = dict(zip(Task.__struct_fields__, zip(*rows, strict=True), strict=True))
        ids += map(str, column["id"])
        waits.add(first, column["waits"])
        thresholds += _values(column["waits"])
        signals.add(first, column["signals"])
        needs.add(first, column["needs"])
        posts.add(first, column["posts"])
        tags.add_names(_values(column["posts"]))
        for mode, mentions in zip(Mode, regions, strict=True):
            mentions.add_regions(first, column[mode.field])
        for field, values in descriptions.items():
            values += column[field]
    described: Fields = {
        f"{field}s": values
        for field, values in descriptions.items()
        if values.count(None) < len(ids)
    }
    if "costs" in described:
        described["costs"] = np.array(described["costs"], np.float64)

    def known(field: str, mentions: _Mentions, index: Mapping[str, int], fault: str) -> Ints:
        names, codes = list(mentions.names), _joined(mentions.codes)
        found = _looked_up(list(map(str, names)), index)[codes]
        if len(unknown := np.flatnonzero(found < 0)):
            task, name = ids[_joined(mentions.tasks)[unknown[0]]], names[codes[unknown[0]]]
            raise InputError(f"task {task!r}: `{field}` names {name!r}, {fault}")
        return found

    index = _index(ids)
    needed = known("needs", needs, index, "which is no task")
    channel_index = {name: code for code, name in enumerate(channels)}
    channel = known("posts", posts, channel_index, "which `channels` does not list")
    event_names, (awaited, signalled) = _merged([waits, signals])
    buffer_names, buffers = _merged(regions)
    tag_names, (tag,) = _merged([tags])
    return {
        "ids": ids,
        "events": event_names,
        "buffers": buffer_names,
        "tags": tag_names,
        "channels": {name: list(members) for name, members in channels.items()},
        "waits": Waits(_joined(waits.tasks), awaited, _array(thresholds)),
        "signals": Signals(_joined(signals.tasks), signalled),
        "accesses": Accesses(
            task=_joined(part for each in regions for part in each.tasks),
            buffer=_joined(buffers),
            start=_joined(part for each in regions for part in each.starts),
            stop=_joined(part for each in regions for part in each.stops),
            mode=np.repeat(np.arange(len(Mode)), list(map(len, buffers))),
        ),
        "needs": Needs(_joined(needs.tasks), needed),
        "posts": Posts(_joined(posts.tasks), channel, tag),
        **queue_fields(queues, index),
        **described,
    }


def queue_fields(queues: Mapping[str, Sequence[Name]], index: Mapping[str, int]) -> Fields:
    entries = list(map(str, chain.from_iterable(queues.values())))
    slots = _looked_up(entries, index)
    strays: dict[str, int] = {}
    for slot in np.flatnonzero(slots < 0).tolist():
        slots[slot] = len(index) + strays.setdefault(entries[slot], len(strays))
    starts = offsets([len(queue) for queue in queues.values()])
    return {"queue_names": list(queues), "slots": Ragged(starts, slots), "strays": list(strays)}


class _Mentions:
    """The names that tasks list in one field. Each column grows by one array for each batch."""

    def __init__(self) -> None:
        #: Numbered in the order of their first mention.
        self.names: dict[Name, int] = defaultdict(count().__next__)
        self.tasks: list[Ints] = []
        self.codes: list[Ints] = []
        self.starts: list[Ints] = []
        self.stops: list[Ints] = []

    def add(self, first: int, lists: Sequence[Collection[Name] | None]) -> None:
        """`lists` holds the field of the task `first`, and of those that follow it."""
        self.add_names(self._flattened(first, lists))

    def add_regions(self, first: int, lists: Sequence[Collection[DeclaredRegion]]) -> None:
        if regions := self._flattened(first, lists):
            ranges = [(each, 0, LIMIT) if type(each) is str else each for each in regions]
            names, starts, stops = zip(*ranges, strict=True)
            self.add_names(names)
            self.starts.append(_array(starts))
            self.stops.append(_array(stops))

    def add_names(self, names: Sequence[Name]) -> None:
        self.codes.append(np.fromiter(map(self.names.__getitem__, names), np.int64, len(names)))

    def _flattened(self, first: int, lists: Sequence[Collection[Any] | None]) -> list[Any]:
        items = list(chain.from_iterable(filter(None, lists)))
        if items:
            sizes = _array([len(each) if each else 0 for each in lists])
            self.tasks.append(np.repeat(np.arange(first, first + len(lists)), sizes))
        return items


def _merged(fields: Sequence[_Mentions]) -> tuple[list[str], list[Ints]]:
    """One list of names for fields that share them, and each field's codes in that list."""
    index: dict[str, int] = {}
    codes = []
    for field in fields:
        renumbered = _array([index.setdefault(str(name), len(index)) for name in field.names])
        codes.append(renumbered[_joined(field.codes)])
    return list(index), codes


def _index(ids: list[str]) -> dict[str, int]:
    index = dict(zip(ids, range(len(ids)), strict=True))
    if len(index) < len(ids):
        repeated = next(id for id, times in Counter(ids).items() if times > 1)
        first = ids.index(repeated)
        second = ids.index(repeated, first + 1)
        raise InputError(f"tasks[{first}] and tasks[{second}] have the same id, {repeated!r}")
    return index


def _looked_up(names: list[str], index: Mapping[str, int]) -> Ints:
    """-1 for a name that the index lacks."""
    return np.fromiter(map(index.get, names, repeat(-1)), np.int64, len(names))


def _values(mappings: Iterable[Mapping[str, Any] | None]) -> list[Any]:
    return [value for mapping in mappings if mapping for value in mapping.values()]


def _array(numbers: Sequence[int]) -> Ints:
    return np.fromiter(numbers, np.int64, len(numbers))


def _joined(parts: Iterable[Ints]) -> Ints:
    return np.concatenate([_array(()), *parts])
