"""From the solver's answers to a kernel's claims. No solver is run."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from schedproof.core.fusion import ParallelType
from schedproof.core.fusion.ring import with_rings
from schedproof.proofs.fusion import check, ring
from schedproof.proofs.fusion.decide import Decider, Requirement
from schedproof.proofs.fusion.sites import NotModelled
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.obligations import Outcome
from schedproof.proofs.smt.solver import Answer
from schedproof.specs.claims import KERNEL
from schedproof.specs.fusion.expr import ONE, ZERO, const, evaluate, var
from schedproof.specs.fusion.loops import Barrier, LaunchCheck
from schedproof.specs.report import Finding, Verdict
from tests.support import kernels
from tests.support.ring_kernels import pipelined, specialized

PROVED, REFUTED = Outcome(Verdict.PROVED), Outcome(Verdict.REFUTED, {"n": 3})
UNKNOWN = Outcome(Verdict.UNKNOWN, reason="out of time")
CLAIMS = [name for name in KERNEL if name != "definition"]


@pytest.fixture
def solver(monkeypatch):
    """Gives each claim two requirements that are proved, unless a test lists other outcomes."""
    state = SimpleNamespace(outcomes={}, example=Answer("sat", {"n": 1}))

    class Scripted:
        def __init__(self, launch, timeout):
            state.launch, state.timeout = launch, timeout

        def example(self):
            return state.example

        def decide(self, requirement):
            return requirement.outcome

    def requirements_of(name):
        def requirements(program, **given):
            state.given = given
            for index, outcome in enumerate(state.outcomes.get(name, [PROVED, PROVED])):
                if isinstance(outcome, Exception):
                    raise outcome
                yield SimpleNamespace(sentence=f"{name} {index}", outcome=outcome)

        return requirements

    def finding(program, claim, requirement, values):
        return Finding(code="c", claim=claim, message=requirement.sentence, counterexample=values)

    monkeypatch.setattr(check, "Decider", Scripted)
    monkeypatch.setattr(check, "finding", finding)
    monkeypatch.setattr(check, "follows", requirements_of("definition"))
    for name in CLAIMS:
        monkeypatch.setitem(check._CLAIMS, name, requirements_of(name))
    return state


def checked(kernel=None, fusion=None, **settings):
    return check.check_kernel(kernel or kernels.vector_copy(), Settings(**settings), fusion)


def named(report, verdict):
    return [claim.claim for claim in report.claims if claim.verdict == verdict]


def test_a_proof_says_what_it_covered_and_assumed(solver):
    announced, kernel = [], kernels.vector_copy()
    report = checked(progress=announced.append)
    assert announced == named(report, "proved") == CLAIMS
    once = report.claim("once")
    assert (once.engines, once.covered) == (["z3"], "2 obligations on 1 store, for all sizes")
    assert report.notes == ["the launch checks pass with n = 1"]
    assert len(report.assumptions) == 2 + len(kernel.checks)
    solver.example = Answer("sat", {})
    assert checked().notes == []


def test_the_solver_may_assume_only_the_launch_checks_and_that_no_size_is_zero(solver):
    checked()
    size, *checks = solver.launch
    assert checks == [each.condition for each in kernels.vector_copy().checks]
    assert [bool(evaluate(size, {"T0_size0": n})) for n in (0, 1)] == [False, True]
    assert solver.timeout is None
    checked(timeout=7)
    assert solver.timeout == 7


def test_a_fusion_adds_its_own_claim(solver):
    assert named(checked(fusion="the fusion"), "proved") == [*CLAIMS, "definition"]
    assert solver.given == {"fusion": "the fusion"}


def test_the_first_counterexample_refutes_a_claim_and_takes_the_proofs_that_rest_on_it(solver):
    solver.outcomes["once"] = [UNKNOWN, REFUTED, REFUTED]
    report = checked()
    assert (named(report, "refuted"), report.claim("once").engines) == (["once"], ["z3"])
    assert named(report, "unknown") == ["reached", "race-free", "reads"]
    assert report.claim("reads").reason == "it rests on once, which is refuted"
    assert [(f.message, f.counterexample) for f in report.findings] == [("once 1", {"n": 3})]


def test_a_claim_can_be_refuted_without_its_premises_unless_the_kernel_is_ill_formed(solver):
    solver.outcomes = {"hoisted": [UNKNOWN], "reads": [REFUTED]}
    assert (named(checked(), "proved"), named(checked(), "refuted")) == (["defined"], ["reads"])
    solver.outcomes["defined"] = [UNKNOWN]
    report = checked()
    assert named(report, "unknown") == CLAIMS
    assert report.claim("reads").reason == "not checked: it rests on defined, which is unknown"


@pytest.mark.parametrize(
    ("outcomes", "reason"),
    [
        ([PROVED, UNKNOWN, UNKNOWN, PROVED], "whether vectors 1: out of time"),
        ([PROVED, NotModelled("a tensor core")], "not modelled: a tensor core"),
    ],
)
def test_one_requirement_that_is_not_decided_leaves_its_claim_unknown(solver, outcomes, reason):
    solver.outcomes["vectors"] = outcomes
    report = checked()
    assert (named(report, "unknown"), report.claim("vectors").reason) == (["vectors"], reason)


@pytest.mark.parametrize(("status", "words"), [("unsat", "no launch"), ("unknown", "Z3 found no")])
def test_nothing_is_proved_without_a_launch_that_passes(solver, status, words):
    solver.example = Answer(status)
    report = checked()
    assert (named(report, "unknown"), bool(report.assumptions)) == (CLAIMS, True)
    assert report.claims[0].reason.startswith(words)


def test_nothing_is_proved_of_a_kernel_that_plainly_never_launches(solver):
    kernel = kernels.vector_copy()
    empty = replace(kernel, inputs=(replace(kernel.inputs[0], shape=(ZERO,)),))
    assert "is always empty" in checked(empty).claim("reads").reason
    false = replace(kernel, checks=(LaunchCheck(const(1) < 0, "1 < 0"),))
    assert "it is false that 1 < 0" in checked(false).claim("reads").reason


@pytest.mark.parametrize(
    ("provable", "search", "no_witness", "verdict", "reason"),
    [
        ("shortcut", None, None, "proved", ""),
        ("guess", None, None, "proved", ""),
        ("", "unsat", None, "proved", ""),
        ("", "unknown", None, "unknown", "Z3 gave no answer (tired)"),
        ("", "sat", True, "refuted", ""),
        ("", "sat", False, "unknown", "no witness was found that works at all sizes"),
    ],
)
def test_guesses_that_fail_refute_a_requirement_only_if_no_witness_exists(
    provable, search, no_witness, verdict, reason
):
    n, k = var("n"), var("k")
    goals = {"shortcut": n < 9, "guess": n < 2}
    shortcut = Requirement("", "", (), goals["shortcut"])
    requirement = Requirement("", "", (), n < k, ({"k": const(2)},), shortcut)
    decider = Decider([], None)
    decider._proves = lambda given, goal: goal is goals.get(provable)
    decider._small = lambda *_: Answer(search, {"n": 1}, "tired")
    decider._no_witness = lambda *_: no_witness
    outcome = decider.decide(requirement)
    assert (outcome.verdict, outcome.reason) == (verdict, reason)


def test_an_answer_is_used_again_only_for_the_same_requirement():
    n, asked, decider = var("n"), [], Decider([], None)
    decider._proves = lambda given, goal: False
    decider._small = lambda given, goals, budget: asked.append(goals) or Answer("sat", {"n": 0})
    for bound in (1, 1, 2):
        outcome = decider.decide(Requirement("", "", (), n < bound))
        assert outcome == Outcome(Verdict.REFUTED, {"n": 0})
    assert asked == [[n < 1], [n < 2]]


@pytest.fixture
def rings(monkeypatch):
    """The outcomes of a ring's obligations, and the finding of a run if one is to go wrong."""
    state = SimpleNamespace(outcomes=[PROVED, PROVED], finding=None, limits=[])

    def obligations(plain, ringed):
        for index, outcome in enumerate(state.outcomes):
            yield "T1", SimpleNamespace(sentence=f"rule {index}", outcome=outcome)

    def discharge(obligation, budget):
        state.limits.append(budget)
        return obligation.outcome

    def failing_run(plain, ringed, values, budget):
        state.values = values
        return state.finding

    monkeypatch.setattr(ring, "Budget", lambda effort, timeout: (effort, timeout))
    for fake in (discharge, failing_run):
        monkeypatch.setattr(ring, fake.__name__, fake)
    state.use = lambda: monkeypatch.setattr(ring, "_obligations", obligations)
    return state


