"""Checks a schedule of `torch.distributed.pipelining`.

The claim: every stage computes every microbatch once, after its inputs; no rank waits for ever;
and each receive gets the message that it is meant for. Tensor shapes, memory and the collectives
inside a stage are left out.
"""

from dataclasses import replace
from itertools import pairwise

from schedproof.proofs.pipeline.wording import BaselineWording, PipelineWording
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend, unchecked
from schedproof.specs.io.errors import naming
from schedproof.specs.pipeline.actions import STAGE_WIDE, Action
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.live import from_live
from schedproof.specs.pipeline.lowering import Lowering
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.specs.pipeline.transports import TRANSPORTS
from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import Task
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict
from schedproof.specs.text.prose import counted, listed

_RUNTIME = (
    "each rank runs its row in order and skips idle cells, as torch's _PipelineScheduleRuntime "
    "does, and collectives inside a stage never block a transfer"
)
_STAGES_SHOWN = 4


def pipeline_plan(schedule: object, *, p2p: str = "rank") -> Plan:
    """The plan of a `PipelineSchedule` or a live schedule. A forward costs 1."""
    return Lowering(Layout(_table(schedule)), p2p).plan


def check_pipeline(
    schedule: object, against: object | None, settings: Settings, *, p2p: str = "rank"
) -> Report:
    table = _table(schedule)
    layout = Layout(table)
    with naming("the baseline"):
        baseline = None if against is None else Layout(_table(against))
    lowering = Lowering(layout, p2p)
    report = check_plan(lowering.plan, settings=settings, wording=PipelineWording(lowering))
    if baseline and report.claim("permutation").verdict is Verdict.PROVED:
        report = _with_baseline(report, layout, baseline, settings)
    if not unchecked("losses", report.claims):
        report = _with_losses(report, lowering)
    if _runs_as_written(layout) and not unchecked("gradients", report.claims):
        report = _with_gradients(report, layout)
    notes = [_shape(layout), *table.origin.notes, *_cautions(layout), *report.notes]
    if layout.communicates and report.claim("deadlock-free").verdict is Verdict.REFUTED:
        notes += _other_transports(lowering, settings)
    transport = f"the transport is p2p={p2p}: {TRANSPORTS[p2p].rules}"
    if not layout.communicates:
        transport = (
            f"torch adds the sends and receives in one order for all ranks, without defer_pp_recv, "
            f"so that the transport (p2p={p2p}) makes no difference"
        )
    warnings = [*report.warnings, *_warnings(layout)]
    return replace(report, notes=notes, assumptions=[transport, _RUNTIME], warnings=warnings)


def _table(schedule: object) -> PipelineSchedule:
    return schedule if isinstance(schedule, PipelineSchedule) else from_live(schedule)


def _with_baseline(report: Report, layout: Layout, baseline: Layout, settings: Settings) -> Report:
    """The work must be the baseline's. Its order adds nothing: the work gives every dependency.

    A pass is free to move stages, and to add communication, sharding and reductions.
    """
    wide = sorted(action for action in baseline.present if action.kind in STAGE_WIDE)
    ours = [*layout.computation(), *(action for action in wide if action in layout.present)]
    theirs = [*baseline.computation(), *wide]
    work = check_plan(
        _outline(ours), against=_outline(theirs), settings=settings, wording=BaselineWording()
    )
    if work.claim("permutation").verdict is not Verdict.PROVED:
        return work
    same = f", with the baseline's {counted(len(theirs), 'action')}"
    permutation = report.claim("permutation")
    return amend(report, [replace(permutation, covered=permutation.covered + same)])


def _with_losses(report: Report, lowering: Lowering) -> Report:
    """torch stores losses in the order of the last stage's forwards, and reads them by microbatch.

    Every claim of the model can hold while that fails, so it then adds a refuted one.
    """
    layout, last = lowering.layout, lowering.layout.stages - 1
    row = layout.rows[layout.rank_of[last]]
    forwards = [a for cell in row for a in cell if (a.stage, a.kind) == (last, "F")]
    for early, late in pairwise(forwards):
        if (early.microbatch or 0) > (late.microbatch or 0):
            tasks = [str(early), str(late)]
            finding = Finding(
                code="mixed-losses",
                claim="losses",
                tasks=tasks,
                message=f"the last stage runs {early} before {late}, so torch would give a "
                "backward the loss of another microbatch",
                where={task: place for task in tasks if (place := lowering.plan.task(task).where)},
                hint=f"run the forwards of stage {last} in microbatch order",
            )
            covered = f"{counted(len(forwards), 'forward')} of the last stage"
            claim = Claim(
                claim="losses", verdict=Verdict.REFUTED, engines=["graph"], covered=covered
            )
            return amend(report, [claim], [finding])
    return report


