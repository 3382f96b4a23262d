"""The quickest schedule of a small pipeline, by exhaustive search. It uses none of our code.

It assumes no order of microbatches on any stage. It never joins I and W, since a B is no better
than the two side by side: it ends when they do, and hands its gradient on later.

A microbatch walks one chain, F up the stages and I down them, and each I leaves a W behind. The
search starts one action at a time, in the order of their starts, so a state needs only times from
the latest start on. Microbatches are alike, so it does not say which is which. A* finds the least
time from the first state to the last.
"""

import heapq
from itertools import count
from typing import NamedTuple


class State(NamedTuple):
    #: For each microbatch: how much of the chain it has started, and when its next input arrives.
    walkers: tuple
    #: For each stage: how many W wait.
    waiting: tuple
    #: For each rank: when it is free.
    free: tuple


def rank_of_stages(ranks, stages, placement):
    laps = (divmod(stage, ranks) for stage in range(stages))
    return [ranks - 1 - at if placement == "v" and lap % 2 else at for lap, at in laps]


def optimum(rank_of, microbatches, costs, transfer, memory=None):
    """The least makespan, or None if no schedule stays within `memory`."""
    pipeline = Pipeline(rank_of, costs, transfer, memory or len(costs) * microbatches)
    first = State(((0, 0),) * microbatches, (0,) * len(costs), (0,) * (max(rank_of) + 1))
    earliest, newest_first = {first: 0}, count(0, -1)
    frontier = [(0, 0, 0, first)]
    while frontier:
        _, _, now, state = heapq.heappop(frontier)
        if now > earliest[state]:
            continue
        if not any(state.waiting) and state.walkers[0][0] == len(pipeline.chain):
            return now + max(state.free)
        for delay, after in pipeline.moves(state):
            if (then := now + delay) < earliest.get(after, then + 1):
                earliest[after] = then
                bound = then + pipeline.least_left(after)
                heapq.heappush(frontier, (bound, next(newest_first), then, after))
    return None


class Pipeline:
    def __init__(self, rank_of, costs, transfer, memory):
        self.rank_of, self.memory = rank_of, memory
        self.w = [cost[2] for cost in costs]
        stages = range(len(costs))
        steps = [(s, 0) for s in stages] + [(s, 1) for s in reversed(stages)]
        #: Each link's stage and length, and the time from its start to the next link's input.
        self.chain = []
        for (stage, part), (following, _) in zip(steps, [*steps[1:], (0, 0)], strict=True):
            length = costs[stage][part]
            hop = transfer * (rank_of[stage] != rank_of[following])
            self.chain.append((stage, length, length + hop))

    def moves(self, state):
        """Each action that may start next, as the time until then and the state after it."""
        stages, options = len(self.w), []
        for index, (at, arrives) in enumerate(state.walkers):
            if at < len(self.chain) and (at, arrives) not in state.walkers[:index]:
                stage, length, _ = self.chain[at]
                rank = self.rank_of[stage]
                if at >= stages or self._held(state, rank) < self.memory:
                    options.append(
                        (max(arrives, state.free[rank]), length, stage, index, at < stages)
                    )
        for stage in (stage for stage in range(stages) if state.waiting[stage]):
            options.append((state.free[self.rank_of[stage]], self.w[stage], stage, None, False))
        # To run an I or a W sooner takes no memory, so nothing need start after one could end.
        ends = [start + length for start, length, _, _, is_forward in options if not is_forward]
        for start, length, stage, index, _ in options:
            if start <= min(ends, default=start):
                yield start, self._after(state, start, length, stage, index)

    def _held(self, state, rank):
        return sum(
            state.waiting[stage]
            + sum(stage < at < len(self.chain) - stage for at, _ in state.walkers)
            for stage, owner in enumerate(self.rank_of)
            if owner == rank
        )

    def _after(self, state, start, length, stage, index):
        walkers, waiting, free = map(list, state)
        free[self.rank_of[stage]] = start + length
        if index is None:
            waiting[stage] -= 1
        else:
            at = walkers[index][0]
            walkers[index] = (at + 1, start + self.chain[at][2] if at + 1 < len(self.chain) else 0)
            waiting[stage] += at >= len(self.w)
        return State(
            tuple(sorted((at, max(arrives - start, 0)) for at, arrives in walkers)),
            tuple(waiting),
            tuple(max(time - start, 0) for time in free),
        )

    def least_left(self, state):
        """Each rank alone, with every input as early as its own chain allows."""
        jobs, free = [[] for _ in state.free], list(state.free)
        for stage, many in enumerate(state.waiting):
            jobs[self.rank_of[stage]].append((0, many * self.w[stage]))
        for at, arrives in state.walkers:
            for link, (stage, length, onward) in enumerate(self.chain[at:], at):
                rank = self.rank_of[stage]
                arrives = max(arrives, free[rank])
                jobs[rank].append((arrives, length + self.w[stage] * (link >= len(self.w))))
                arrives += onward
        for rank, mine in enumerate(jobs):
            for arrives, length in sorted(mine):
                free[rank] = max(free[rank], arrives) + length
        return max(free)
