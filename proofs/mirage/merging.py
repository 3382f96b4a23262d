"""A smaller plan with the same verdicts, for one in which each task has a queue to itself.

If every wait there is for all of an event's triggers, two tasks that wait for the same events and
trigger the same ones stand in the same order to every other task, and in none to each other. So if
no two of them conflict, one task that touches all that they do can take their place.

A task may also join the queue of one that it waits for, directly or not, since that adds no order.
The engine is far quicker with a few long queues than with thousands of short ones.
"""

from collections import defaultdict

import numpy as np

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Accesses, Ints, Mode, Names, Needs, Ragged, Signals, Waits

#: Tasks above which their sets of predecessors, a bit for each pair, would take too much memory.
_MOST_THREADED = 30_000


def merged(plan: Plan, likeness: Ints) -> Plan:
    """Tasks of equal `likeness` have the same events. Gives `plan` itself if it cannot merge."""
    _, leaders, group = np.unique(likeness, return_index=True, return_inverse=True)
    supply = np.bincount(plan.signals.event, minlength=len(plan.events))
    excess = plan.waits.threshold - supply[plan.waits.event]
    accesses = _joined(plan.accesses, group)
    if accesses is None or (excess < 0).any() or len(plan.slots.values) != len(plan):
        return plan
    waits, signals = np.isin(plan.waits.task, leaders), np.isin(plan.signals.task, leaders)
    awaited, given = plan.waits.event[waits], plan.signals.event[signals]
    counts = np.bincount(given, minlength=len(supply))[awaited] + excess[waits]
    own_waits = Waits(group[plan.waits.task[waits]], awaited, counts)
    own_signals = Signals(group[plan.signals.task[signals]], given)
    slots = _threaded(np.argsort(leaders), own_waits, own_signals)
    return Plan(
        ids=Names(len(leaders)),
        queue_names=Names(len(slots.sizes())),
        slots=slots,
        events=plan.events,
        buffers=plan.buffers,
        waits=own_waits,
        signals=own_signals,
        accesses=accesses,
        needs=Needs(group[plan.needs.task], group[plan.needs.needed]),
    )


def _threaded(order: Ints, waits: Waits, signals: Signals) -> Ragged:
    """Queues in which each task follows one that its full waits put before it anyway."""
    if len(order) > _MOST_THREADED:
        return Ragged.singletons(order)
    awaited = Ragged.grouped(waits.task, waits.event, len(order))
    given = Ragged.grouped(signals.task, signals.event, len(order))
    # Sets of tasks, as bits: those known to precede each event, and the last one of each queue.
    before: dict[int, int] = defaultdict(int)
    lasts = 0
    queues: dict[int, list[int]] = {}  # by their last task
    for task in order.tolist():
        earlier = 0
        for event in awaited.row(task).tolist():
            earlier |= before[event]
        for event in given.row(task).tolist():
            before[event] |= earlier | 1 << task
        queue = []
        if followed := earlier & lasts:
            last = followed.bit_length() - 1
            lasts ^= 1 << last
            queue = queues.pop(last)
        queue.append(task)
        queues[task] = queue
        lasts |= 1 << task
    return Ragged.of(list(queues.values()))


def _joined(accesses: Accesses, group: Ints) -> Accesses | None:
    """Each group's ranges, joined where they touch, or None if some of its tasks may conflict."""
    if not len(accesses.task):
        return accesses
    order = np.lexsort((accesses.start, accesses.buffer, group[accesses.task]))
    task, buffer, start, stop, mode = (column[order] for column in accesses)
    owner = group[task]
    together = (np.diff(owner) == 0) & (np.diff(buffer) == 0)
    same_mode = np.diff(mode) == 0
    # In this order, some ranges of a group and a buffer overlap only if two neighbours do.
    cell = np.cumsum(np.r_[True, ~together])[1:]
    overlapping = cell[together & (start[1:] < stop[:-1]) & (np.bincount(group)[owner[1:]] > 1)]
    if np.isin(overlapping, cell[together & (~same_mode | (mode[1:] == Mode.WRITE))]).any():
        return None
    first = np.flatnonzero(np.r_[True, ~(together & same_mode & (start[1:] <= stop[:-1]))])
    stops = np.maximum.reduceat(stop, first)
    return Accesses(owner[first], buffer[first], start[first], stops, mode[first])
