"""`plan_pipeline`: searches for a quick pipeline schedule, and proves it before anyone gets it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from schedproof.api import Request, answer
from schedproof.core.pipeline.search import search_pipeline
from schedproof.core.pipeline.standard import StandardSchedule
from schedproof.core.pipeline.workload import check_shape
from schedproof.proofs.passing import passes
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import MAX_BYTES
from schedproof.specs.pipeline.activations import peak_activations
from schedproof.specs.pipeline.costs import PipelineCosts
from schedproof.specs.pipeline.costs_file import CostsOrPath, costs_of
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.specs.pipeline.step import bubble
from schedproof.specs.report import NotProvedError, Report
from schedproof.specs.text.prose import counted, duration

#: A table cannot show how its stages are wrapped, so no claim of the proof covers this.
_SPLITS = (
    "the plan splits backwards, and under DistributedDataParallel torch 2.13 then leaves gradients "
    "unaveraged; use fully_shard, or plan whole backwards by giving their time as I, and 0 as W"
)


@dataclass(frozen=True, kw_only=True)
class PlannedPipeline:
    """A proved schedule. Its times are simulated, in the unit of the costs."""

    schedule: PipelineSchedule
    #: The proof, with the figures below among its notes. It is what `str` gives.
    report: Report
    #: How long a step lasts.
    makespan: float
    #: The share of the ranks' time in which they are idle.
    bubble: float
    #: The most activations that one rank holds.
    peak: int
    #: No schedule of this placement within the limit is quicker.
    lower_bound: float
    #: The quickest standard schedule within the limit, if any is.
    standard: StandardSchedule | None

    @property
    def stages_of(self) -> list[list[int]]:
        """Each rank's stages, in the order in which torch wants them."""
        rows = self.schedule.actions()
        return [sorted({action.stage for cell in row for action in cell}) for row in rows]

    def __str__(self) -> str:
        return str(self.report)


def plan_pipeline(
    *,
    ranks: int,
    stages: int,
    microbatches: int,
    placement: str = "loop",
    costs: CostsOrPath | None = None,
    memory: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> PlannedPipeline:
    """The quickest schedule that we can find in which no rank holds over `memory` activations.

    `stages` counts those of all ranks. Without `costs`, each F, I and W lasts 1. `progress` is
    told each step in words. A stage whose W costs 0 keeps its backwards whole. The same arguments
    always give the same schedule.
    """
    ranks, stages, microbatches, memory = map(_plain, (ranks, stages, microbatches, memory))
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of a text, not {type(progress).__name__}")
    check_shape(ranks=ranks, stages=stages, microbatches=microbatches, placement=placement)
    priced = PipelineCosts([(1, 1, 1)] * stages) if costs is None else costs_of(costs)
    priced.check_stages(stages)
    settings = Settings(progress=progress) if progress else Settings()

    def searched(share: float, makespan: float) -> None:
        settings.progress(f"searching, {share:.0%} done: a step of {duration(makespan)} so far")

    settings.progress("searching")
    found = search_pipeline(
        priced,
        ranks=ranks,
        microbatches=microbatches,
        placement=placement,
        memory=memory,
        progress=searched,
    )
    # The count is given, so that a schedule that has lost a whole microbatch is refuted.
    schedule = PipelineSchedule(found.rows, microbatches=microbatches)
    peak = peak_activations(schedule.actions())
    report = answer(schedule, None, Request(settings, MAX_BYTES, {"memory": memory or peak}))
    report = replace(report, source=f"pipeline, {counted(ranks, 'rank')}, {placement} placement")
    if not passes(report, strict=True):
        raise NotProvedError(report, "the planned schedule is unfit to run: a bug in schedproof")

    planned = PlannedPipeline(
        schedule=schedule,
        report=report,
        makespan=found.makespan,
        bubble=bubble(priced, ranks=ranks, microbatches=microbatches, step=found.makespan),
        peak=peak,
        lower_bound=found.bound,
        standard=found.standard,
    )
    notes = [*report.notes, *_figures(planned, memory)]
    if any(action.stage and action.kind == "W" for row in found.rows for action in row):
        notes.append(_SPLITS)  # the first stage's W does run DDP's hooks
    if costs is None:
        notes.append("no costs were given, so each F, I and W lasts 1, and a transfer 0")
    return replace(planned, report=replace(report, notes=notes))


def _plain(count: object) -> Any:
    """An int for one of NumPy's. Anything else is left for the checks to refuse."""
    return int(count) if isinstance(count, Integral) and not isinstance(count, bool) else count


def _figures(planned: PlannedPipeline, memory: int | None) -> list[str]:
    step, bound, standard = planned.makespan, planned.lower_bound, planned.standard
    limit = f"the limit is {memory:,}" if memory else "the proof takes that as its limit"
    peer = "none fits"
    if standard:
        peer = (
            f"{standard.name}, with a step of {duration(standard.makespan)} and a peak of "
            f"{standard.peak:,}; the plan {_compared(step, standard.makespan)}"
        )
    return [
        f"simulated step: {duration(step)}",
        f"simulated bubble: {planned.bubble:.1%} of the ranks' time is idle",
        f"simulated peak: {counted(planned.peak, 'activation')} on one rank; {limit}",
        f"lower bound on the simulated step: {duration(bound)}; the plan {_compared(step, bound)}",
        f"best standard schedule that fits, simulated: {peer}",
    ]


def _compared(step: float, other: float) -> str:
    if duration(step) == duration(other):
        return "equals it"
    share = abs(step / other - 1)
    amount = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
    return f"takes {amount} {'longer' if step > other else 'less'}"
