"""Which tasks of a queue the formula lets overlap."""

import pytest

from schedproof import Plan
from schedproof.proofs.problem import Undecided
from schedproof.proofs.smt import states
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.engine import model_of
from schedproof.proofs.smt.states import States


def queue(tasks, depth):
    return Plan.from_arrays(tasks, {"q": range(tasks)}, windows={"q": depth} if depth > 1 else {})


@pytest.mark.parametrize(
    ("depth", "in_order", "reach"), [(1, (), 1), (2, (), 2), (3, (), 3), (3, ["q"], 1)]
)
def test_a_task_follows_just_those_that_are_a_whole_window_ahead(depth, in_order, reach):
    reachable = States(queue(7, depth), in_order=in_order).reachable()

    def may_overlap(pairs):
        cases = " ".join(f"(and s{late} (not f{early}))" for early, late in pairs)
        return model_of(f"{reachable}(assert (or {cases}))", Budget(10)) is not None

    assert not may_overlap((early, late) for late in range(7) for early in range(late - reach + 1))
    assert all(may_overlap([(late - reach + 1, late)]) for late in (reach, 6))


@pytest.mark.parametrize(("depth", "turns"), [(1, 5), (2, 10), (4, 5)])
def test_a_queue_with_too_many_turns_is_refused(monkeypatch, depth, turns):
    monkeypatch.setattr(states, "_MOST_TURNS", turns)
    States(queue(5, depth))
    monkeypatch.setattr(states, "_MOST_TURNS", turns - 1)
    with pytest.raises(Undecided, match="too large for z3"):
        States(queue(5, depth))
