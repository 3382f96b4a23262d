"""Checks what a caller gives for a plan, and turns it into the fields of `Plan`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from schedproof.specs.errors import InputError
from schedproof.specs.plan.columns import (
    Accesses,
    Ints,
    Mode,
    Names,
    Needs,
    Posts,
    Ragged,
    Signals,
    Waits,
)
from schedproof.specs.plan.task import LIMIT, Duration, Name, Task
from schedproof.specs.plan.task_fields import Fields, batched, from_batches, queue_fields

_T = TypeVar("_T")

_ACCESS = ("task", "buffer", "start", "stop")
_COLUMNS = {
    "waits": ("task", "event", "count"),
    "signals": ("task", "event"),
    "needs": ("task", "needed"),
    "posts": ("task", "channel", "tag"),
    **{mode.field: _ACCESS for mode in Mode},
}


def from_python(tasks: object, queues: object, channels: object) -> Fields:
    """`Task` does not check its arguments, so they pass through the plan file's decoder."""
    if isinstance(tasks, Iterable) and not isinstance(tasks, str | bytes | Mapping):
        tasks = [_rereadable(index, task) for index, task in enumerate(tasks)]
    return from_batches(
        batched(_converted("tasks", tasks, list[Task])),
        _checked_queues(queues),
        _converted("channels", channels, dict[str, list[str]]),
    )


def from_queues(queues: object, index: Mapping[str, int]) -> Fields:
    return queue_fields(_checked_queues(queues), index)


def windows(depths: object, blocking: object, queues: Sequence[str]) -> Fields:
    """`depths` has only the queues with a window."""
    given = _converted("windows", {} if depths is None else depths, dict[str, int])
    known = set(queues)
    for name, depth in given.items():
        if name not in known:
            raise InputError(f"windows lists {name!r}, which is no queue")
        if not 0 <= depth <= LIMIT:
            raise InputError(f"windows: the depth of {name!r} must be from 0 to 2^63 - 1")
    return {
        "depths": [given.get(name, 0) for name in queues] if given else (),
        "blocking": _converted("blocking", blocking, list[str]),
    }


def _checked_queues(queues: object) -> dict[str, list[Name]]:
    if isinstance(queues, Mapping):
        for name, queue in queues.items():
            if isinstance(queue, set | frozenset):
                raise InputError(f"queue {name!r} must be a list, since a set has no order")
    return _converted("queues", queues, dict[str, list[Name]])


def from_arrays(
    size: int,
    queues: Mapping[str, ArrayLike],
    tables: Mapping[str, Sequence[ArrayLike] | None],
    channels: object,
) -> Fields:
    if not isinstance(size, int | np.integer) or not 0 < size < 2**31:
        raise InputError(f"size must be a number of tasks from 1 to 2^31 - 1, not {size!r}")
    if not isinstance(queues, Mapping) or not all(isinstance(name, str) for name in queues):
        raise InputError("queues must map each queue's name, a string, to an array of tasks")
    table = {name: _columns(name, given) for name, given in tables.items()}
    waits, signals, posts = table["waits"], table["signals"], table["posts"]
    accesses = [np.concatenate(c) for c in zip(*(table[mode.field] for mode in Mode), strict=True)]
    modes = np.repeat(np.arange(len(Mode)), [len(table[mode.field][0]) for mode in Mode])
    events, event = _numbered(np.concatenate([waits[1], signals[1]]))
    buffers, buffer = _numbered(accesses[1])
    tags, tag = _numbered(posts[2])
    if len(np.unique(np.stack(posts[:2]), axis=1).T) < len(posts[0]):
        raise InputError("posts: a task posts twice on one channel")
    slots = Ragged.of([_integers(f"queue {name!r}", row) for name, row in queues.items()])
    unknown = (slots.values < 0) | (slots.values >= size)
    strays, stray = _numbered(slots.values[unknown])
    slots.values[unknown] = size + stray
    return {
        "ids": Names(int(size)),
        "queue_names": list(queues),
        "slots": slots,
        "strays": strays,
        "events": events,
        "buffers": buffers,
        "tags": tags,
        "channels": _converted("channels", channels, dict[str, list[str]]),
        "waits": Waits(waits[0], event[: len(waits[0])], waits[2]),
        "signals": Signals(signals[0], event[len(waits[0]) :]),
        "accesses": Accesses(accesses[0], buffer, accesses[2], accesses[3], modes),
        "needs": Needs(*table["needs"]),
        "posts": Posts(posts[0], posts[1], tag),
    }


