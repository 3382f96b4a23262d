"""Finds the pairs that a short chain of queue order and full waits puts in order.

Vector clocks cost a pass for every few hundred queues. This costs a few steps a pair, however many
queues there are. A pair that it does not find may still be ordered.
"""

import numpy as np

from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.jit import sized
from schedproof.specs.plan.columns import Ints, Mask, Ragged

#: Tasks visited for each pair, nearest first.
_REACH = 32


def chained(run: Execution, first: Ints, then: Ints) -> Mask:
    """The two tasks of a pair are in different queues."""
    givers = Ragged.grouped(run.signals.values, run.signals.owners(), run.events)
    tables = (run.queue, run.place, *run.plan.slots, *run.full_waits, *givers)
    return sized(_search, _REACH * len(first))(first, then, *tables)


def _search(
    first: Ints,
    then: Ints,
    queue: Ints,
    place: Ints,
    slot_starts: Ints,
    slot_task: Ints,
    wait_starts: Ints,
    wait_event: Ints,
    giver_starts: Ints,
    giver: Ints,
) -> Mask:
    found = np.zeros(len(first), np.bool_)
    for pair in range(len(first)):
        earlier = [then[pair]]  # it, and tasks that precede it
        for visit in range(_REACH):
            if visit == len(earlier):
                break
            task = earlier[visit]
            if queue[task] == queue[first[pair]] and place[task] >= place[first[pair]]:
                found[pair] = True
                break
            for event in wait_event[wait_starts[task] : wait_starts[task + 1]][:_REACH]:
                room = _REACH - len(earlier)
                if room <= 0:
                    break
                for other in giver[giver_starts[event] : giver_starts[event + 1]][:room]:
                    earlier.append(other)
            if place[task] > 0:
                earlier.append(slot_task[slot_starts[queue[task]] + place[task] - 1])
    return found
