"""Checks a schedule of `torch.distributed.pipelining`.

The claim: every stage computes every microbatch once, after its inputs; no rank waits for ever;
each receive gets the message that it is meant for; and torch runs step after step without raising.
With a limit, no rank holds more activations than that. Tensor shapes and the collectives inside a
stage are left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from schedproof.proofs.blame import wants_blame
from schedproof.proofs.pipeline.baseline import with_baseline
from schedproof.proofs.pipeline.figures import step_note
from schedproof.proofs.pipeline.gradients import unreduced_gradients, unscaled_gradients
from schedproof.proofs.pipeline.loading import rejections
from schedproof.proofs.pipeline.losses import mixed_losses
from schedproof.proofs.pipeline.memory import memory_assumptions, with_memory
from schedproof.proofs.pipeline.sharding import sharding_faults
from schedproof.proofs.pipeline.stages import skipping, unfit_stages
from schedproof.proofs.pipeline.wording import PipelineWording
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import PIPELINE, amend, unchecked, withdraw
from schedproof.specs.io.errors import naming
from schedproof.specs.pipeline.costs import PipelineCosts
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.live import LiveSchedule, read_live
from schedproof.specs.pipeline.lowering import Lowering
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.specs.pipeline.step import timed_plan
from schedproof.specs.pipeline.transports import TRANSPORTS
from schedproof.specs.plan import Plan
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted, listed

_INSIDE = "collectives inside a stage never block a transfer"
_TABLE_ALONE = "to check the table alone, pass snapshot(schedule)"


def pipeline_plan(
    schedule: object,
    *,
    p2p: str = "rank",
    costs: PipelineCosts | None = None,
    inference: bool = False,
) -> Plan:
    """The plan of a `PipelineSchedule` or a live schedule. Without `costs`, a forward costs 1."""
    lowering = Lowering(_read(schedule, inference)[0], p2p)
    return timed_plan(lowering, costs) if costs else lowering.plan


def check_pipeline(
    schedule: object,
    against: object | None,
    settings: Settings,
    *,
    p2p: str = "rank",
    costs: PipelineCosts | None = None,
    memory: int | None = None,
    inference: bool = False,
) -> Report:
    layout, live = _read(schedule, inference)
    if costs:
        costs.check_stages(layout.stages, layout.origin.path)
    with naming("the baseline"):
        baseline = None if against is None else _read(against, False)[0]
        # A baseline that trains keeps its backwards, so that losing them is noticed.
        if baseline and inference and not baseline.has_backward:
            baseline = _read(against, True)[0]
    check = partial(_check, live=live, baseline=baseline, p2p=p2p, memory=memory)
    report = check(layout, settings, costs=costs)
    if baseline and wants_blame(report, settings):
        from schedproof.proofs.pipeline.blame import with_table_blame

        def alone(table: Layout) -> Report:
            its_live = None if table is baseline else live
            return check(table, settings.for_copies(), live=its_live, baseline=None)

        report = with_table_blame(report, layout, baseline, alone)
    if not report.findings or settings.verdicts_only:
        return report
    from schedproof.proofs.hints.pipelines import with_pipeline_edits

    return with_pipeline_edits(
        report, layout, baseline, lambda copy: check(copy, settings.for_copies())
    )


def _check(
    layout: Layout,
    settings: Settings,
    *,
    live: LiveSchedule | None,
    baseline: Layout | None,
    p2p: str,
    memory: int | None,
    costs: PipelineCosts | None = None,
) -> Report:
    lowering = Lowering(layout, p2p)
    report = check_plan(lowering.plan, settings=settings, wording=PipelineWording(lowering))
    if baseline and report.claim("permutation").verdict is Verdict.PROVED:
        report = with_baseline(report, layout, baseline, settings)
    figures = [step_note(report, lowering, costs)] if costs else []
    report = _with_runtime_faults(report, layout, live)
    if memory is not None:
        report = with_memory(report, layout, live, memory)
    warnings = [*report.warnings, *unscaled_gradients(layout, live)]
    if report.verdict is not Verdict.REFUTED and not live:
        warnings += rejections(layout)
    if live:
        report = _with_doubts(report, live)
    notes = [_shape(layout), *figures, *layout.origin.notes, *report.notes]
    notes += _other_transports(report, lowering, settings)
    assumptions = [_transport(layout, p2p), _runtime(layout), *_unwrapped(layout, live)]
    if memory is not None:
        assumptions += memory_assumptions(layout)
    if live and live.own_step:
        assumptions.append(f"{live.name}'s own step() runs torch's step() once on every rank")
    # What is proved under a laxer transport than the first may still hang on NCCL.
    is_lax = layout.communicates and p2p != next(iter(TRANSPORTS))
    scope = (_transport(layout, p2p),) if is_lax else ()
    return replace(report, notes=notes, assumptions=assumptions, scope=scope, warnings=warnings)


def _read(schedule: object, inference: bool) -> tuple[Layout, LiveSchedule | None]:
    if isinstance(schedule, PipelineSchedule):
        return Layout(schedule, inference=inference), None
    live = read_live(schedule, inference=inference)
    return live.layout, live


def _with_runtime_faults(report: Report, layout: Layout, live: LiveSchedule | None) -> Report:
    """Every claim of the plan can hold while torch fails. Each such fault adds a refuted claim."""
    stages = counted(layout.stages, "stage")
    forwards = f"{counted(layout.microbatches, 'forward')} of the last stage"
    checks: dict[str, tuple[str, Callable[[], list[Finding]]]] = {
        "losses": (forwards, lambda: mixed_losses(layout)),
        "gradients": (stages, lambda: unreduced_gradients(layout, live)),
        "sharding": (stages, lambda: sharding_faults(layout)),
        "stages": ("this rank's stages", lambda: unfit_stages(live) if live else []),
    }
    for name, (covered, faults) in checks.items():
        if not unchecked(name, report.claims) and (findings := faults()):
            claim = Claim(claim=name, verdict=Verdict.REFUTED, engines=["graph"], covered=covered)
            report = amend(report, [claim], findings)
    return report


def _with_doubts(report: Report, live: LiveSchedule) -> Report:
    """Takes back what the object shows to be beyond the model, such as code of the user's."""
    claims = [claim.claim for claim in report.claims]
    if not live.stock_step:
        reason = f"{live.name} has a _step_microbatches of its own; {_TABLE_ALONE}"
        return withdraw(report, claims, reason, refutations=True)
    if live.custom:
        reason = f"{live.name} has a custom function for {listed(live.custom)}; {_TABLE_ALONE}"
        # No function can take the place of a send or a receive, so the plan's own faults stand.
        return withdraw(withdraw(report, PIPELINE, reason, refutations=True), claims, reason)
    if live.skips:
        reason = f"{skipping(live)}, and only transfers between neighbours are modelled"
        return withdraw(report, claims, reason)
    return report