def ring_report(plain, ringed=None, **settings):
    return ring.check_rings(plain, ringed or with_rings(plain), Settings(**settings))


def test_a_ring_is_proved_if_each_obligation_is(rings):
    rings.use()
    announced = []
    report = ring_report(pipelined(), progress=announced.append)
    assert [(c.verdict, c.engines, c.covered) for c in report.claims] == [
        ("proved", ["z3"], "2 obligations on 1 ring, for any trip count"),
        ("proved", [], "no register sharing"),
    ]
    assert (announced, report.assumptions) == (["T1: rule 0", "T1: rule 1"], [])
    ring_report(pipelined(), timeout=7)
    assert rings.limits == [(20, None), (20, None), (20, 7), (20, 7)]


@pytest.mark.parametrize(
    ("outcomes", "doubt", "values"),
    [
        ([UNKNOWN, PROVED], "for T1, whether rule 0: out of time", {}),
        ([REFUTED, UNKNOWN], "for T1, it is false that rule 0", {"n": 3}),
    ],
)
def test_a_ring_in_doubt_is_refuted_only_by_a_run(rings, outcomes, doubt, values):
    rings.use()
    rings.outcomes, announced = outcomes, []
    claim = ring_report(pipelined(), progress=announced.append).claim("ring")
    assert (claim.verdict, claim.covered, rings.values) == ("unknown", "1 ring", values)
    assert claim.reason == f"{doubt}; no run that was tried went wrong"
    assert announced[-1] == "looking for a run that goes wrong"
    rings.finding = Finding(code="c", claim="ring", message="m", witness=["a run"])
    report = ring_report(pipelined())
    claim = report.claim("ring")
    assert (claim.verdict, claim.engines, claim.covered) == ("refuted", ["interpreter"], "1 ring")
    assert [finding.witness for finding in report.findings] == [[doubt, "a run"]]


