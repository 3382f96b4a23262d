"""Demands that every task of one set precede every task of another.

Sets keep 24 writers and 2,048 readers from becoming 49,152 pairs: where one event separates two
sets, no pair is ever formed.
"""

from typing import NamedTuple

import numpy as np

from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.precedence import check_time, unordered
from schedproof.specs.plan.columns import Ints, Mask, Ragged, offsets

#: Pairs above which a set is cut down to one task per queue. Faults are then undercounted.
THIN_ABOVE = 2 * 10**6
_PAIRS_AT_ONCE = 3 * 10**6
_STEPS_A_PAIR = 8
_GATES_TRIED = 4


class Orderings(NamedTuple):
    """Row `i` demands that set `first[i]` precede set `then[i]`. No task must precede itself."""

    sets: Ragged
    first: Ints
    then: Ints
    buffer: Ints


class Broken(NamedTuple):
    """Pairs of tasks that break an ordering, and the buffer that they share."""

    first: Ints
    then: Ints
    buffer: Ints


def broken(orderings: Orderings, run: Execution, deadline: float) -> Broken:
    """Empty just when every ordering holds. Otherwise it may not list every pair."""
    rows = np.flatnonzero(~_gated(orderings, run))
    sources = targets = orderings.sets
    if sources.sizes()[orderings.first[rows]] @ targets.sizes()[orderings.then[rows]] > THIN_ABOVE:
        sources, targets = _ends(orderings.sets, run)
        rows = _hardest(rows, sources, orderings.first, orderings.then, run.queue, -run.place)
        rows = _hardest(rows, targets, orderings.then, orderings.first, run.queue, run.place)
    first, then = orderings.first[rows], orderings.then[rows]
    width = targets.sizes()[then]
    starts = offsets(sources.sizes()[first] * width)
    for start in range(0, starts[-1], _PAIRS_AT_ONCE):
        check_time(start * _STEPS_A_PAIR, deadline)
        pair = np.arange(start, min(start + _PAIRS_AT_ONCE, starts[-1]))
        row = np.searchsorted(starts, pair, side="right") - 1
        i, j = np.divmod(pair - starts[row], width[row])
        a = sources.values[sources.starts[first[row]] + i]
        b = targets.values[targets.starts[then[row]] + j]
        found = unordered(run, a, b, deadline)
        if len(found):
            found = found[np.unique(a[found] * len(run.plan) + b[found], return_index=True)[1]]
            return Broken(a[found], b[found], orderings.buffer[rows[row[found]]])
    return Broken(rows[:0], rows[:0], rows[:0])


def _gated(orderings: Orderings, run: Execution) -> Mask:
    """Rows where all of `first` signal an event whose every signal all of `then` wait for."""
    events = run.events
    signalled = _common_events(orderings.sets, run.signals, events)
    awaited = _common_events(orderings.sets, run.full_waits, events)
    keys = np.append(awaited.owners() * events + awaited.values, np.iinfo(np.int64).max)
    gated = np.zeros(len(orderings.first), np.bool_)
    gates = signalled.sizes()[orderings.first]
    for gate in range(_GATES_TRIED):
        rows = np.flatnonzero(~gated & (gates > gate))
        event = signalled.values[signalled.starts[orderings.first[rows]] + gate]
        wanted = orderings.then[rows] * events + event
        gated[rows] = keys[np.searchsorted(keys, wanted)] == wanted
    return gated


def _common_events(sets: Ragged, of_task: Ragged, events: int) -> Ragged:
    """For each set, in rising order, events that are among the first few of all its tasks."""
    owners, sizes = sets.owners(), of_task.sizes()[sets.values]
    found: list[Ints] = []
    for index in range(_GATES_TRIED):
        members = np.flatnonzero(sizes > index)
        where = of_task.starts[sets.values[members]] + index
        # A task that lists an event twice is still only one member.
        fresh = np.ones(len(members), np.bool_)
        for back in range(1, index + 1):
            fresh &= of_task.values[where] != of_task.values[where - back]
        found.append((owners[members] * events + of_task.values[where])[fresh])
    keys, times = np.unique(np.concatenate(found), return_counts=True)
    owner, event = np.divmod(keys, max(events, 1))
    common = times == sets.sizes()[owner]
    return Ragged(offsets(np.bincount(owner[common], minlength=len(sets.sizes()))), event[common])


def _ends(sets: Ragged, run: Execution) -> tuple[Ragged, Ragged]:
    """Of each set, the last task in each queue, and the first. Queue order covers the rest."""
    slot = run.plan.slots.starts[run.queue] + run.place
    owner, slots = np.divmod(np.sort(sets.owners() * len(slot) + slot[sets.values]), len(slot))
    task = run.plan.slots.values[slots]
    border = (np.diff(owner) != 0) | (np.diff(run.queue[task]) != 0)
    last, first = (
        Ragged.grouped(owner[keep], task[keep], len(sets.sizes()))
        for keep in (np.r_[border, True], np.r_[True, border])
    )
    return last, first


def _hardest(rows: Ints, sets: Ragged, side: Ints, other: Ints, queue: Ints, ease: Ints) -> Ints:
    """Of rows that differ only in one task of one queue, the least easy implies the rest."""
    lone = sets.sizes()[side[rows]] == 1
    rivals = rows[lone]
    task = sets.values[sets.starts[side[rivals]]]
    key = other[rivals] * (queue.max() + 1) + queue[task]
    order = np.lexsort((ease[task], key))
    return np.concatenate([rows[~lone], rivals[order[np.diff(key[order], prepend=-1) != 0]]])
