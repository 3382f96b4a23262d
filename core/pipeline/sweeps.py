"""One pass over an order that times it, and may move actions as it goes.

An action's head is the longest path up to its end, and its tail the longest path from its start. A
pass places actions roughly in the order of time, so it knows the heads of those behind it, and the
last pass, which ran the other way, left the tails of those ahead. The longest path through a moved
action then takes a few additions, where timing the whole order again would take thousands.

Backwards in time a pipeline is the same problem: needs and users swap, and W takes the memory that
F gives back. So one kernel serves both ways.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.core.pipeline.workload import ActionLinks, ActionOrder, Workload
from schedproof.specs.numbers.jit import sized


class SweepDirection(NamedTuple):
    row_starts: NDArray[np.int64]
    lengths: NDArray[np.float64]
    holds: NDArray[np.int64]
    before: ActionLinks
    after: ActionLinks


class MoveRule(NamedTuple):
    """When a pass moves an action ahead of others."""

    #: How many actions it may pass. With 0, the order is only timed.
    reach: int = 0
    #: The longest path through the moved actions may grow by up to this much.
    noise: float = 0.0
    seed: int = 1


class Sweeper:
    """Passes over a copy of an order, forwards and backwards in turn. `effort` decides on numba."""

    def __init__(
        self, work: Workload, order: ActionOrder, lengths: NDArray[np.float64], effort: int
    ) -> None:
        self._work, self._kernel = work, sized(_sweep, effort)
        backwards = work.size - work.row_starts[::-1]
        self._ways = [
            SweepDirection(work.row_starts, lengths, work.holds, work.needs, work.users),
            SweepDirection(backwards, lengths, -work.holds, work.users, work.needs),
        ]
        self._order, self._tails = order.copy(), np.zeros(work.size + 1)
        self._is_reversed = False
        self.makespan = float(lengths.sum())

    def sweep(self, rule: MoveRule) -> float:
        """The first pass has no tails to go by, so its rule must move nothing."""
        work = self._work
        heads = np.full(work.size + 1, np.inf)
        heads[-1] = 0.0
        way = self._ways[self._is_reversed]
        stride = self.makespan * work.ranks / work.size
        self.makespan = self._kernel(
            self._order, heads, self._tails, way, rule, work.limit, work.microbatches, stride
        )
        self._order, self._tails = self._order[::-1].copy(), heads
        self._is_reversed = not self._is_reversed
        return self.makespan

    def order(self) -> ActionOrder:
        return self._order[:: -1 if self._is_reversed else 1].copy()


def makespan_of(work: Workload, order: ActionOrder, lengths: NDArray[np.float64]) -> float:
    """Infinite if the order deadlocks."""
    return float(Sweeper(work, order, lengths, work.size).sweep(MoveRule()))


def _sweep(
    order: Any,
    heads: Any,
    tails: Any,
    way: Any,
    rule: Any,
    limit: int,
    microbatches: int,
    stride: float,
) -> float:
    """Fills `heads`, which is infinite for actions not placed yet, and gives the makespan.

    The ranks take turns, each running up to a horizon that advances by `stride`. Only an action
    whose needs are placed is moved forward, which can close no cycle. Tails go stale as actions
    move, but they only guide the moves: heads, and so the makespan, are exact. Nothing here calls
    a maths library, so compiled and interpreted passes agree to the bit.
    """
    row_starts, lengths, holds, before, after = way
    needs, need_lags = before
    users, user_lags = after
    reach, noise, state = rule
    ranks = len(row_starts) - 1
    cursors = [row_starts[rank] for rank in range(ranks)]
    clocks, held = [0.0] * ranks, [0] * ranks

    def arrival(action: int) -> Any:
        first, second = heads[needs[2 * action]], heads[needs[2 * action + 1]]
        return max(first + need_lags[2 * action], second + need_lags[2 * action + 1])

    def onward(action: int) -> Any:
        first, second = tails[users[2 * action]], tails[users[2 * action + 1]]
        return max(first + user_lags[2 * action], second + user_lags[2 * action + 1])

    left, horizon = len(order), 0.0
    while left:
        left_before, soonest = left, np.inf
        for rank in range(ranks):
            at, stop, clock = cursors[rank], row_starts[rank + 1], clocks[rank]
            while at < stop:
                action = order[at]
                start = max(arrival(action), clock)
                if start > horizon:
                    soonest = min(soonest, start)
                    break
                state = state * 48271 % 2147483647  # Park and Miller's generator
                far = at + 1 + (state >> 4) % max(reach, 1)
                ready = np.inf
                if reach and far < stop:
                    ready = arrival(order[far])
                if ready < np.inf:
                    mover = order[far]
                    rest = tails[order[far + 1]] if far + 1 < stop else 0.0
                    # The longest path that enters the passed actions, as they are and as they'd be.
                    moved_start = max(ready, clock)
                    old_end, new_end = clock, moved_start + lengths[mover]
                    old, new = 0.0, new_end + onward(mover)
                    count = held[rank] + holds[mover]
                    is_allowed = count <= limit
                    for index in range(at, far):
                        passed = order[index]
                        count += holds[passed]
                        if count > limit or (passed // microbatches == mover // microbatches):
                            is_allowed = False
                            break
                        came, goes = arrival(passed), onward(passed)
                        if came == np.inf:  # not known yet, so hope for the best
                            came = 0.0
                        old_end = max(old_end, came) + lengths[passed]
                        new_end = max(new_end, came) + lengths[passed]
                        old, new = max(old, old_end + goes), max(new, new_end + goes)
                    old_end = max(old_end, ready) + lengths[mover]
                    old = max(old, old_end + max(rest, onward(mover)))
                    new = max(new, new_end + rest)
                    chance = (state >> 12) / 524288.0
                    if is_allowed and new <= old + noise * chance * chance * chance:
                        for index in range(far, at, -1):
                            passed = order[index] = order[index - 1]
                            rest = tails[passed] = lengths[passed] + max(rest, onward(passed))
                        action = order[at] = mover
                        start = moved_start
                clock = heads[action] = start + lengths[action]
                held[rank] += holds[action]
                at += 1
                left -= 1
            cursors[rank], clocks[rank] = at, clock
        if left < left_before:
            horizon += stride
        elif soonest < np.inf:
            horizon = soonest
        else:
            return np.inf  # a deadlock
    return max(clocks)
