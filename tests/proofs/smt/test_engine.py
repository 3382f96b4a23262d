"""The corners of the `z3` engine that random plans seldom reach. The oracle judges the rest."""

import pytest

from schedproof import Plan, Task, verify
from schedproof.proofs.plan import check
from schedproof.proofs.smt import clashes, engine
from schedproof.proofs.smt.solver import Answer

PAIR = Plan.from_tasks([Task("a", writes=["x"]), Task("b", reads=["x"])], {"0": ["a", "b"]})


def reasons(plan, against=None, **options):
    report = verify(plan, against, "z3", **options)
    return [claim.reason for claim in report.claims if claim.reason]


def test_nothing_is_proved_once_the_steps_are_spent(monkeypatch):
    monkeypatch.setitem(check._Z3_EFFORT, "z3", 1e-6)
    assert "z3 reached its resource limit" in reasons(PAIR)[0]
    assert reasons(PAIR, timeout=600) == []


@pytest.mark.parametrize(
    ("reason", "shown"), [("timeout", "z3 ran out of time"), ("odd", "z3 gave up (odd)")]
)
def test_no_answer_is_no_proof(monkeypatch, reason, shown):
    monkeypatch.setattr(engine, "solve", lambda *_, **__: Answer("unknown", reason=reason))
    assert shown in reasons(PAIR)[0]


def test_a_plan_or_a_baseline_past_the_limit_is_unknown(monkeypatch):
    larger = Plan.from_tasks([*PAIR.tasks(), Task("c")], {"0": ["a", "b", "c"]})
    assert engine.size(PAIR) == 6
    monkeypatch.setattr(engine, "_MOST_ROWS", 6)
    assert reasons(PAIR) == []
    assert "too large for z3" in reasons(larger)[0]
    assert "too large for z3" in reasons(PAIR, larger)[0]


def test_accesses_past_the_limit_are_unknown(monkeypatch):
    monkeypatch.setattr(clashes, "_MOST_TOUCHES", 2)
    assert reasons(PAIR) == []
    monkeypatch.setattr(clashes, "_MOST_TOUCHES", 1)
    assert "too large for z3" in reasons(PAIR)[0]
