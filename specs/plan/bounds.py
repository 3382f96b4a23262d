"""A time that no order of a plan's queues can beat. It looks at tasks and events, not at queues."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from schedproof.specs.plan.columns import Ints
from schedproof.specs.plan.plan import Plan
from schedproof.specs.plan.timing import Times

#: Chains of more tasks than this count only in part, which leaves the bound true.
_LONGEST_CHAIN = 16


class Resource(NamedTuple):
    """Workers, or a link, that these tasks must use whatever the order."""

    tasks: Ints
    #: The least time that it needs for all of them together.
    busy: float


def lower_bound(plan: Plan, least: Times, resources: Iterable[Resource]) -> float:
    """The bound, where no task takes less than its entry of `least`.

    A task cannot start before its head, the longest chain of tasks that it waits for, and the run
    goes on after it for its tail, the longest chain that waits for it. So a resource works only
    after the least head of its tasks, and is done the least tail before the end.
    """
    signals, events = plan.signals, len(plan.events)
    # A wait for only some of an event's signals need not follow any particular one.
    for_all = plan.waits.threshold >= np.bincount(signals.event, minlength=events)[plan.waits.event]
    waits = plan.waits.task[for_all], plan.waits.event[for_all]
    head = _chains(least, events, (signals.task, signals.event), waits)
    tail = _chains(least, events, waits, (signals.task, signals.event))
    spans = [head[r.tasks].min() + r.busy + tail[r.tasks].min() for r in resources if len(r.tasks)]
    return float(max([(head + least + tail).max(), *spans]))


def _chains(least: Times, events: int, into: tuple[Ints, Ints], out: tuple[Ints, Ints]) -> Times:
    """By task, the longest chain that leads to it along (task, event) pairs, itself left out."""
    chain = np.zeros(len(least))
    for _ in range(_LONGEST_CHAIN):
        at_event, longer = np.zeros(events), np.zeros(len(least))
        np.maximum.at(at_event, into[1], (chain + least)[into[0]])
        np.maximum.at(longer, out[0], at_event[out[1]])
        if np.array_equal(longer, chain):
            break
        chain = longer
    return chain
