"""Decides whether every task of one set precedes every task of another.

Sets keep 24 writers and 2,048 readers from becoming 49,152 pairs: where a gate separates two
sets, no pair is ever formed.
"""

from typing import NamedTuple

import numpy as np

from schedproof.proofs.checker.chains import gated
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.precedence import check_time, unordered
from schedproof.specs.plan.columns import Ints, Ragged, offsets

#: Pairs above which a set is cut down to one task per queue. Faults are then undercounted.
THIN_ABOVE = 2 * 10**6
#: Pairs in one ordering above which a gate is sought before they are formed.
GATES_ABOVE = 32
#: Pairs for each task of the thinned sets above which a few likely pairs are tried first.
PROBE_ABOVE = 2
_PAIRS_AT_ONCE = 3 * 10**6
_STEPS_A_PAIR = 8


class Orderings(NamedTuple):
    """Row `i` demands that set `first[i]` precede set `then[i]`. No task must precede itself.

    No set is empty.
    """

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
    sets, first, then, buffer = orderings
    pairs = sets.sizes()[first] * sets.sizes()[then]
    large, settled = np.flatnonzero(pairs > GATES_ABOVE), np.zeros(len(first), np.bool_)
    if len(large):
        settled[large] = gated(run, sets, first[large], then[large])
    rows = np.flatnonzero(~settled)
    sources, targets = sets.take(first[rows]), sets.take(then[rows])
    attempts = [(sources, targets)]
    if pairs[rows].sum() > THIN_ABOVE:
        attempts = _thinned(sources, targets, run)
    for attempt in attempts:
        a, b, row = _unordered_pairs(*attempt, run, deadline)
        if len(row):
            return _each_pair_once(Broken(a, b, buffer[rows[row]]))
    return Broken(rows[:0], rows[:0], rows[:0])


def _thinned(sources: Ragged, targets: Ragged, run: Execution) -> list[tuple[Ragged, Ragged]]:
    """Parts of the sets, to be tried in turn. The last one stands for all their pairs."""
    lasts, firsts = _ends(sources, run, last=True), _ends(targets, run, last=False)
    pairs, tasks = lasts.sizes() @ firsts.sizes(), len(lasts.values) + len(firsts.values)
    if pairs <= PROBE_ABOVE * tasks:
        return [(lasts, firsts)]
    # A fault is likeliest between tasks that are close in time.
    latest = Ragged.singletons(sources.values[sources.starts[1:] - 1])
    earliest = Ragged.singletons(targets.values[targets.starts[:-1]])
    return [(lasts, earliest), (latest, firsts), (lasts, firsts)]


def _unordered_pairs(
    sources: Ragged, targets: Ragged, run: Execution, deadline: float
) -> tuple[Ints, Ints, Ints]:
    """Sources that do not precede a target of their row, those targets, and the rows. It stops
    at the first batch of pairs that has any."""
    width = targets.sizes()
    starts = offsets(sources.sizes() * width)
    for start in range(0, starts[-1], _PAIRS_AT_ONCE):
        check_time(start * _STEPS_A_PAIR, deadline)
        pair = np.arange(start, min(start + _PAIRS_AT_ONCE, starts[-1]))
        row = np.searchsorted(starts, pair, side="right") - 1
        i, j = np.divmod(pair - starts[row], width[row])
        a, b = sources.values[sources.starts[row] + i], targets.values[targets.starts[row] + j]
        found = unordered(run, a, b, deadline)
        if len(found):
            return a[found], b[found], row[found]
    return width[:0], width[:0], width[:0]


def _each_pair_once(pairs: Broken) -> Broken:
    """In rising order, each with the first of its buffers."""
    order = np.lexsort((pairs.buffer, pairs.then, pairs.first))
    first, then, buffer = (column[order] for column in pairs)
    fresh = np.r_[True, (np.diff(first) != 0) | (np.diff(then) != 0)]
    return Broken(first[fresh], then[fresh], buffer[fresh])


def _ends(sets: Ragged, run: Execution, *, last: bool) -> Ragged:
    """Of each set, the last task in each queue, or the first. Queue order covers the rest."""
    owner, rows = sets.owners(), len(sets.sizes())
    task = run.plan.slots.values[Ragged.sorted(owner, run.slot[sets.values], rows).values]
    border = (np.diff(owner) != 0) | (np.diff(run.queue[task]) != 0)
    keep = np.r_[border, True] if last else np.r_[True, border]
    return Ragged(offsets(np.bincount(owner[keep])), task[keep])