def test_a_kernel_with_no_ring_must_be_the_plain_one(rings):
    plain = kernels.vector_copy()
    claim = ring_report(plain, plain).claim("ring")
    assert (claim.verdict, claim.covered) == ("proved", "no rings")
    for old, new in [(plain, replace(plain, body=(*plain.body, Barrier()))), (pipelined(),) * 2]:
        assert "is not the plain one" in ring_report(old, new).claim("ring").reason


def register_report(threads, *pairs, rows=ONE):
    plain = specialized(on=ParallelType.block_x, tile=256, registers=(64, 192))
    ringed = with_rings(plain)
    ((shared, at),) = ringed.rings.values()
    rings = {f"T{i}": (replace(shared, registers=pair), at) for i, pair in enumerate(pairs)}
    dimensions = {ParallelType.block_x: const(threads), ParallelType.block_y: rows}
    return ring_report(plain, replace(ringed, rings=rings, dimensions=dimensions))


@pytest.mark.parametrize(
    ("threads", "pairs", "verdict"),
    [
        (384, [(64, 216)], "proved"),
        (384, [(168, 168)], "proved"),
        (384, [(72, 216)], "proved"),
        (384, [(73, 216)], "refuted"),
        (384, [(64, 167)], "refuted"),
        (384, [(169, 167)], "refuted"),
        (256, [(255, 255)], "proved"),
        (512, [(128, 128)], "proved"),
        (128, [(64, 192)], "unknown"),
        (320, [(64, 192)], "unknown"),
        (384, [(64, 192), (64, 200)], "unknown"),
    ],
)
def test_registers_must_fit_the_blocks_budget(rings, threads, pairs, verdict):
    rings.use()
    report = register_report(threads, *pairs)
    claim = report.claim("registers")
    assert (claim.verdict, len(report.assumptions)) == (verdict, 1)
    assert (f"{threads} threads start with" in claim.covered) == (verdict != "unknown")
    (loader, compute), *_ = pairs
    wrong = {"threads": threads, "loader": loader, "compute": compute}
    assert [(f.counterexample, "keep loader" in f.hint) for f in report.findings] == (
        [(wrong, True)] if verdict == "refuted" else []
    )


def test_a_ring_that_shares_no_registers_is_left_out_of_the_budget(rings):
    rings.use()
    report = register_report(384, (64, 216), None)
    assert len(report.assumptions) == 1
    assert report.claim("registers").covered == (
        "384 threads start with 168 registers each, and ask for 63488 in all"
    )


def test_registers_are_not_proved_for_a_block_whose_size_is_not_constant(rings):
    rings.use()
    assert register_report(384, (64, 216), rows=var("n")).claim("registers").verdict == "unknown"
