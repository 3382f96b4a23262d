"""A time that no schedule within the limit can beat, whatever its order of microbatches."""

from math import fsum

import numpy as np
from numpy.typing import NDArray

from schedproof.core.pipeline.workload import FORWARD, INPUT, WEIGHT, Workload


def lone_microbatch(work: Workload) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """When each stage's F, I and W start and end, if nothing is ever in their way."""
    forward, backward = work.costs[:, FORWARD], work.costs[:, INPUT]
    chain = np.concatenate([forward, backward[::-1]])
    ends = np.cumsum(chain + np.concatenate([[0.0], work.hops, [0.0], work.hops[::-1]]))
    inputs = ends[work.stages :][::-1]
    all_ends = np.stack([ends[: work.stages], inputs, inputs + work.costs[:, WEIGHT]], axis=1)
    return all_ends - work.costs, all_ends


def lower_bound(work: Workload) -> float:
    starts, ends = lone_microbatch(work)
    # The least time from each action's end to the step's end. An I leads to its own W, and to the W
    # of every earlier stage.
    last_weight = np.maximum.accumulate(ends[:, WEIGHT])
    tails = np.stack(
        [last_weight[-1] - ends[:, FORWARD], last_weight - ends[:, INPUT], 0 * last_weight], axis=1
    )
    # One stream alone: it cannot start sooner, runs in series, and its last action has a tail.
    bound = float((starts + work.microbatches * work.costs + tails).max())
    for own in work.stages_of:
        lifetimes = ends[own, WEIGHT] - starts[own, FORWARD]
        bound = max(bound, _by_memory(work, starts[own, FORWARD], lifetimes))
        bound = max(bound, _by_idling(work, work.costs[own], starts[own], tails[own], bound))
    return bound


def _by_memory(
    work: Workload, starts: NDArray[np.float64], lifetimes: NDArray[np.float64]
) -> float:
    """A rank has `limit` places for activations, and each activation fills one for its lifetime.

    So the lifetimes of all stages must fit in `limit` times the step. And of one stage's
    activations, some place gets at least an even share, rounded up, one after another.
    """
    together = starts[0] + work.microbatches * fsum(lifetimes) / work.limit
    alone = starts + -(-work.microbatches // work.limit) * lifetimes
    return float(max(together, alone.max()))


def _by_idling(
    work: Workload,
    costs: NDArray[np.float64],
    starts: NDArray[np.float64],
    tails: NDArray[np.float64],
    known: float,
) -> float:
    """A rank's work, plus the time that it must idle at the step's start and at its end.

    Until an I can start, the rank can only run forwards, at most `limit` of them since none is
    freed. In the last stretch, in which no F can still run, it can only finish the activations that
    it holds. Shorter stretches leave it fewer streams to work on. Two stretches count together only
    if they cannot overlap, which is so if they fit into `known`, a lower bound on the step.
    """
    count, forwards = work.microbatches, costs[:, FORWARD]
    opening = [(0.0, 0.0)]
    for lap, span in enumerate([*starts[:, FORWARD], starts[-1, INPUT]]):
        opening.append((span, span - _most_work(forwards[:lap], count, work.limit)))
    closing = [(0.0, 0.0)]
    for lap, span in enumerate([*tails[:, INPUT], tails[-1, FORWARD]]):
        backwards = costs[:, WEIGHT] + costs[:, INPUT] * (np.arange(len(costs)) < lap)
        closing.append((span, span - _most_work(backwards, count, work.limit)))
    first, last = np.array(opening)[:, None], np.array(closing)[None, :]
    both = first + last
    idle = np.where(both[..., 0] <= known, both[..., 1], 0.0).max()
    return float(count * fsum(costs.ravel()) + idle)


def _most_work(costs: NDArray[np.float64], each: int, total: int) -> float:
    """The most that `total` activations can give, with at most `each` from one stage."""
    taken = np.clip(total - each * np.arange(len(costs)), 0, each)
    return fsum(np.sort(costs)[::-1] * taken)
