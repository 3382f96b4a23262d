"""From the solver's answers to a verdict. Each test says what the solver answers, in order."""

import pytest

from schedproof.proofs.smt import obligations, permutation
from schedproof.proofs.smt.obligations import Obligation, Outcome, discharge
from schedproof.proofs.smt.solver import Answer
from schedproof.proofs.smt.symbolic import variables
from schedproof.proofs.theorems import table
from schedproof.specs.report import Finding, Verdict

SAT, UNSAT, LOST = Answer("sat", {"n": 3}), Answer("unsat"), Answer("unknown", reason="tired")
(n,) = variables("n")
OBLIGATION = Obligation("big", "n is big", [n > 0], n > 5)


def script(monkeypatch, module, name, answers):
    """Gives the arguments of each call."""
    calls, answers = [], iter(answers)

    def answer(*arguments, **options):
        calls.append((*arguments, *options.values()))
        return next(answers)

    monkeypatch.setattr(module, name, answer)
    return calls


@pytest.mark.parametrize(
    ("answers", "verdict", "words"),
    [
        ([SAT], "refuted", ""),
        ([LOST], "unknown", "no answer (tired)"),
        ([UNSAT, SAT], "proved", ""),
        ([UNSAT, UNSAT], "unknown", "hypotheses never hold"),
        ([UNSAT, LOST], "unknown", "hypotheses can hold (tired)"),
    ],
)
def test_an_obligation_needs_no_counterexample_and_some_example(
    monkeypatch, answers, verdict, words
):
    calls = script(monkeypatch, obligations, "_search", answers)
    outcome = discharge(OBLIGATION, None)
    assert (outcome.verdict, words in outcome.reason) == (verdict, True)
    assert outcome.values == (SAT.values if verdict == "refuted" else {})
    assert [len(formulas) for formulas, *_ in calls] == [2, 1][: len(answers)]


def test_a_theorem_has_the_outcome_of_each_obligation(monkeypatch):
    outcomes = [
        Outcome(Verdict.PROVED),
        Outcome(Verdict.REFUTED, {"n": 3}),
        Outcome(Verdict.UNKNOWN, reason="tired"),
    ]
    calls = script(monkeypatch, table, "discharge", outcomes)
    monkeypatch.setitem(table.THEOREMS, "t", table.Theorem("all is big", lambda: [OBLIGATION] * 3))
    report = table.prove_theorem("t", seed=7)
    assert [(c.verdict, c.engines, c.covered, c.reason) for c in report.claims] == [
        ("proved", ["z3"], "n is big", ""),
        ("refuted", ["z3"], "n is big", ""),
        ("unknown", [], "n is big", "tired"),
    ]
    assert [(f.claim, f.counterexample) for f in report.findings] == [("big", {"n": 3})]
    assert (report.source, report.notes, calls[0][-1]) == ("t", ["the theorem: all is big"], 7)
    assert report.assumptions == ["integers do not overflow"]


FINDING = Finding(code="c", claim="permutation", message="m")


def permutation_report(monkeypatch, answers, small_case=None, function=lambda i, n: i):
    script(monkeypatch, permutation._Proof, "_try_small_cases", [small_case])
    script(monkeypatch, permutation._Proof, "_shrink", [FINDING])
    calls = script(monkeypatch, permutation, "satisfy", answers)
    report = permutation.prove_permutation(function, size=4)
    assert len(calls) == len(answers)
    return report


@pytest.mark.parametrize(
    ("answers", "verdict", "words"),
    [
        ([UNSAT] * 4 + [SAT], "proved", "for all n"),
        ([UNSAT] * 4 + [UNSAT], "unknown", "nothing to prove"),
        ([UNSAT] * 4 + [LOST], "unknown", "`given` can hold"),
        ([UNSAT, LOST, LOST, UNSAT], "unknown", "no position makes it divide by zero"),
        ([LOST, SAT], "refuted", "one counterexample"),
    ],
)
def test_a_permutation_needs_every_obligation_and_some_position(
    monkeypatch, answers, verdict, words
):
    report = permutation_report(monkeypatch, answers)
    (claim,) = report.claims
    assert (claim.verdict, words in claim.reason + claim.covered) == (verdict, True)
    assert claim.engines == ([] if verdict == "unknown" else ["z3"])
    assert report.findings == ([FINDING] if verdict == "refuted" else [])
    assert bool(report.assumptions) == (verdict == "proved")


def test_a_small_case_refutes_a_permutation_without_the_solver(monkeypatch):
    assert permutation_report(monkeypatch, [], FINDING).claims[0].engines == ["enumeration"]


def test_a_function_without_parameters_is_proved_for_each_position(monkeypatch):
    report = permutation_report(monkeypatch, [UNSAT] * 4 + [SAT], function=lambda i: i)
    assert report.claims[0].covered == "each position"
