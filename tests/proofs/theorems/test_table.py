from itertools import product
from types import SimpleNamespace

import pytest

from schedproof import Verdict
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Outcome, discharge
from schedproof.proofs.theorems import interleave, ratr, sink, table
from schedproof.proofs.theorems.table import THEOREMS, prove_theorem, selected
from schedproof.specs.errors import InputError
from schedproof.specs.numbers.integers import where
from tests.support.limits import sampled
from tests.support.mutants import broken_obligation, mutants

RATR_CASES = [
    (count, (count, ep, local, rank))
    for count, ep, local in product(range(14), range(1, 4), range(1, 4))
    for rank in range(ep)
    if ep == 1 or count < ep * local or count % (ep * local) < ep
]
INTERLEAVE_CASES = [(2 * e * c, (e * c, c)) for e, c in product(range(1, 5), repeat=2)]
SINK_CASES = [(n, (old, new)) for n in range(6) for new in range(n) for old in range(new + 1)]


@pytest.mark.parametrize("name", THEOREMS)
def test_the_theorem_is_proved(name):
    report = prove_theorem(name)
    assert report.verdict == "proved", str(report)
    assert all(claim.covered for claim in report.claims)


@pytest.mark.nightly
@pytest.mark.parametrize("seed", range(1, 10))
def test_every_theorem_is_proved_under_other_seeds(seed):
    assert all(prove_theorem(name, seed=seed) for name in THEOREMS)


@pytest.mark.parametrize(
    ("module", "name", "cases", "at_least"),
    [
        (ratr, "ratr_source", RATR_CASES, 35),
        (interleave, "interleave_source", INTERLEAVE_CASES, 20),
        (sink, "sunk_position", SINK_CASES, 12),
    ],
)
def test_each_mutant_that_is_no_permutation_is_refuted(monkeypatch, module, name, cases, at_least):
    original = getattr(module, name)
    assert broken_obligation(original, cases) is None
    judged = [(text, each, broken_obligation(each, cases)) for text, each in mutants(original)]
    wrong = [(text, mutant, broken) for text, mutant, broken in judged if broken]
    assert len(wrong) >= at_least
    for text, mutant, broken in sampled(wrong, every=4):
        monkeypatch.setattr(module, name, mutant)
        (obligation,) = (each for each in module.permutation() if each.name == broken)
        assert discharge(obligation, Budget(30)).verdict == "refuted", text


@pytest.mark.parametrize(
    ("theorem", "module", "name", "wrong"),
    [
        ("ratr-loses-tasks", ratr, "ratr_source", lambda slot, n, ep, local, rank: slot),
        ("ratr-distinct-peers", ratr, "ratr_source", lambda slot, n, ep, local, rank: slot),
        ("interleave-loses-tasks", interleave, "interleave_source", lambda slot, n, c: slot),
        ("interleave-keeps-cores", interleave, "interleave_source", lambda s, n, c: 2 * n - 1 - s),
        ("sink-keeps-edges", sink, "sunk_position", lambda p, old, new: where(p == old, new, p)),
    ],
)
def test_the_theorem_is_false_of_another_function(monkeypatch, theorem, module, name, wrong):
    monkeypatch.setattr(module, name, wrong)
    report = prove_theorem(theorem)
    assert report.verdict == "refuted"
    assert report.findings[0].counterexample


def test_names_select_theorems():
    assert selected([]) == list(THEOREMS)
    assert selected(["sink-permutation"] * 2) == ["sink-permutation"]
    with pytest.raises(InputError, match=r"'sink'; the theorems are ratr-permutation, "):
        selected(["sink"])


def test_a_report_has_each_obligations_outcome(monkeypatch):
    outcomes = {
        "holds": Outcome(Verdict.PROVED),
        "open": Outcome(Verdict.UNKNOWN, reason="why"),
        "fails": Outcome(Verdict.REFUTED, {"n": 3}),
    }
    stated = [SimpleNamespace(name=name, sentence=f"it {name}") for name in outcomes]
    asked = []

    def decided(obligation, budget, *, seed):
        asked.append((budget.steps, seed))
        return outcomes[obligation.name]

    monkeypatch.setitem(THEOREMS, "mixed", table.Theorem("all is well", lambda: stated))
    monkeypatch.setattr(table, "discharge", decided)
    report = prove_theorem("mixed", seed=2, seconds=3)
    assert asked == [(Budget(3).steps, 2)] * 3
    assert [(c.claim, c.verdict, c.engines, c.covered, c.reason) for c in report.claims] == [
        ("holds", "proved", ["z3"], "it holds", ""),
        ("open", "unknown", [], "it open", "why"),
        ("fails", "refuted", ["z3"], "it fails", ""),
    ]
    (finding,) = report.findings
    assert (finding.claim, finding.counterexample) == ("fails", {"n": 3})
    assert finding.message == "with n = 3, it is false that it fails"
    assert (report.source, report.notes) == ("mixed", ["the theorem: all is well"])
