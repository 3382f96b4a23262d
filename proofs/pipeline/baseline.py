"""Compares a schedule's work with its baseline's."""

from dataclasses import replace

from schedproof.proofs.pipeline.wording import BaselineWording
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend
from schedproof.specs.pipeline.actions import SHARDING, STAGE_WIDE, Action
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import Task
from schedproof.specs.report import Report, Verdict
from schedproof.specs.text.prose import counted


def with_baseline(report: Report, layout: Layout, baseline: Layout, settings: Settings) -> Report:
    """The work must be the baseline's. Its order adds nothing: the work gives every dependency.

    A pass is free to move stages, to split and join backwards, and to add communication, sharding
    and reductions.
    """
    wide = sorted(action for action in baseline.present if action.kind in STAGE_WIDE)
    # torch adds all of these to a `compute_only` table. A single rank's may be loaded either way.
    added = not layout.communicates and len(layout.rows) > 1
    # A loop leaves the sharding to FSDP's own hooks.
    implied = STAGE_WIDE if added else SHARDING if layout.loop else ()
    kept = (action for action in wide if action.kind in implied or action in layout.present)
    ours = [*_work(layout), *kept]
    theirs = [*_work(baseline), *wide]
    work = check_plan(
        _outline(ours), against=_outline(theirs), settings=settings, wording=BaselineWording()
    )
    if work.claim("permutation").verdict is not Verdict.PROVED:
        return work
    same = f", with the baseline's {counted(len(baseline.computation()) + len(wide), 'action')}"
    permutation = report.claim("permutation")
    return amend(report, [replace(permutation, covered=permutation.covered + same)])


def _work(layout: Layout) -> list[Action]:
    """`B` also stands for an `I` and its `W`."""
    return [
        Action(stage, kind, microbatch)
        for stage in range(layout.stages)
        for microbatch in range(layout.microbatches)
        for kind in ("F" if layout.inference else "FB")
    ]


def _outline(actions: list[Action]) -> Plan:
    names = list(map(str, actions))
    return Plan.from_tasks([Task(id=name) for name in names], {"actions": names})
