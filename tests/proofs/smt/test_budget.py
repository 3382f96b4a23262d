import math

import pytest

from schedproof.proofs.smt import budget as budgets
from schedproof.proofs.smt.budget import Budget

STEPS = Budget(1).steps


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(budgets, "time", clock := Clock())
    return clock


def test_effort_ends_by_steps_and_the_clock_is_only_a_distant_backstop(clock):
    spent, stuck = Budget(10), Budget(10)
    clock.now = 200
    spent.spend(10 * STEPS - 1)
    assert spent.ended == stuck.ended == ""
    spent.spend(1)
    assert spent.ended == "resource limit"
    clock.now = 230
    assert stuck.ended == "timeout"


def test_a_timeout_takes_the_place_of_the_effort_but_stages_still_end_by_steps(clock):
    budget = Budget(10, timeout=5)
    assert (budget.steps, budget.seconds) == (math.inf, 5)
    assert (budget.part(2).steps, budget.part(2).seconds) == (2 * STEPS, 5)
    clock.now = 5
    assert budget.ended == budget.part(2).ended == "timeout"


def test_a_part_draws_on_the_whole_and_never_exceeds_it():
    whole = Budget(4)
    part = whole.part(3)
    part.part(1).spend(2 * STEPS)
    assert (part.steps, whole.steps, whole.part(3).steps) == (STEPS, 2 * STEPS, 2 * STEPS)


def test_half_leaves_the_other_half(clock):
    whole = Budget(4)
    half = whole.half()
    half.spend(half.steps)
    assert (half.ended, whole.steps) == ("resource limit", 2 * STEPS)
    assert Budget(4, timeout=8).half().seconds == 4