def _shape(layout: Layout) -> str:
    """Only its reader can tell that a schedule lacks its whole last rank or microbatch."""
    form = "compute_comms" if layout.communicates else "compute_only"
    return (
        f"read {'from the loop that it runs' if layout.loop else f'as {form}'}"
        f"{' for inference' if layout.inference else ''}, with "
        f"{counted(len(layout.rows), 'rank')}, {counted(layout.stages, 'stage')} and "
        f"{counted(layout.microbatches, 'microbatch', 'microbatches')}"
    )


def _transport(layout: Layout, p2p: str) -> str:
    if layout.communicates:
        return f"the transport is p2p={p2p}: {TRANSPORTS[p2p].rules}"
    return (
        "torch adds the sends and receives in one order for all ranks, without defer_pp_recv, "
        f"so that the transport (p2p={p2p}) makes no difference"
    )


def _runtime(layout: Layout) -> str:
    if layout.loop:
        return f"every rank runs this loop with the same sizes, and {_INSIDE}"
    return (
        "each rank runs its row in order and skips idle cells, as torch's _PipelineScheduleRuntime "
        f"does, and {_INSIDE}"
    )


def _unwrapped(layout: Layout, live: LiveSchedule | None) -> list[str]:
    """torch raises if a stage under FSDP has no UNSHARD. A loop leaves that to FSDP's own hooks."""
    seen = {held.stage for held in live.held} if live else set()
    if layout.loop or not layout.communicates or len(layout.sharded | seen) == layout.stages:
        return []
    return ["no stage that lacks an UNSHARD is wrapped in FSDP"]


def _other_transports(report: Report, lowering: Lowering, settings: Settings) -> list[str]:
    """Says where a fault of the transfers goes away. It never does under the strictest."""
    if not lowering.layout.communicates or settings.verdicts_only:
        return []

    @cache
    def under(p2p: str) -> Report:
        return check_plan(Lowering(lowering.layout, p2p).plan, settings=settings)

    def escapes(claim: str, fault: str, names: list[str]) -> Iterator[str]:
        for p2p in (name for name in names if name != lowering.p2p):
            verdict = under(p2p).claim(claim).verdict
            if verdict is Verdict.PROVED:
                yield f"{fault} goes away under --p2p {p2p}, where {TRANSPORTS[p2p].rules}"
            elif verdict is Verdict.UNKNOWN:
                yield f"whether {fault} goes away under --p2p {p2p} is unknown"

    notes: list[str] = []
    if report.claim("deadlock-free").verdict is Verdict.REFUTED:
        notes += escapes("deadlock-free", "the deadlock", list(TRANSPORTS)[1:])
        notes = notes or ["the deadlock stays under every transport"]
    if report.claim("messages").verdict is Verdict.REFUTED:
        apart = [name for name, transport in TRANSPORTS.items() if transport.by_direction]
        notes += escapes("messages", "the mismatch", apart)
    return notes
