"""Checks a kernel that is not declared: `permutation` and `deadlock-free`, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from schedproof.proofs.blame.check import check_plan_with_blame
from schedproof.proofs.plan.wording import Wording, Words, stopped, stuck
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import MEGAKERNEL, PLAN, amend, unknown, withdraw
from schedproof.specs.megakernel.undeclared.lowering import lower_ranks
from schedproof.specs.megakernel.undeclared.reading import RankEvents
from schedproof.specs.plan import Plan
from schedproof.specs.report import Report, Verdict
from schedproof.specs.text.prose import counted, listed

if TYPE_CHECKING:
    from schedproof.specs.evidence import WaitCycle

_HANGS = "deadlock-free"
_NO_EVENTS = "there is nothing to prove: no task waits on an event or triggers one"
_LANES_DECIDE = (
    "it hangs if one vector core of each pair takes tasks, and is not known to if both do; which "
    "of the two holds is compiled into the kernel"
)


def check_undeclared(
    ranks: Sequence[RankEvents], baseline: Sequence[RankEvents] | None, settings: Settings, why: str
) -> Report:
    """`why` says what keeps the other claims from being checked."""
    source = f"{ranks[0].bodies.kernel}, {counted(len(ranks), 'rank')}"
    if not any(rank.has_events() for rank in ranks):
        claims = [unknown(name, _NO_EVENTS) for name in (*PLAN, *MEGAKERNEL)]
        return Report(source=source, claims=claims)
    report = _checked(ranks, baseline, settings)
    # Later doubts replace the reasons of earlier ones, so the gravest come last.
    for claims_in_doubt, field, refutations in (
        ([_HANGS], "blocking_doubts", False),
        ([_HANGS], "signal_doubts", True),
        ([_HANGS], "task_doubts", True),
        (["permutation"], "task_doubts", False),
    ):
        doubts = (f"rank {r.number}: {doubt}" for r in ranks for doubt in getattr(r.bodies, field))
        if doubt := next(doubts, None):
            report = withdraw(report, claims_in_doubt, doubt, refutations=refutations)
    others = [name for name in (*PLAN, *MEGAKERNEL) if name not in ("permutation", _HANGS)]
    assumptions = [
        "every queue keeps running",
        *(line for rank in ranks for line in rank.bodies.assumptions),
        "the task table describes the work and nothing else, and the ranks are in their order",
    ]
    return replace(
        amend(report, [unknown(name, "the kernel is not declared") for name in others]),
        source=source,
        notes=[*report.notes, f"{why}, so only its queues and events are checked"],
        assumptions=list(dict.fromkeys(assumptions)),
    )


def _checked(
    ranks: Sequence[RankEvents], baseline: Sequence[RankEvents] | None, settings: Settings
) -> Report:
    """Each of 2C lanes runs a part of one of C lanes, in the same order. So what cannot hang on C
    lanes cannot hang on 2C, and what hangs on 2C hangs on C."""

    def checked(*, most_lanes: bool) -> Report:
        plan = lower_ranks(ranks, most_lanes=most_lanes)
        against = lower_ranks(baseline, most_lanes=most_lanes) if baseline else None
        return check_plan_with_blame(
            plan, against=against, settings=settings, wording=_UndeclaredWording(plan)
        )

    report = checked(most_lanes=False)
    open_lanes = any(len(rank.workers) > 1 for rank in ranks)
    if not open_lanes or report.claim(_HANGS).verdict is not Verdict.REFUTED:
        return report
    wider = checked(most_lanes=True)
    if wider.claim(_HANGS).verdict is Verdict.REFUTED:
        return wider
    return withdraw(report, [_HANGS], _LANES_DECIDE, refutations=True)


@dataclass(frozen=True)
class _UndeclaredWording(Wording):
    plan: Plan

    def cycle(self, seen: "WaitCycle") -> Words:
        """Names the tasks that wait on an event which cannot be reached without them."""
        plan, link = self.plan, seen.links[0]
        event = plan.events.index(link.event)
        signallers = plan.signals.task[plan.signals.event == event]
        both = signallers[np.isin(signallers, plan.waits.task[plan.waits.event == event])]
        if len(seen.links) > 1 or link.supply - len(both) >= link.needed:
            return super().cycle(seen)
        names = [plan.ids[task] for task in both.tolist()]
        return Words(
            f"{link.task} waits on {link.event}, which needs signals from tasks that wait on it "
            f"too{stuck(seen)}",
            [
                stopped(link),
                f"these both wait on that event and signal it: {listed(names)}",
                f"all other tasks together bring it to only {link.supply - len(both):,}",
            ],
            "no order of the queues helps, since the event's threshold counts the signals of the "
            "very tasks that wait on it; those that must follow them need an event of their own",
        )
