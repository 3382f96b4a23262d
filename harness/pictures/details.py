"""What a picture says about each task."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from schedproof.pictures.layout import Chart
from schedproof.pictures.races import racing_accesses
from schedproof.specs.plan.columns import Accesses, Ints, Mode, offsets
from schedproof.specs.plan.task import LIMIT
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import clipped, listed

_NOT_A_KIND = re.compile(r"[(\[].*|[\d_.:\s]*\d[\d_.:\s]*", re.S)
_LONGEST = 400
#: How many entries of a list are named, and how many if they all race.
_MOST_LISTED, _MOST_RACING = 6, 100

#: A field's text for each task that has it.
_Field = Iterator[tuple[int, str]]


def details(chart: Chart, findings: Sequence[Finding] = ()) -> list[dict[str, str]]:
    """The fields that each task states, as text. What races stands first among its accesses."""
    plan, spelt = chart.plan, chart.dialect
    events, ids, buffers, tags, channels = (
        list(map(clipped, spelt.all(names)))
        for names in (plan.events, plan.ids, plan.buffers, plan.tags, plan.channels)
    )
    racing = racing_accesses(chart, findings)
    wheres = list(plan.wheres or ())
    fields: dict[str, _Field] = {
        "stage": _texts([stage and spelt.stage(stage) for stage in plan.stages or ()]),
        "op": _texts(plan.ops or ()),
        "waits": _lists(plan.waits, lambda event, count: f"{events[event]} ≥ {count}"),
        "signals": _lists(plan.signals, events.__getitem__),
        **{mode.field: _accesses(plan.accesses, mode, buffers, racing) for mode in Mode},
        "needs": _lists(plan.needs, ids.__getitem__),
        "posts": _lists(plan.posts, lambda at, tag: f"{tags[tag]} on {channels[at]}"),
        "where": _texts(wheres),
        "source": _texts([chart.source_lines.get(place or "") for place in wheres]),
    }
    stated: list[dict[str, str]] = [{} for _ in range(len(plan))]
    for field, texts in fields.items():
        for task, text in texts:
            stated[task][field] = text
    return stated


def kinds(chart: Chart) -> list[str]:
    """What gives each task its colour: its stage, else its op or id without arguments or digits."""
    plan, nothing = chart.plan, [None] * len(chart.plan)
    return [
        chart.dialect.stage(stage)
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
    texts = list(map(entry, *(column[shown].tolist() for column in table[1:])))
    spans = pairwise(offsets(np.minimum(sizes, most)).tolist())
    lists = [
        texts[start] if size == 1 else listed(texts[start:stop], total=size, most=most)
        for size, (start, stop) in zip(sizes.tolist(), spans, strict=True)
    ]
    return zip(tasks.tolist(), lists, strict=True)


def _accesses(accesses: Accesses, mode: Mode, buffers: list[str], racing: set[int]) -> _Field:
    """A task that races comes a second time, with the text that is to stand."""

    def region(buffer: int, start: int, stop: int) -> str:
        whole = start == 0 and stop == LIMIT
        return buffers[buffer] if whole else f"{buffers[buffer]}[{start}:{stop}]"

    rows = np.flatnonzero(accesses.mode == mode)
    table = [column[rows] for column in accesses[:4]]
    fields = [_lists(table, region)]
    races = np.isin(rows, list(racing))
    for task in np.unique(table[0][races]).tolist():
        own = np.arange(*np.searchsorted(table[0], [task, task + 1]))
        own = own[np.argsort(~races[own], kind="stable")]
        most = max(_MOST_LISTED, min(int(races[own].sum()), _MOST_RACING))
        fields.append(_lists([column[own] for column in table], region, most))
    return chain.from_iterable(fields)
