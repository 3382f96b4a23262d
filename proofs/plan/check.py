"""Checks a plan: runs the engines, compares them, replays their faults, and writes the report."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from schedproof.proofs.checker.engine import GraphEngine
from schedproof.proofs.checker.windows import WindowEngine
from schedproof.proofs.plan.coverage import coverage
from schedproof.proofs.plan.wording import Wording
from schedproof.proofs.problem import (
    Fault,
    NoBaselineOrder,
    PlanEngine,
    Problem,
    Undecided,
    Unordered,
)
from schedproof.proofs.replay.replayer import Replayer
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.engine import Z3Engine, size
from schedproof.proofs.smt.windows import WindowZ3Engine
from schedproof.specs.claims import PLAN, amend, unchecked, unknown
from schedproof.specs.errors import CheckerError
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints
from schedproof.specs.report import Claim, Report, Verdict
from schedproof.specs.text.prose import counted

ASSUMPTION = (
    "every queue keeps running, a signal makes its task's writes visible, "
    "and tasks touch only what they declare"
)
#: The size, of plan and baseline together, up to which `auto` asks Z3 too.
AUTO_Z3_SIZE = 6_000
#: Z3's effort, when the caller gives no timeout: as a second opinion, and on its own.
_Z3_EFFORT = {"auto": 10, "z3": 300}
#: For each claim.
MOST_FINDINGS = 6


@dataclass(frozen=True)
class _Outcome:
    """One engine's answer to one claim."""

    claim: Claim
    faults: list[Fault] = field(default_factory=list)
    #: Decided, or unknown by the claim's own definition, so that no other engine may differ.
    firm: bool = False


def check_plan(
    plan: Plan,
    *,
    against: Plan | None = None,
    serial: Ints | None = None,
    settings: Settings,
    wording: Wording | None = None,
) -> Report:
    """`serial` lists every task once, in an order that conflicting tasks must keep."""
    if serial is not None and not np.array_equal(np.sort(serial), np.arange(len(plan))):
        raise CheckerError("a serial order does not list every task once")
    problem = Problem(plan, against, serial)
    outcomes = {
        name: _outcomes(name, make(), settings)
        for name, make in _engines(problem, settings).items()
    }
    covered, replayer = coverage(problem), Replayer(problem)
    claims, evidence, notes = [], [], []
    for claim in PLAN:
        answers = {name: by_claim[claim] for name, by_claim in outcomes.items()}
        deciders, outcome = _agreed(claim, answers)
        claims.append(replace(outcome.claim, engines=deciders, covered=covered[claim]))
        faults = _distinct(outcome.faults)
        for fault in faults[:MOST_FINDINGS]:
            settings.progress(f"replaying a fault of {claim}")
            evidence.append(replayer.evidence(fault))
        if hidden := len(faults[MOST_FINDINGS:]):
            notes.append(f"{claim} has {counted(hidden, 'more cause')} of failure, not shown")
    if against and _memberships(against) != _memberships(plan):
        notes.append("the channels' queues differ from the baseline's; `messages` is about these")
    if against and (changed := _other_windows(plan, against)):
        notes.append(
            f"the ready windows differ from the baseline's, first at {changed[0]}; "
            "the claims are about this plan's own"
        )
    if evidence and settings.engine == "z3":
        notes.append("z3 shows one fault of each kind; the graph engine also counts them")
    findings = (wording or Wording()).findings(evidence)
    # One engine may have skipped a claim for want of a premise that the other then decided.
    return amend(Report(claims=[], assumptions=[ASSUMPTION], notes=notes), claims, findings)


def _memberships(plan: Plan) -> set[tuple[str, str]]:
    return {(channel, queue) for channel, queues in plan.channels.items() for queue in queues}


def _other_windows(plan: Plan, baseline: Plan) -> list[str]:
    """A pass that rebuilds a plan or renames a queue can lose a window that the device keeps."""

    def windows(each: Plan) -> set[tuple[str, int, bool]]:
        blocking = set(each.blocking)
        return {(queue, depth, queue in blocking) for queue, depth in each.windows.items()}

    return sorted(queue for queue, _, _ in windows(plan) ^ windows(baseline))


def _engines(problem: Problem, settings: Settings) -> dict[str, Callable[[], PlanEngine]]:
    """Made on demand, since an engine's time runs from when it is made."""
    engines: dict[str, Callable[[], PlanEngine]] = {}
    windowed = problem.plan.windows or (problem.baseline and problem.baseline.windows)
    graph, z3 = (WindowEngine, WindowZ3Engine) if windowed else (GraphEngine, Z3Engine)
    if settings.engine != "z3":
        engines["graph"] = lambda: graph(problem, settings.timeout)
    rows = size(problem.plan) + (size(problem.baseline) if problem.baseline else 0)
    if settings.engine == "z3" or (settings.engine == "auto" and rows <= AUTO_Z3_SIZE):
        effort = _Z3_EFFORT[settings.engine]
        engines["z3"] = lambda: z3(problem, Budget(effort, settings.timeout))
    return engines


def _outcomes(name: str, engine: PlanEngine, settings: Settings) -> dict[str, _Outcome]:
    outcomes: dict[str, _Outcome] = {}
    for claim in PLAN:
        if skipped := unchecked(claim, (outcome.claim for outcome in outcomes.values())):
            outcomes[claim] = _Outcome(skipped)
            continue
        settings.progress(f"{name}: {claim}")
        try:
            faults = getattr(engine, claim.replace("-", "_"))()
            verdict = Verdict.REFUTED if faults else Verdict.PROVED
            outcomes[claim] = _Outcome(Claim(claim=claim, verdict=verdict), faults, firm=True)
        except Undecided as why:
            firm = isinstance(why, NoBaselineOrder)
            outcomes[claim] = _Outcome(unknown(claim, str(why), why.remedy), firm=firm)
    return outcomes


def _distinct(faults: list[Fault]) -> list[Fault]:
    """A pair of tasks is shown once, even if it breaks several demands."""
    kept: dict[object, Fault] = {}
    for index, fault in enumerate(faults):
        kept.setdefault((fault.held, fault.other) if isinstance(fault, Unordered) else index, fault)
    return list(kept.values())


def _agreed(claim: str, answers: dict[str, _Outcome]) -> tuple[list[str], _Outcome]:
    """The engines that decided the claim, and the first one's outcome."""
    firm = {name: answer for name, answer in answers.items() if answer.firm}
    if len({answer.claim.verdict for answer in firm.values()}) > 1:
        views = ", and ".join(f"{name} says {each.claim.verdict}" for name, each in firm.items())
        raise CheckerError(f"the engines disagree on {claim}: {views}")
    outcome = next(iter((firm or answers).values()))
    return [] if outcome.claim.verdict is Verdict.UNKNOWN else list(firm), outcome
