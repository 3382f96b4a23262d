"""The orderings that put every conflicting pair of tasks in a given order.

Buffers are cut into segments at the ends of all ranges. In the given order, a segment's accesses
fall into phases: one write, or reads only, or accumulations only. If each phase precedes the next,
every conflicting pair is ordered, by transitivity. Accesses of one range and mode with no conflict
between them form a batch, which visits its segments once.
"""

import numpy as np

from schedproof.proofs.checker.jit import sized
from schedproof.proofs.checker.orderings import Orderings
from schedproof.proofs.problem import Undecided
from schedproof.specs.plan.columns import Accesses, Ints, Mode, Ragged

_WRITE = int(Mode.WRITE)
#: Steps allowed, and more per access. This bounds memory where ranges overlap quadratically.
_FUEL, _FUEL_PER_ACCESS = 6 * 10**7, 20


def conflicts(accesses: Accesses, time: Ints) -> Orderings:
    """`time` gives each task's place in the order."""
    written = np.bincount(accesses.buffer, accesses.mode != Mode.READ) > 0
    rows = np.flatnonzero(written[accesses.buffer] & (accesses.start < accesses.stop))
    rows = rows[np.argsort(time[accesses.task[rows]], kind="stable")]
    low, high, segments = _segments(accesses, rows)
    mode = accesses.mode[rows]
    shape, shapes = _ranks((low * segments + high) * len(Mode) + mode)
    fuel = _FUEL + _FUEL_PER_ACCESS * len(rows)
    kernel = sized(_phases, int((high - low).sum()))
    batch, first, then, fuel = kernel(shape, low, high, mode, shapes, segments, fuel)
    if fuel < 0:
        raise Undecided("too many different ranges overlap; declare coarser ranges")
    sets = Ragged.grouped(batch, accesses.task[rows], len(rows))
    return Orderings(sets, first, then, accesses.buffer[rows[first]])


def _segments(accesses: Accesses, rows: Ints) -> tuple[Ints, Ints, int]:
    """Each row's range of segments, numbered through all buffers, and how many there are."""
    bound, bounds = _ranks(np.concatenate([accesses.start[rows], accesses.stop[rows]]))
    bound += np.tile(accesses.buffer[rows] * bounds, 2)
    segment, segments = _ranks(bound)
    return segment[: len(rows)], segment[len(rows) :], segments


def _ranks(values: Ints) -> tuple[Ints, int]:
    if len(values) and values.max() < 4 * len(values):  # counting then beats sorting
        rank = np.cumsum(np.bincount(values) > 0) - 1
        return rank[values], int(rank[-1]) + 1
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks, len(distinct)


def _phases(
    shape: Ints, low: Ints, high: Ints, mode: Ints, shapes: int, segments: int, fuel: int
) -> tuple[Ints, Ints, Ints, int]:
    """Each access's batch, named by its first access, and the pairs of batches to order."""
    batch = np.empty(len(shape), np.int64)
    latest = np.full(shapes, -1, np.int64)
    # The last batch that this one must precede. Once there is one, this batch takes no more tasks.
    successor = np.full(len(shape), -1, np.int64)
    # A segment's current and previous phases are linked lists of batches. Link 0 ends a list.
    phase_mode = np.full(segments, _WRITE, np.int64)
    current, previous = np.zeros(segments, np.int64), np.zeros(segments, np.int64)
    member, following = [0], [0]
    first, then = [0], [0]  # seeded, so that numba knows the type
    for access in range(len(shape)):
        open_batch = latest[shape[access]]
        if mode[access] != _WRITE and open_batch >= 0 and successor[open_batch] < 0:
            batch[access] = open_batch
            continue
        batch[access] = latest[shape[access]] = access
        for segment in range(low[access], high[access]):
            if mode[access] == _WRITE or mode[access] != phase_mode[segment]:
                previous[segment], current[segment] = current[segment], 0
                phase_mode[segment] = mode[access]
            link = previous[segment]
            while link:
                if successor[member[link]] != access:
                    successor[member[link]] = access
                    first.append(member[link])
                    then.append(access)
                link = following[link]
                fuel -= 1
            member.append(access)
            following.append(current[segment])
            current[segment] = len(member) - 1
            fuel -= 1
            if fuel < 0:
                return batch, batch, batch, fuel
    return batch, np.array(first)[1:], np.array(then)[1:], fuel
