"""Improves an order by many small moves, which may at first make it a little slower."""

from collections.abc import Iterator

from schedproof.core.pipeline.sweeps import MoveRule, Sweeper
from schedproof.core.pipeline.workload import ActionOrder, Workload

REACH, HEAT, SLACK, PERIOD = 4, 1.0, 0.0, 2


def anneal(
    work: Workload, order: ActionOrder, *, sweeps: int, seed: int, effort: int
) -> Iterator[tuple[float, ActionOrder]]:
    """Gives the best order so far, and its makespan, after each pass."""
    sweeper = Sweeper(work, order, work.lengths, effort)
    best = sweeper.sweep(MoveRule()), order
    typical = sum(work.costs.ravel().tolist()) / work.costs.size
    for count in range(sweeps):
        heat = typical * HEAT * (1 - count / sweeps)
        state = 1 + (seed * 1_000_003 + count) * 2_654_435_761 % 2_147_483_646
        makespan = sweeper.sweep(
            MoveRule(REACH, heat, (best[0] - SLACK * typical) * (count % PERIOD == 0), state)
        )
        if makespan < best[0]:
            best = makespan, sweeper.order()
        yield best
