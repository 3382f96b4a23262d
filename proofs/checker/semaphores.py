"""Turns partial waits on an event that only one queue signals into full waits."""

import numpy as np

from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Ragged, Signals, Waits


def without_semaphores(plan: Plan, queue: Ints, slot: Ints) -> tuple[Waits, Signals, int]:
    """Waits and signals that allow just the plan's runs, and their number of events."""
    real = plan.waits.threshold > 0
    task, event, threshold = (column[real] for column in plan.waits)
    signals, events = plan.signals, len(plan.events)
    partial = np.flatnonzero(threshold < np.bincount(signals.event, minlength=events)[event])
    if not len(partial):
        return Waits(task, event, threshold), signals, events

    starts, slots = Ragged.sorted(signals.event, slot[signals.task], events)
    givers = plan.slots.values[slots]  # by event, then by queue, then in their queue's order
    first, last = givers[starts[event[partial]]], givers[starts[event[partial] + 1] - 1]
    rows = partial[queue[first] == queue[last]]
    decisive = givers[starts[event[rows]] + threshold[rows] - 1]
    # Each decisive giver signals one new event.
    awaited, code = np.unique(decisive, return_inverse=True)
    event[rows], threshold[rows] = events + code, 1
    places = np.searchsorted(signals.task, awaited)
    signals = Signals(
        np.insert(signals.task, places, awaited),
        np.insert(signals.event, places, events + np.arange(len(awaited))),
    )
    return Waits(task, event, threshold), signals, events + len(awaited)
