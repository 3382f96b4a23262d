"""A smaller plan with the same verdicts, for one in which each task has a queue to itself.

If every wait there is for all of an event's triggers, two tasks that wait for the same events and
trigger the same ones stand in the same order to every other task, and in none to each other. So if
no two of them conflict, one task that touches all that they do can take their place.
"""

import numpy as np

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Accesses, Ints, Mode, Names, Needs, Ragged, Signals, Waits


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
    return Plan(
        ids=Names(len(leaders)),
        queue_names=Names(len(leaders)),
        slots=Ragged.singletons(np.arange(len(leaders))),
        events=plan.events,
        buffers=plan.buffers,
        waits=Waits(group[plan.waits.task[waits]], awaited, counts),
        signals=Signals(group[plan.signals.task[signals]], given),
        accesses=accesses,
        needs=Needs(group[plan.needs.task], group[plan.needs.needed]),
    )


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
