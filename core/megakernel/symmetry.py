"""Times all ranks at the price of one, where they provably run in step.

Suppose that each slot has the same costs on every rank, waits for the same count on a like event,
and signals a like event on a different rank from each. By induction over time, each slot then
finishes at once on all ranks, and each rank gets exactly one of its signals. That is the run of one
rank which signals itself.
"""

from collections.abc import Sequence

import numpy as np

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Names, Ragged, Signals, Waits
from schedproof.specs.plan.timing import Times


def one_rank(plan: Plan, ranks: int, costs: Sequence[Times]) -> Plan | None:
    """Rank 0's tasks, signalling each other, if the ranks run in step under each of `costs`.

    `plan` is a planned megakernel, lowered: tasks and queues go rank by rank, and each task has one
    slot, one signal, and at most one wait, on an event of its own rank.
    """
    size, queues = len(plan) // ranks, len(plan.queue_names) // ranks
    lengths = np.diff(plan.slots.starts).reshape(ranks, queues)
    # What a window runs next can turn on which of two signals at one time comes first.
    if any(plan.depths) or (lengths != lengths[0]).any():
        return None
    tasks, waits = plan.slots.values.reshape(ranks, size), plan.waits
    position = np.empty(len(plan), np.int64)
    position[tasks] = np.arange(size)
    # Like events are those whose first waiters have the same slot. `size` stands for no waiter.
    kind, owner = np.full(len(plan.events), size), np.zeros(len(plan.events), np.int64)
    np.minimum.at(kind, waits.event, position[waits.task])
    owner[waits.event] = waits.task // size
    awaited, threshold = np.zeros((2, len(plan)), np.int64)
    awaited[waits.task], threshold[waits.task] = kind[waits.event], waits.threshold
    signalled = kind[plan.signals.event]
    for column in (awaited, threshold, signalled, *costs):
        if (column[tasks] != column[tasks[0]]).any():
            return None
    heard = tasks[:, signalled[tasks[0]] < size]
    if (np.sort(owner[plan.signals.event[heard]], axis=0) != np.arange(ranks)[:, None]).any():
        return None
    waiters = np.flatnonzero(threshold[:size])
    return Plan(
        ids=Names(size, plan.ids.__getitem__),
        queue_names=plan.queue_names[:queues],
        slots=Ragged(plan.slots.starts[: queues + 1], tasks[0]),
        events=Names(size + 1),
        waits=Waits(waiters, awaited[waiters], threshold[waiters]),
        signals=Signals(np.arange(size), signalled[:size]),
    )
