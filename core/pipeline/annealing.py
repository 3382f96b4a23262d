"""Improves an order by many small moves, which may at first make it a little slower."""

from collections.abc import Iterator
from random import Random

from schedproof.core.pipeline.sweeps import MoveRule, Sweeper
from schedproof.core.pipeline.workload import ActionOrder, Workload

#: How far actions move, and the first noise as a share of the mean action, for runs in turn.
_MANNERS = ((3, 1.0), (4, 1.5), (2, 0.7), (6, 1.0))


def anneal(
    work: Workload, order: ActionOrder, *, sweeps: int, run: int, effort: int
) -> Iterator[tuple[float, ActionOrder]]:
    """After each pass, gives the best makespan so far and its order. `run` seeds the moves."""
    sweeper, random = Sweeper(work, order, work.lengths, effort), Random(run)
    best = sweeper.sweep(MoveRule()), order
    yield best
    reach, heat = _MANNERS[run % len(_MANNERS)]
    noise = heat * float(work.costs.mean())
    for count in range(1, sweeps):
        seed = 1 + int(random.random() * 2**30)
        makespan = sweeper.sweep(MoveRule(reach, noise * (1 - count / sweeps), seed))
        if makespan < best[0]:
            best = makespan, sweeper.order()
        yield best
