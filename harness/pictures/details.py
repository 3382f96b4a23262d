"""What a picture says about each task."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from schedproof.pictures.layout import Chart
from schedproof.pictures.races import racing_accesses
from schedproof.specs.plan.columns import Ints, Mode, offsets
from schedproof.specs.plan.task import LIMIT
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import clipped, listed

_NOT_A_KIND = re.compile(r"[(\[].*|[\d_.:\s]*\d[\d_.:\s]*", re.S)
_LONGEST = 400
#: How many entries of a list are named, and how many if they all race.
_MOST_LISTED, _MOST_RACING = 6, 100

#: A field's text for each task that has it.
_Field = Iterator[tuple[int, str | None]]


def details(chart: Chart, findings: Sequence[Finding] = ()) -> list[dict[str, str]]:
    """The fields that each task states, as text. What races stands first among its accesses."""
    plan, spelt = chart.plan, chart.spelling
    events, ids, channels = spelt.all(plan.events), spelt.all(plan.ids), list(plan.channels)
    racing = racing_accesses(chart, findings)
    wheres = list(plan.wheres or ())
    fields: dict[str, _Field] = {
        "stage": _texts([stage and spelt.stage(stage) for stage in plan.stages or ()]),
        "op": _texts(plan.ops or ()),
        "waits": _lists(plan.waits, lambda event, count: f"{events[event]} ≥ {count}"),
        "signals": _lists(plan.signals, events.__getitem__),
        **{mode.field: _accesses(chart, mode, racing) for mode in Mode},
        "needs": _lists(plan.needs, ids.__getitem__),
        "posts": _lists(plan.posts, lambda at, tag: f"{plan.tags[tag]} on {channels[at]}"),
        "where": _texts(wheres),
        "source": _texts([chart.source_lines.get(place or "") for place in wheres]),
    }
    stated: list[dict[str, str]] = [{} for _ in range(len(plan))]
    for field, texts in fields.items():
        for task, text in texts:
            if text:
                stated[task][field] = text
    return stated


def kinds(chart: Chart) -> list[str]:
    """What gives each task its colour: its stage, else its op or id without arguments or digits."""
    plan, nothing = chart.plan, [None] * len(chart.plan)
    return [
        chart.spelling.stage(stage)
        if stage
        else _NOT_A_KIND.sub(" ", clipped(op or id)).strip() or "task"
        for id, op, stage in zip(plan.ids, plan.ops or nothing, plan.stages or nothing, strict=True)
    ]


def _texts(column: Sequence[str | None]) -> _Field:
    return ((task, clipped(text, _LONGEST)) for task, text in enumerate(column) if text)


def _lists(table: Sequence[Ints], entry: Callable[..., str], most: int = _MOST_LISTED) -> _Field:
    """`table` is sorted by its first column, the task. `entry` words a row of the other columns."""
    tasks, firsts, sizes = np.unique(table[0], return_index=True, return_counts=True)
    shown = np.arange(len(table[0])) - firsts.repeat(sizes) < most
    worded = cache(lambda *row: clipped(entry(*row)))
    texts = list(map(worded, *(column[shown].tolist() for column in table[1:])))
    starts = offsets(np.minimum(sizes, most)).tolist()
    for task, size, start in zip(tasks.tolist(), sizes.tolist(), starts, strict=False):
        own = texts[start : start + min(size, most)]
        yield task, own[0] if size == 1 else listed(own, total=size, most=most)


def _accesses(chart: Chart, mode: Mode, racing: set[int]) -> _Field:
    plan = chart.plan

    def region(buffer: int, start: int, stop: int) -> str:
        name = plan.buffers[buffer]
        return name if (start, stop) == (0, LIMIT) else f"{name}[{start}:{stop}]"

    def table(rows: Ints | list[int]) -> list[Ints]:
        return [column[rows] for column in plan.accesses[:4]]

    rows = np.flatnonzero(plan.accesses.mode == mode)
    yield from _lists(table(rows), region)
    firsts: dict[int, list[int]] = defaultdict(list)
    for row in sorted(racing):
        if plan.accesses.mode[row] == mode:
            firsts[int(plan.accesses.task[row])].append(row)
    owners = plan.accesses.task[rows]
    for task, first in firsts.items():
        own = rows[slice(*np.searchsorted(owners, [task, task + 1]))].tolist()
        ordered = first + [row for row in own if row not in racing]
        most = max(_MOST_LISTED, min(len(first), _MOST_RACING))
        yield from _lists(table(ordered), region, most)
