"""Turns waits on a semaphore into full waits, which vector clocks decide.

If one queue gives all of an event's signals, they come in that queue's order. The event then
reaches k exactly when the task with the k-th signal finishes.
"""

import numpy as np

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Signals, Waits, offsets


def without_semaphores(plan: Plan, queue: Ints, slot: Ints) -> tuple[Waits, Signals, int]:
    """Waits and signals that allow just the plan's runs, and their number of events."""
    real = plan.waits.threshold > 0
    task, event, threshold = (column[real] for column in plan.waits)
    signals, events = plan.signals, len(plan.events)
    starts = offsets(np.bincount(signals.event, minlength=events))
    rows = np.flatnonzero(threshold < np.diff(starts)[event])
    if not len(rows):
        return Waits(task, event, threshold), signals, events
    givers = signals.task[np.lexsort((slot[signals.task], signals.event))]
    rows = rows[queue[givers[starts[event[rows]]]] == queue[givers[starts[event[rows] + 1] - 1]]]
    awaited, code = np.unique(
        givers[starts[event[rows]] + threshold[rows] - 1], return_inverse=True
    )
    event[rows], threshold[rows] = events + code, 1
    places = np.searchsorted(signals.task, awaited)
    signals = Signals(
        np.insert(signals.task, places, awaited),
        np.insert(signals.event, places, events + np.arange(len(awaited))),
    )
    return Waits(task, event, threshold), signals, events + len(awaited)
