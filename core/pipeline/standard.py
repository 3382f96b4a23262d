"""The schedules that torch ships, rebuilt without it.

Each recipe gives one rank's row as (stage, kind) steps, and a step stands for the stage's next
microbatch. DualPipeV's overlapped pairs run in series, since the timing model has no overlap.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from schedproof.core.pipeline.sweeps import makespan_of
from schedproof.core.pipeline.workload import KINDS, ActionOrder, Workload
from schedproof.specs.pipeline.actions import Action

_Steps = list[tuple[int, str]]


class StandardSchedule(NamedTuple):
    name: str
    makespan: float
    peak: int


class RebuiltSchedule(NamedTuple):
    figures: StandardSchedule
    steps: list[_Steps]
    #: With each B as an I and then its W, which can only be quicker.
    order: ActionOrder

    def rows(self) -> list[list[Action]]:
        numbers: defaultdict[tuple[int, str], Iterator[int]] = defaultdict(count)

        def action(stage: int, kind: str) -> Action:
            microbatches = [next(numbers[stage, part]) for part in kind.replace("B", "IW")]
            return Action(stage, kind, microbatches[0])

        return [[action(*step) for step in row] for row in self.steps]


def standard_schedules(work: Workload) -> Iterator[RebuiltSchedule]:
    """Those that torch builds for this shape, whatever their peak."""
    for name, recipe in _recipes(work).items():
        steps = [recipe(work, rank) for rank in range(work.ranks)]
        parts = [(s, part, kind) for s, kind in chain(*steps) for part in kind.replace("B", "IW")]
        order = work.order_of(3 * stage + KINDS.index(part) for stage, part, _ in parts)
        # A full backward hands its gradient on only at its end, as if its I did all the work.
        whole = np.flatnonzero([part == "I" and kind == "B" for _, part, kind in parts])
        lengths = work.lengths.copy()
        lengths[order[whole]] += lengths[order[whole + 1]]
        lengths[order[whole + 1]] = 0
        figures = StandardSchedule(name, makespan_of(work, order, lengths), work.peak(order))
        yield RebuiltSchedule(figures, steps, order)


def _recipes(work: Workload) -> dict[str, Callable[[Workload, int], _Steps]]:
    depth, uneven = divmod(work.stages, work.ranks)
    recipes: dict[str, Callable[[Workload, int], _Steps]] = {}
    # With one rank, or one stage a rank, the two placements are the same.
    if not uneven and (work.placement == "loop" or depth == 1 or work.ranks == 1):
        if depth == 1 and work.microbatches >= work.stages:
            recipes["1F1B"] = partial(_interleaved, lead=1, split=False)
        recipes["GPipe" if depth == 1 else "LoopedBFS"] = _breadth_first
        if work.microbatches % _rounds(work) == 0:
            recipes["Interleaved1F1B"] = partial(_interleaved, lead=2, split=False)
            recipes["InterleavedZeroBubble"] = partial(_interleaved, lead=1, split=True)
    if depth == 2 and (work.placement == "v" or work.ranks == 1):
        recipes["ZBVZeroBubble"] = _zero_bubble_v
        if work.microbatches >= work.stages:
            recipes["DualPipeV"] = _dual_pipe_v
    return recipes


def _rounds(work: Workload) -> int:
    return max(1, work.microbatches // work.ranks)


def _breadth_first(work: Workload, rank: int) -> _Steps:
    """LoopedBFS takes its backwards in reverse, which changes neither the time nor the peak."""
    own = work.stages_of[rank]
    passes = [*((stage, "F") for stage in own), *((stage, "B") for stage in own[::-1])]
    return [step for step in passes for _ in range(work.microbatches)]


def _interleaved(work: Workload, rank: int, *, lead: int, split: bool) -> _Steps:
    """Forwards run ahead of backwards, by `lead` more for each later rank. W trails I by `rank`."""
    own, group = work.stages_of[rank], work.microbatches // _rounds(work)
    total = len(own) * work.microbatches
    ahead = (len(own) - 1) * group + lead * (work.ranks - 1 - rank)
    lanes = [("F", own, 0), ("I" if split else "B", own[::-1], ahead)]
    if split:
        lanes.append(("W", own[::-1], ahead + rank))
    return [
        (stages[(beat - delay) // group % len(own)], kind)
        for beat in range(total + ahead + rank)
        for kind, stages, delay in lanes
        if 0 <= beat - delay < total
    ]


def _zero_bubble_v(work: Workload, rank: int) -> _Steps:
    """Laid out for enough microbatches to fill the V; the steps of those that are lacking go."""
    full, later = max(2 * work.ranks - 1, work.microbatches), work.ranks - 1 - rank
    steps = _spelt(
        work.stages_of[rank],
        ("F0", 2 * later + 1),
        ("F1 F0", rank),
        ("F1 I1 W1", later + 1),
        ("F0 I0 W0 F1 I1 W1", full - (2 * later + 1 + rank)),
        ("I0 W0 F1 I1 W1", later),
        ("I0 I1", rank),
        ("I0 W0", later + 1),
        ("W1", rank),
        ("W0", rank),
    )
    seen: Counter[tuple[int, str]] = Counter()
    kept = []
    for step in steps:
        seen[step] += 1
        if seen[step] <= work.microbatches:
            kept.append(step)
    return kept


def _dual_pipe_v(work: Workload, rank: int) -> _Steps:
    down, up = work.stages_of[rank]
    later = work.ranks - 1 - rank
    steps = _spelt(
        [down, up],
        ("F0", 2 * later),
        ("F0 F1", rank + 1),
        ("I1 W1 F1", later),
        ("F0 B1 F1 B0", work.microbatches - 2 * work.ranks + rank + 1),
        ("B1 F1 B0", later),
    )
    # Of the backwards that remain, the first half are whole, and the rest put their W off.
    draining = [up, down] * (rank + 1)
    steps += [(stage, "B" if at <= rank else "I") for at, stage in enumerate(draining)]
    owed = deque(draining[rank + 1 :])
    for _ in range(later):
        steps += [(owed.popleft(), "W"), (down, "I")]
        owed.append(down)
    return steps + [(stage, "W") for stage in owed]


def _spelt(own: list[int], *phases: tuple[str, int]) -> _Steps:
    """A phase is a pattern and its repeats. In it, "I1" is the I of the rank's second stage."""
    return [(own[int(w[1])], w[0]) for pattern, times in phases for w in pattern.split() * times]
