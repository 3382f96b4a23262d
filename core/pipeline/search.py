"""The quickest pipeline that we can find. Nothing here is trusted: the caller proves the rows."""

from collections.abc import Callable
from dataclasses import dataclass

from schedproof.core.pipeline.annealing import anneal
from schedproof.core.pipeline.bound import lower_bound
from schedproof.core.pipeline.listing import first_rules, list_schedule
from schedproof.core.pipeline.standard import StandardSchedule, standard_schedules
from schedproof.core.pipeline.sweeps import makespan_of
from schedproof.core.pipeline.workload import Workload
from schedproof.specs.pipeline.actions import Action
from schedproof.specs.pipeline.costs import PipelineCosts


@dataclass(frozen=True, kw_only=True)
class FoundPipeline:
    rows: list[list[Action]]
    makespan: float
    peak: int
    bound: float
    standard: StandardSchedule | None


def search_pipeline(
    costs: PipelineCosts,
    *,
    ranks: int,
    microbatches: int,
    placement: str = "loop",
    memory: int | None = None,
    progress: Callable[[float, float], None] | None = None,
) -> FoundPipeline:
    work = Workload(
        costs, ranks=ranks, microbatches=microbatches, placement=placement, memory=memory
    )
    bound = lower_bound(work)
    fitting = [each for each in standard_schedules(work) if each[0].peak <= work.limit]
    effort = 200 * work.size
    starts = [(makespan_of(work, order, work.lengths), order) for _, order in fitting]
    starts += [list_schedule(work, rule, effort) for rule in first_rules(work)]
    best = min(starts, key=lambda each: each[0])
    for best in anneal(work, best[1], sweeps=100, seed=0, effort=effort):  # noqa: B007, B020
        pass
    if progress:
        progress(1.0, best[0])
    return FoundPipeline(
        rows=work.rows(best[1]),
        makespan=best[0],
        peak=work.peak(best[1]),
        bound=min(bound, best[0]),
        standard=min((s for s, _ in fitting), key=lambda s: (s.makespan, s.peak), default=None),
    )
