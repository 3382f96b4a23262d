"""Checks a megakernel's runtime configs.

They lower to one plan, which gets the five claims, with `dependencies` also held to the serial
order. `core-placement` adds what a plan cannot say: each task is in the queue of its kind of
core, and the tasks of a matmul group run on different cores. The core that runs such a task
decides its share of the result, so two on one core leave a share uncomputed, and nothing hangs.
`event-table` holds when no wait or trigger would trap, and `rank-sizes` when all ranks were
planned for one layer.

A claim that rests on a descriptor or a header that differs from the kernel's declaration is
unknown. Left out: fences, the two barriers around a launch, and a second launch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from schedproof.proofs.plan.check import CLAIMS, check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.io.files import naming
from schedproof.specs.megakernel.config import ADD_WORDS, Core, RuntimeConfigC
from schedproof.specs.megakernel.image_folder import ImageFolder
from schedproof.specs.megakernel.lowering import Lowered, lower
from schedproof.specs.megakernel.moe import can_reuse_buffers
from schedproof.specs.megakernel.reading import Disagreement, Reading
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_PLACEMENT, _EVENTS, _SIZES = "core-placement", "event-table", "rank-sizes"
_MOST_FINDINGS = 6
_REST_ON_ACCESSES = ("race-free", "dependencies")
_REST_ON_SIGNALS = ("deadlock-free", *_REST_ON_ACCESSES, _PLACEMENT)
_ONE_LAUNCH = (
    "every rank has zeroed its counters before any task starts, and launches do not overlap"
)


def check_configs(
    configs: Iterable[RuntimeConfigC],
    against: Iterable[RuntimeConfigC] | None,
    settings: Settings,
    *,
    reuse_buffers: bool = False,
) -> Report:
    def lowered(ranks: Iterable[RuntimeConfigC], like: Lowered | None) -> Lowered:
        settings.progress(f"lowering the {'baseline' if like else 'runtime configs'}")
        complete = isinstance(ranks, ImageFolder)
        return lower(ranks, like=like, reuse_buffers=reuse_buffers, complete=complete)

    try:
        subject = lowered(configs, None)
    except Disagreement as disagreement:
        return _disagreeing(str(disagreement))
    with naming("the baseline"):
        baseline = None if against is None else lowered(against, subject)
    return check_lowered(subject, baseline, settings)


def check_lowered(subject: Lowered, baseline: Lowered | None, settings: Settings) -> Report:
    report = check_plan(
        subject.plan,
        against=baseline.plan if baseline else None,
        serial=subject.serial(),
        settings=settings,
    )
    layout = subject.reading.layout
    placement, misplaced = _placement(subject, report)
    events, overflows = _event_table(subject.reading)
    source = f"{layout.name}, {counted(subject.ranks, 'rank')}"
    sizes = Claim(claim=_SIZES, verdict=Verdict.PROVED, engines=["graph"], covered=source)
    report = replace(
        report,
        source=source,
        claims=[*report.claims, placement, events, sizes],
        findings=[*report.findings, *misplaced, *overflows],
        assumptions=[*report.assumptions, *layout.assumptions, _ONE_LAUNCH],
        notes=[*report.notes, *_notes_on_reuse(subject, report)],
    )
    unknown = {_SIZES: subject.reading.rank_doubts[0]} if subject.reading.rank_doubts else {}
    for doubt in subject.reading.doubts:
        for name in _REST_ON_SIGNALS if doubt.signals else _REST_ON_ACCESSES:
            unknown.setdefault(name, doubt.reason)
    for doubt in baseline.reading.doubts if baseline else ():
        unknown.setdefault("dependencies", f"in the baseline, {doubt.reason}")
    return _without(report, unknown)


def _notes_on_reuse(subject: Lowered, report: Report) -> Iterator[str]:
    if not subject.reuse_buffers:
        return
    if not can_reuse_buffers(subject.reading.layout):
        yield "only the MoE backward pass reuses a buffer, so reuse changes nothing here"
    elif report.claim("race-free").verdict is Verdict.REFUTED:
        yield (
            "with buffers reused, gate_grad overwrites the rows that w2_grad reads: it needs the "
            "GMM interleave, which puts w2_grad before act_grad on every cube core"
        )
    elif report.claim("dependencies").reason.startswith("the baseline"):
        yield (
            "the baseline reuses buffers too, and races without the GMM interleave; leave it out, "
            "since the serial order is always checked"
        )


def _disagreeing(how: str) -> Report:
    reason = f"not checked: it rests on {_SIZES}, which is refuted"
    claims = [
        Claim(claim=name, verdict=Verdict.UNKNOWN, reason=reason)
        for name in (*CLAIMS, _PLACEMENT, _EVENTS)
    ]
    claims.append(Claim(claim=_SIZES, verdict=Verdict.REFUTED, engines=["graph"]))
    hint = "plan every rank with the same sizes, and remove any image of an earlier run"
    finding = Finding(code="mismatched-ranks", claim=_SIZES, message=how, hint=hint)
    return Report(source="runtime configs", claims=claims, findings=[finding])


def _event_table(reading: Reading) -> tuple[Claim, list[Finding]]:
    findings = [
        Finding(
            code="event-overflow",
            claim=_EVENTS,
            tasks=[overflow.task] if overflow.task else [],
            message=overflow.what,
            count=overflow.uses,
            hint="use fewer events, as taller tiles may, or a larger event table",
        )
        for overflow in reading.overflows[:_MOST_FINDINGS]
    ]
    highest = max(int(wiring.triggers.max()) for wiring in reading.wirings)
    claim = Claim(
        claim=_EVENTS,
        verdict=Verdict.REFUTED if findings else Verdict.PROVED,
        engines=["graph"],
        covered=f"{ADD_WORDS}-word adds up to event {highest}, "
        f"in a table of {len(reading.wirings[0].thresholds)}",
    )
    return claim, findings


def _without(report: Report, reasons: dict[str, str]) -> Report:
    """Withdraws some claims, refuted ones too: their findings would rest on a guess."""
    claims = [
        Claim(claim=claim.claim, verdict=Verdict.UNKNOWN, reason=reasons[claim.claim])
        if claim.claim in reasons
        else claim
        for claim in report.claims
    ]
    findings = [finding for finding in report.findings if finding.claim not in reasons]
    return replace(report, claims=claims, findings=findings)


def _placement(subject: Lowered, report: Report) -> tuple[Claim, list[Finding]]:
    if (verdict := report.claim("permutation").verdict) is not Verdict.PROVED:
        reason = f"not checked: it rests on permutation, which is {verdict}"
        return Claim(claim=_PLACEMENT, verdict=Verdict.UNKNOWN, reason=reason), []
    layout, findings = subject.reading.layout, list(_misplaced(subject))
    groups = subject.ranks * sum(s.count // s.group for s in layout.stages if s.one_per_core)
    claim = Claim(
        claim=_PLACEMENT,
        verdict=Verdict.REFUTED if findings else Verdict.PROVED,
        engines=["graph"],
        covered=f"{counted(groups, 'matmul group')} on {counted(layout.cube_cores, 'cube core')}",
    )
    return claim, findings


def _misplaced(subject: Lowered) -> Iterator[Finding]:
    """At most one finding for each stage and cause. The queues must be a permutation."""
    plan, layout = subject.plan, subject.reading.layout
    queue_of = np.empty(len(plan), np.int64)
    queue_of[plan.slots.values] = plan.slots.owners()
    on_cube = queue_of % (layout.cube_cores + layout.vector_lanes) < layout.cube_cores
    by_rank = np.arange(len(plan)).reshape(subject.ranks, -1)
    for stage, rows in layout.spans():
        tasks = by_rank[:, rows].ravel()
        astray = tasks[on_cube[tasks] != (stage.queue is Core.CUBE)].tolist()
        if astray:
            name, kind = plan.ids[astray[0]], stage.queue.name.lower()
            core = plan.queue_names[queue_of[astray[0]]]
            yield Finding(
                code="misplaced-task",
                claim=_PLACEMENT,
                tasks=[name],
                message=f"{name} needs a {kind} core, but runs on {core}",
                count=len(astray),
                hint=f"keep the {stage.name} tasks in the {kind} queue",
            )
        elif stage.one_per_core:
            groups = tasks.reshape(-1, stage.group)
            groups = np.take_along_axis(groups, queue_of[groups].argsort(kind="stable"), axis=1)
            clashes = np.argwhere(np.diff(queue_of[groups]) == 0)
            for group, k in clashes[:1].tolist():
                first, second = (plan.ids[task] for task in groups[group, k : k + 2].tolist())
                core = plan.queue_names[queue_of[groups[group, k]]]
                yield Finding(
                    code="shared-core",
                    claim=_PLACEMENT,
                    tasks=[first, second],
                    message=f"{first} and {second} both run on {core}, so another core's share "
                    "of that matmul is never computed",
                    count=len(clashes),
                    hint=f"give a group's tasks queue positions that differ modulo {stage.group}",
                )
