"""Checks a megakernel's runtime configs.

They lower to one plan, which gets the five claims, with `dependencies` also held to the serial
order. `core-placement` adds what a plan cannot say: each task is in the queue of its kind of
core, and the tasks of a matmul group run on different cores. The core that runs such a task
decides its share of the result, so two on one core leave a share uncomputed, and nothing hangs.

A claim that rests on a descriptor or a header that differs from the kernel's declaration is
unknown. Left out: fences, the two barriers around a launch, and a second launch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from schedproof.proofs.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.config import Core, RuntimeConfigC
from schedproof.specs.megakernel.lowering import Lowered, lower
from schedproof.specs.prose import counted
from schedproof.specs.report import Claim, Finding, Report, Verdict

_PLACEMENT = "core-placement"
_REST_ON_ACCESSES = ("race-free", "dependencies")
_REST_ON_SIGNALS = ("deadlock-free", *_REST_ON_ACCESSES, _PLACEMENT)
_ONE_LAUNCH = (
    "every rank has zeroed its counters before any task starts, and launches do not overlap"
)


def check_configs(
    configs: Sequence[RuntimeConfigC],
    against: Sequence[RuntimeConfigC] | None,
    settings: Settings,
) -> Report:
    settings.progress(f"lowering {counted(len(configs), 'runtime config')}")
    subject = lower(configs)
    try:
        baseline = None if against is None else lower(against, like=subject)
    except InputError as error:
        raise InputError(f"the baseline: {error}") from None
    report = check_plan(
        subject.plan,
        against=baseline.plan if baseline else None,
        serial=subject.serial(),
        settings=settings,
    )
    layout = subject.reading.layout
    claim, findings = _placement(subject, report)
    report = replace(
        report,
        source=f"{layout.name}, {counted(len(configs), 'rank')}",
        claims=[*report.claims, claim],
        findings=[*report.findings, *findings],
        assumptions=[*report.assumptions, *layout.assumptions, _ONE_LAUNCH],
    )
    unknown: dict[str, str] = {}
    for doubt in subject.reading.doubts:
        for name in _REST_ON_SIGNALS if doubt.signals else _REST_ON_ACCESSES:
            unknown.setdefault(name, doubt.reason)
    for doubt in baseline.reading.doubts if baseline else ():
        unknown.setdefault("dependencies", f"in the baseline, {doubt.reason}")
    return _without(report, unknown)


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