def descriptions(ops: object, stages: object, costs: ArrayLike | None) -> Fields:
    fields: Fields = {
        name: _converted(name, given, list[str])
        for name, given in (("ops", ops), ("stages", stages))
        if given is not None
    }
    if costs is not None:
        fields["costs"] = np.array(_converted("costs", costs, list[Duration]), np.float64)
    return fields


def _rereadable(index: int, task: object) -> object:
    """A spent iterator would declare no access, and so hide a race from the second plan built."""
    fields = msgspec.structs.asdict(task) if isinstance(task, Task) else task
    if not isinstance(fields, Mapping):
        return task
    for field, value in fields.items():
        if isinstance(value, Iterator):
            raise InputError(
                f"tasks[{index}].{field} must be a list, since an iterator can be read only once"
            )
    return task


def _columns(name: str, given: Sequence[ArrayLike] | None) -> list[Ints]:
    fields = _COLUMNS[name]
    if given is None:
        return [np.zeros(0, np.int64) for _ in fields]
    # A 2-D array could be rows or columns, and a wrong guess would check another plan.
    if not isinstance(given, tuple) or len(given) != len(fields):
        raise InputError(f"{name} must be a tuple of the columns ({', '.join(fields)})")
    columns = [_integers(f"{name}: {f}", c) for f, c in zip(fields, given, strict=True)]
    lengths = {len(c) for c, raw in zip(columns, given, strict=True) if np.ndim(raw)}
    if len(lengths) > 1:
        raise InputError(f"{name}: the columns differ in length: {sorted(lengths)}")
    return [np.resize(column, max(lengths, default=1)) for column in columns]


def _integers(place: str, given: ArrayLike) -> Ints:
    try:
        array = np.atleast_1d(given)
    except ValueError:
        array = np.zeros((1, 1))
    if array.ndim != 1 or (array.size and (array.dtype.kind not in "iu" or array.max() > LIMIT)):
        raise InputError(f"{place} must be a flat array of integers below 2^63")
    return array.astype(np.int64)


def _numbered(numbers: Ints) -> tuple[Names, Ints]:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return Names(len(distinct), partial(_numeral, distinct)), codes  # a lambda would not pickle


def _numeral(numbers: Ints, code: int) -> str:
    return str(numbers[code])


def _converted(place: str, value: object, to: type[_T]) -> _T:
    try:
        return msgspec.convert(_builtin(value), to)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `")
        raise InputError(f"{place}{path.removeprefix('$').rstrip('`')}: {cause}") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _builtin(value: Any) -> Any:
    if isinstance(value, str):  # also a member of an enum of strings, whose `str()` is its name
        return _text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is no finite number")
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Task):
        given = zip(Task.__struct_fields__, msgspec.structs.astuple(value), strict=True)
        return {field: _builtin(item) for field, item in given if item is not None}
    if isinstance(value, np.ndarray | np.generic):
        return _builtin(value.tolist())
    if isinstance(value, Mapping):
        keyed = {_key(key): _builtin(item) for key, item in value.items()}
        if len(keyed) < len(value):
            raise InputError(f"two of the keys {list(value)[:8]} are the same name")
        return keyed
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [_builtin(item) for item in value]
    return value


def _key(key: object) -> object:
    plain = _builtin(key) if isinstance(key, str | int | np.integer) else key
    return str(plain) if type(plain) is int else plain


def _text(value: str) -> str:
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise InputError(f"{value!r} is not valid Unicode") from None
