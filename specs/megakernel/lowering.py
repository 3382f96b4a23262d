"""Turns the runtime configs of all ranks into one `Plan`.

Task t of rank r is task r * n + t of the plan, where a rank has n. Each worker's share of a queue
is a queue, and each rank has its own events and buffers. The tasks are those that the kernel
declares; the queues, events and thresholds are those that the configs hold.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import WORDS, RuntimeConfigC
from schedproof.specs.megakernel.kernel import KernelLayout
from schedproof.specs.megakernel.moe import with_reused_buffers
from schedproof.specs.megakernel.reading import RankWiring, Reading, read
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Accesses, Ints, Mode, Names, Ragged, Signals, Waits


@dataclass(frozen=True, kw_only=True)
class LoweredConfigs:
    plan: Plan
    reading: Reading
    ranks: int
    reuse_buffers: bool

    def serial(self) -> Ints:
        return self.reading.layout.serial(self.ranks)


def lower(
    configs: Iterable[RuntimeConfigC],
    *,
    like: LoweredConfigs | None = None,
    reuse_buffers: bool = False,
    complete: bool = False,
) -> LoweredConfigs:
    """Columns that equal those of `like` are shared with it, which spares comparing them. The
    result keeps no config alive. With `complete`, one rank of several is an error."""
    if not isinstance(reuse_buffers, bool):
        raise InputError(f"reuse_buffers must be True or False, not {reuse_buffers!r}")
    reading = read(configs, complete=complete)
    if reuse_buffers:
        reading = replace(reading, layout=with_reused_buffers(reading.layout))
    ranks, wirings = len(reading.wirings), reading.wirings
    layout = reading.layout
    if like is not None and (like.reading.layout, like.ranks) == (layout, ranks):
        tasks = {
            name: getattr(like.plan, name) for name in ("ids", "stages", "buffers", "accesses")
        }
        odd, other = reading.odd, like.reading.odd
        same = odd.keys() == other.keys() and all(np.array_equal(odd[r], other[r]) for r in odd)
        ops = like.plan.ops if same else _ops(reading, ranks)
    else:
        tasks, ops = _tasks(layout, ranks), _ops(reading, ranks)
    plan = Plan(**tasks, ops=ops, **_queues(wirings, layout), **_events(wirings, layout))
    return LoweredConfigs(plan=plan, reading=reading, ranks=ranks, reuse_buffers=reuse_buffers)


def _tasks(layout: KernelLayout, ranks: int) -> dict[str, Any]:
    _check_groups_are_apart(layout)
    size = layout.task_count
    touched = [stage.touches(0) for stage in layout.stages]
    names = list(dict.fromkeys(touch.buffer for touches in touched for touch in touches))
    per_rank = sum(s.count * len(t) for s, t in zip(layout.stages, touched, strict=True))
    table, first = np.empty((len(Accesses._fields), ranks * per_rank), np.int64), 0
    for rank in range(ranks):
        for stage, rows in layout.spans():
            touches = stage.touches(rank)
            last = first + stage.count * len(touches)
            task = rank * size + np.arange(rows.start, rows.stop)
            for k, touch in enumerate(touches):
                buffer = touch.rank * len(names) + names.index(touch.buffer)
                values = (task, buffer, touch.start, touch.stop, touch.mode)
                for column, value in zip(table, values, strict=True):
                    column[first + k : last : len(touches)] = value
            first = last
    return {
        "ids": Names(ranks * size, lambda task: layout.task_name(*divmod(task, size))),
        "stages": Names(ranks * size, lambda task: layout.locate(task % size)[0].name),
        "buffers": [f"rank{rank}/{name}" for rank in range(layout.ranks) for name in names],
        "accesses": Accesses(*table),
    }


def _check_groups_are_apart(layout: KernelLayout) -> None:
    """A group fills its range by accumulations, which would hide a race with a second group."""
    filled = sorted(
        (touch.buffer, start, stop, stage.name)
        for stage in layout.stages
        if stage.one_per_core
        for touch in stage.touches(0)
        if touch.mode is Mode.ACCUMULATE
        for start, stop in zip(
            *(np.broadcast_to(b, stage.count)[:: stage.group].tolist() for b in touch[3:]),
            strict=True,
        )
    )
    for (buffer, _, stop, first), (other, start, _, second) in pairwise(filled):
        if buffer == other and start < stop:
            raise InputError(f"matmul groups of {first} and {second} fill one range of {buffer}")


def _ops(reading: Reading, ranks: int) -> Names:
    @cache
    def text(odd_rank: int, task: int) -> str:
        row = reading.odd.get(odd_rank, reading.declared)[task].tolist()
        fields = [(*word.rpartition("."), n) for word, n in zip(WORDS, row, strict=True) if n]
        parts = [
            (tensor, " ".join(f"{name}={value}" for _, _, name, value in values))
            for tensor, values in groupby(fields, lambda field: field[0])
        ]
        scalars = [values for tensor, values in parts if not tensor]
        tensors = [f"{tensor}({values})" for tensor, values in parts if tensor]
        return " ".join(scalars + tensors) or "task_type=0"

    def op(index: int) -> str:
        rank, task = divmod(index, len(reading.declared))
        return text(rank if rank in reading.odd else -1, task)

    return Names(ranks * len(reading.declared), op)


def _queues(wirings: Sequence[RankWiring], layout: KernelLayout) -> dict[str, Any]:
    size = layout.task_count
    queues: dict[str, Ints] = {}
    depths: list[int] = []
    blocking: list[str] = []
    strays: list[str] = []
    for rank, wiring in enumerate(wirings):
        both = np.concatenate([worker.tasks for worker in wiring.workers])
        unknown = np.unique(both[(both < 0) | (both >= size)])
        stray = len(wirings) * size + len(strays) + np.searchsorted(unknown, both)
        tasks = np.where((both >= 0) & (both < size), rank * size + both, stray)
        first = 0
        for worker in wiring.workers:
            name = f"rank{rank}/{worker.name}"
            queues[name] = tasks[first : first + len(worker.tasks)]
            depths.append(worker.depth)
            if worker.blocks_on_head:
                blocking.append(name)
            first += len(worker.tasks)
        strays += [f"rank{rank}/task{id}" for id in unknown.tolist()]
    slots = Ragged.of(list(queues.values()))
    return {
        "queue_names": list(queues),
        "slots": slots,
        "depths": depths,
        "blocking": blocking,
        "strays": strays,
    }


def _events(wirings: Sequence[RankWiring], layout: KernelLayout) -> dict[str, Any]:
    """Events past the table, which the reading reports, count as one that nobody waits on."""
    size, capacity = layout.task_count, len(wirings[0].thresholds) + 1
    waiters, awaited, counts, signalled = [], [], [], []
    for rank, wiring in enumerate(wirings):
        count = np.append(wiring.thresholds, 0)[np.minimum(wiring.waits, capacity - 1)]
        task = np.flatnonzero(count > 0)
        waiters.append(rank * size + task)
        awaited.append(rank * capacity + wiring.waits[task])
        counts.append(count[task])
        owners = [np.broadcast_to(s.signalled_rank(rank), s.count) for s in layout.stages]
        triggers = np.minimum(wiring.triggers, capacity - 1)
        signalled.append(np.concatenate(owners) * capacity + triggers)
    waits, signals = np.concatenate(awaited), np.concatenate(signalled)
    used = np.zeros(layout.ranks * capacity, np.bool_)
    used[waits] = used[signals] = True
    events, code = np.flatnonzero(used), np.cumsum(used) - 1
    return {
        "events": Names(
            len(events), lambda e: "rank{}/event{}".format(*divmod(events[e], capacity))
        ),
        "waits": Waits(np.concatenate(waiters), code[waits], np.concatenate(counts)),
        "signals": Signals(np.arange(len(signals)), code[signals]),
    }