def _runs_as_written(layout: Layout) -> bool:
    """For a schedule with a REDUCE_GRAD, which torch loads only as `compute_comms`."""
    return layout.communicates or len(layout.rows) == 1


def _partly_reduced(layout: Layout) -> list[int]:
    """The stages without a REDUCE_GRAD, provided that some other stage has one."""
    bare = [s for s in range(layout.stages) if Action(s, "REDUCE_GRAD") not in layout.present]
    return bare if len(bare) < layout.stages else []


def _with_gradients(report: Report, layout: Layout) -> Report:
    """Adds a refuted claim if torch would finish the gradients of only some stages."""
    if not (bare := _partly_reduced(layout)):
        return report
    # Each stage's last backward. `permutation` holds, so every stage has one.
    last = {
        action.stage: (str(action), rank, index)
        for rank, row in enumerate(layout.rows)
        for index, cell in enumerate(row)
        for action in cell
        if action.kind in ("B", "W")
    }
    shown = {stage: last[stage] for stage in bare[:_STAGES_SHOWN]}
    edits = [
        f"{stage}REDUCE_GRAD after {name} ({layout.place(*cell)})"
        for stage, (name, *cell) in shown.items()
    ]
    finding = Finding(
        code="unreduced-gradients",
        claim="gradients",
        tasks=[name for name, _, _ in shown.values()],
        message=f"some stages have a REDUCE_GRAD, but not stage {listed(list(map(str, bare)))}, "
        f"so there torch never {_effect_of_reducing(layout)}",
        count=len(bare),
        where={name: at for name, *cell in shown.values() if (at := layout.where(*cell))},
        hint=f"add {listed(edits, total=len(bare))}",
    )
    covered = counted(layout.stages, "stage")
    claim = Claim(claim="gradients", verdict=Verdict.REFUTED, engines=["graph"], covered=covered)
    return amend(report, [claim], [finding])


def _effect_of_reducing(layout: Layout) -> str:
    reduces = "reduces the gradients under FSDP"
    if layout.microbatches == 1:
        return reduces
    return f"{reduces} or divides them by the number of microbatches ({layout.microbatches:,})"


def _outline(actions: list[Action]) -> Plan:
    names = list(map(str, actions))
    return Plan.from_tasks([Task(id=name) for name in names], {"actions": names})


def _shape(layout: Layout) -> str:
    """Only its reader can tell that a schedule lacks its whole last rank or microbatch."""
    return (
        f"read as {'compute_comms' if layout.communicates else 'compute_only'}, with "
        f"{counted(len(layout.rows), 'rank')}, {counted(layout.stages, 'stage')} and "
        f"{counted(layout.microbatches, 'microbatch', 'microbatches')}"
    )


def _cautions(layout: Layout) -> list[str]:
    """What no claim covers, but torch would stumble over."""
    if _partly_reduced(layout) and not _runs_as_written(layout):
        return ["torch refuses REDUCE_GRAD in a compute_only schedule, and adds it to every stage"]
    return []


def _warnings(layout: Layout) -> list[ReportWarning]:
    """torch adds REDUCE_GRAD itself only to a schedule that has no sends and receives."""
    kinds = {action.kind for action in layout.present}
    if not layout.communicates or "REDUCE_GRAD" in kinds or kinds.isdisjoint(("B", "I", "W")):
        return []
    unless = "FSDP" if layout.microbatches == 1 else "FSDP and with scale_grads=False"
    message = (
        f"no stage has a REDUCE_GRAD, so torch never {_effect_of_reducing(layout)}: add one after "
        f"each stage's last backward, unless the schedule runs without {unless}"
    )
    row = layout.where(0, 0)
    where = {"the row of rank 0": row} if row else {}
    return [ReportWarning(code="unscaled-gradients", message=message, where=where)]


def _other_transports(lowering: Lowering, settings: Settings) -> list[str]:
    names = list(TRANSPORTS)
    for p2p in names[names.index(lowering.p2p) + 1 :]:
        plan = Lowering(lowering.layout, p2p).plan
        verdict = check_plan(plan, settings=settings).claim("deadlock-free").verdict
        if verdict is Verdict.PROVED:
            return [f"the deadlock goes away under --p2p {p2p}, where {TRANSPORTS[p2p].rules}"]
        if verdict is Verdict.UNKNOWN:
            return [f"whether the deadlock goes away under --p2p {p2p} is unknown"]
    return ["the deadlock stays under every transport"]
