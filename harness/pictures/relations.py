"""What each task waits for, and what waits for it.

Events stay as nodes between the tasks. A barrier of n signallers and n waiters then takes 2n
entries, where links from task to task would take n squared.
"""

from typing import NamedTuple

import numpy as np

from schedproof.pictures.layout import Chart
from schedproof.specs.plan.columns import Ints, Ragged


class Relations(NamedTuple):
    """Tables by task have a row for each of the chart's names."""

    waits: Ragged
    #: How many signals each entry of `waits` takes.
    wait_counts: Ints
    signals: Ragged
    #: By event, and in the order in which they finish, so the first k release a wait for k.
    signallers: Ragged
    waiters: Ragged
    needs: Ragged
    needed_by: Ragged


def relations_of(chart: Chart) -> Relations:
    plan, tasks, events = chart.plan, len(chart.names), len(chart.plan.events)
    waiter, awaited, count = _binding_waits(chart)
    signaller, signalled = plan.signals
    # NaN, for a task that never runs, sorts last.
    by_finish = np.argsort(chart.timeline.finish[signaller], kind="stable")
    return Relations(
        waits=Ragged.grouped(waiter, awaited, tasks),
        wait_counts=count,
        signals=Ragged.grouped(signaller, signalled, tasks),
        signallers=Ragged.grouped(signalled[by_finish], signaller[by_finish], events),
        waiters=Ragged.grouped(awaited, waiter, events),
        needs=Ragged.grouped(plan.needs.task, plan.needs.needed, tasks),
        needed_by=Ragged.grouped(plan.needs.needed, plan.needs.task, tasks),
    )


def _binding_waits(chart: Chart) -> tuple[Ints, Ints, Ints]:
    """A task's highest count for each event, by task. A count of 0 waits for nothing."""
    task, event, count = chart.plan.waits
    order = np.lexsort((-count, event, task))
    task, event, count = task[order], event[order], count[order]
    first = (np.diff(task, prepend=-1) != 0) | (np.diff(event, prepend=-1) != 0)
    kept = first & (count > 0)
    return task[kept], event[kept], count[kept]
