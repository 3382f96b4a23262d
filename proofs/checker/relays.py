"""Finds order along events alone: one *relays* to another if a full waiter of it gives the other.

A window makes hundreds of queues out of one, and their tasks have few events between them. A search
among those reaches much further than one among tasks. What it does not find may still be ordered.
"""

from itertools import product

import numpy as np

from schedproof.proofs.checker.chains import entry
from schedproof.proofs.checker.execution import Execution
from schedproof.specs.numbers.jit import sized
from schedproof.specs.plan.columns import Ints, Mask, Ragged

#: The most relays that one search looks at, and how many of a task's waits and signals are used.
_REACH, _EVENTS_USED = 512, 3
#: Roughly how many one does look at, to judge whether compiling pays.
_USUAL_STEPS = 32


def relayed(run: Execution, first: Ints, then: Ints) -> Mask:
    """Rows in which `first` gives an event that relays, in any steps, to a full wait of `then`."""
    found = np.zeros(len(first), np.bool_)
    if not len(first):
        return found
    tasks, events = np.arange(len(run.plan)), run.events
    gives, awaits = (
        [entry(table, tasks, at) for at in range(min(_EVENTS_USED, table.sizes().max()))]
        for table in (run.signals, run.full_waits)
    )
    keys = [(e * events + f)[(e >= 0) & (f >= 0)] for e, f in product(awaits, gives)]
    if not keys:
        return found
    earlier, later = np.divmod(np.unique(np.concatenate(keys)), events)
    sources = Ragged.grouped(later, earlier, events)
    complete = np.zeros(events, np.int64)
    np.maximum.at(complete, run.signals.values, run.time[run.signals.owners()])
    for given, awaited in product(gives, awaits):
        rows = np.flatnonzero(~found & (given[first] >= 0) & (awaited[then] >= 0))
        pairs, pair = np.unique(
            given[first[rows]] * events + awaited[then[rows]], return_inverse=True
        )
        search = sized(_reached, len(pairs) * _USUAL_STEPS)
        found[rows] = search(sources, complete, *np.divmod(pairs, events))[pair]
    return found


def _reached(sources: Ragged, complete: Ints, origin: Ints, goal: Ints) -> Mask:
    """Searches back from each goal. An event that was complete before the origin is a dead end."""
    found = np.zeros(len(origin), np.bool_)
    visitor = np.full(len(complete), -1, np.int64)
    met = np.empty(_REACH + 1, np.int64)
    for row in range(len(origin)):
        met[0], visited, count, steps = goal[row], 0, 1, 0
        while visited < count and met[visited] != origin[row]:
            event = met[visited]
            visited += 1
            relays = sources.values[sources.starts[event] : sources.starts[event + 1]]
            for source in relays[: _REACH - steps]:
                steps += 1
                if visitor[source] != row and complete[source] >= complete[origin[row]]:
                    visitor[source], met[count] = row, source
                    count += 1
        found[row] = visited < count
    return found
