import pytest

from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Obligation, discharge
from schedproof.proofs.theorems import loops
from schedproof.proofs.theorems.table import prove_theorem
from schedproof.specs.fusion import expr


@pytest.mark.parametrize(
    ("theorem", "wrong"),
    [
        ("split-in-range", lambda a, b: a // b),
        ("split-needs-guard", lambda a, b: a // b + 1),
        ("split-commutes-with-merge", lambda a, b: a // b + 1),
        ("splits-compose", lambda a, b: a // b + 1),
        ("index-rules", lambda a, b: a // b),
    ],
)
def test_a_wrong_outer_extent_refutes_the_theorem(monkeypatch, theorem, wrong):
    monkeypatch.setattr(expr, "ceil_div", wrong)
    assert prove_theorem(theorem).verdict == "refuted"


@pytest.mark.parametrize("theorem", [loops.merge_in_range, loops.padding_in_range])
def test_the_theorem_needs_its_hypotheses(theorem):
    (each,) = theorem()
    weaker = Obligation(each.name, each.sentence, each.given[1:], each.goal)
    assert discharge(weaker, Budget(30)).verdict == "refuted"
