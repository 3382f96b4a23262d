"""Turns the ranks of an undeclared kernel into a `Plan` of queues and events, with no accesses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from schedproof.specs.megakernel.config import WORDS
from schedproof.specs.megakernel.undeclared.reading import RankEvents
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Names, Ragged, Signals, Waits, offsets


def lower_ranks(ranks: Sequence[RankEvents], *, most_lanes: bool = False) -> Plan:
    """Where the number of vector lanes is open, the plan has the fewest, or the most."""
    sizes = [len(rank.bodies.tasks) for rank in ranks]
    starts, owners = offsets(sizes), np.repeat(np.arange(len(ranks)), sizes)
    rows = np.concatenate([rank.bodies.tasks for rank in ranks])

    def op(task: int) -> str:
        values = ranks[owners[task]].computes[rows[task]].tolist()
        return " ".join(f"{word}={n}" for word, n in zip(WORDS, values, strict=True) if n)

    return Plan(
        ids=Names(len(rows), lambda task: ranks[owners[task]].task_name(rows[task])),
        stages=Names(len(rows), lambda task: ranks[owners[task]].body(rows[task]).name),
        ops=Names(len(rows), op),
        **_queues(ranks, starts, most_lanes),
        **_events(ranks, starts),
    )


def _queues(ranks: Sequence[RankEvents], starts: Ints, most_lanes: bool) -> dict[str, Any]:
    queues: dict[str, list[int]] = {}
    depths, blocking = [], []
    strays: dict[str, int] = {}

    def stray(rank: RankEvents, row: int) -> int:
        return strays.setdefault(f"rank{rank.number}/task{row}", int(starts[-1]) + len(strays))

    for rank, start in zip(ranks, starts.tolist(), strict=False):
        task_of = {row: task for task, row in enumerate(rank.bodies.tasks.tolist(), start)}
        for worker in rank.workers[-1 if most_lanes else 0]:
            name = f"rank{rank.number}/{worker.name}"
            queues[name] = [
                task_of[row] if row in task_of else stray(rank, row)
                for row in worker.tasks.tolist()
            ]
            depths.append(worker.depth)
            if worker.blocks_on_head:
                blocking.append(name)
    return {
        "queue_names": list(queues),
        "slots": Ragged.of(list(queues.values())),
        "depths": depths,
        "blocking": blocking,
        "strays": list(strays),
    }


def _events(ranks: Sequence[RankEvents], starts: Ints) -> dict[str, Any]:
    """Events past the table, which the reading doubts, count as one that nobody waits on."""
    capacity = max(len(rank.thresholds) for rank in ranks) + 1
    waiters, awaited, counts, signalled = [], [], [], []
    for rank, start in zip(ranks, starts.tolist(), strict=False):
        tasks, (rows, events) = rank.bodies.tasks, rank.all_waits()
        count = np.append(rank.thresholds, 0)[np.minimum(events, len(rank.thresholds))]
        waiters.append(start + np.searchsorted(tasks, rows[count > 0]))
        awaited.append(rank.number * capacity + events[count > 0])
        counts.append(count[count > 0])
        triggers = np.minimum(rank.triggers[tasks], capacity - 1)
        signalled.append(rank.bodies.signalled[tasks] * capacity + triggers)
    waits, signals = np.concatenate(awaited), np.concatenate(signalled)
    used = np.union1d(waits, signals)
    return {
        "events": Names(len(used), lambda e: "rank{}/event{}".format(*divmod(used[e], capacity))),
        "waits": Waits(
            np.concatenate(waiters), np.searchsorted(used, waits), np.concatenate(counts)
        ),
        "signals": Signals(np.arange(len(signals)), np.searchsorted(used, signals)),
    }
