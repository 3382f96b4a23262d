"""`core-placement`: each task is on its kind of core, and a matmul group's are on different ones.

The core that runs a task of such a group decides its share of the result. So two on one core leave
a share uncomputed, and nothing hangs.
"""

from collections.abc import Iterator

import numpy as np

from schedproof.specs.claims import amend, unchecked, withdraw
from schedproof.specs.megakernel.config import Core
from schedproof.specs.megakernel.lowering import LoweredConfigs
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_CLAIM = "core-placement"


def with_placement(report: Report, subject: LoweredConfigs) -> Report:
    if skipped := unchecked(_CLAIM, report.claims):
        return amend(report, [skipped])
    layout, findings = subject.reading.layout, list(_misplaced(subject))
    groups = subject.ranks * sum(s.count // s.group for s in layout.stages if s.one_per_core)
    claim = Claim(
        claim=_CLAIM,
        verdict=Verdict.REFUTED if findings else Verdict.PROVED,
        engines=["graph"],
        covered=f"{counted(groups, 'matmul group')} on {counted(layout.cube_cores, 'cube core')}",
    )
    report = amend(report, [claim], findings)
    # The worker loop leaves a PUT's signal to its body, which only a vector core can run.
    if astray := next((each for each in findings if each.code == "misplaced-task"), None):
        report = withdraw(report, ["deadlock-free"], f"{astray.message}, and may never signal")
    return report


def _misplaced(subject: LoweredConfigs) -> Iterator[Finding]:
    """At most one finding for each stage and cause. The queues must be a permutation."""
    plan, layout = subject.plan, subject.reading.layout
    queue_of = np.empty(len(plan), np.int64)
    queue_of[plan.slots.values] = plan.slots.owners()
    wirings = subject.reading.wirings
    on_cube = np.array([w.core is Core.CUBE for wiring in wirings for w in wiring.workers])[
        queue_of
    ]
    by_rank = np.arange(len(plan)).reshape(subject.ranks, -1)
    for stage, rows in layout.spans():
        tasks = by_rank[:, rows].ravel()
        astray = tasks[on_cube[tasks] != (stage.queue is Core.CUBE)].tolist()
        if astray:
            name, kind = plan.ids[astray[0]], stage.queue.name.lower()
            core = plan.queue_names[queue_of[astray[0]]]
            yield Finding(
                code="misplaced-task",
                claim=_CLAIM,
                tasks=[name],
                message=f"{name} needs a {kind} core, but runs on {core}",
                count=len(astray),
                hint=f"keep the {stage.name} tasks in the {kind} queue",
            )
        elif stage.one_per_core:
            groups = tasks.reshape(-1, stage.group)
            groups = np.take_along_axis(groups, queue_of[groups].argsort(kind="stable"), axis=1)
            clashes = np.argwhere(np.diff(queue_of[groups]) == 0)
            if len(clashes):
                group, k = clashes[0].tolist()
                first, second = (plan.ids[task] for task in groups[group, k : k + 2].tolist())
                core = plan.queue_names[queue_of[groups[group, k]]]
                in_turn = all(wiring.dealt_in_turn for wiring in wirings)
                yield Finding(
                    code="shared-core",
                    claim=_CLAIM,
                    tasks=[first, second],
                    message=f"{first} and {second} both run on {core}, so another core's share "
                    "of that matmul is never computed",
                    count=len(clashes),
                    hint=f"give a group's tasks queue positions that differ modulo {stage.group}"
                    if in_turn
                    else "give each cube core's worker queue one task of every group",
                )
