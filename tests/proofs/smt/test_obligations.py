from types import SimpleNamespace

import pytest

from schedproof import CheckerError
from schedproof.proofs.smt import obligations
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Obligation, discharge, satisfy
from schedproof.proofs.smt.smtlib import script
from schedproof.proofs.smt.solver import Answer
from schedproof.proofs.smt.symbolic import negation, variables

x, y, z = variables("x y z")


def outcome(given, goal, effort=4):
    return discharge(Obligation("it", "it holds", given, goal), Budget(effort))


def test_a_true_goal_is_proved():
    assert outcome([y > 0], x // y * y <= x).verdict == "proved"


def test_a_false_goal_comes_with_values_that_fail_it():
    result = outcome([y != 0], x // y * y <= x)
    assert result.verdict == "refuted"
    a, b = result.values["x"], result.values["y"]
    assert a // b * b > a


def test_hypotheses_that_never_hold_prove_nothing():
    result = outcome([x > 0, y > 0, x * y < 0], x == 7)
    assert result.verdict == "unknown"
    assert "never hold" in result.reason


def test_running_out_of_steps_is_unknown():
    result = outcome([x > 0, y > 0, z > 0], x**3 + y**3 != z**3, effort=0.2)
    assert result.verdict == "unknown"
    assert "resource limit" in result.reason


SPENT, UNSAT = Answer("unknown", reason="resource limit"), Answer("unsat")
GAVE_UP = Answer("unknown", reason="incomplete")


@pytest.fixture
def z3(monkeypatch):
    """Stands in for Z3. It gives `answers` in turn, uses up each turn, and notes each question."""
    state = SimpleNamespace(answers=[], asked=[], text="")

    def solve(text, budget, *, values, seed, logic):
        state.asked.append((logic, budget.steps / Budget(1).steps, seed))
        state.text, answer = text, state.answers.pop(0)
        if answer is SPENT:
            budget.spend(budget.steps)
        if isinstance(answer, int):
            return Answer("sat", dict.fromkeys(values, answer))
        return answer

    monkeypatch.setattr(obligations, "solve", solve)
    return state


def test_encodings_take_turns_with_three_times_the_effort_and_a_new_seed(z3):
    z3.answers = [SPENT, Answer("unknown", reason="timeout"), SPENT, SPENT, SPENT, SPENT]
    assert satisfy([x * y == 7], Budget(14), seed=5) == SPENT
    first = [("linear", 1.5, 5), ("linear", 1.5, 5), ("nonlinear", 1.5, 5)]
    assert z3.asked == [*first, ("linear", 4.5, 6), ("linear", 4.5, 6), ("nonlinear", 2, 6)]


def test_an_encoding_that_gives_up_or_gives_false_values_is_not_asked_again(z3):
    z3.answers = [GAVE_UP, 1, SPENT, UNSAT]
    assert satisfy([x * y == 7], Budget(20)) == UNSAT
    assert z3.asked[2:] == [("nonlinear", 1.5, 0), ("nonlinear", 4.5, 1)]
    z3.answers = [GAVE_UP, 1]
    answer = satisfy([x * y == 7], Budget(20), encodings=["linear", "wide"])
    assert answer == GAVE_UP


def test_false_values_from_the_exact_encoding_are_a_bug(z3):
    z3.answers = [1]
    with pytest.raises(CheckerError, match="do not satisfy"):
        satisfy([x * y == 7], Budget(20), encodings=["native"])


def test_small_values_are_guessed_where_z3_finds_none(z3):
    z3.answers = [GAVE_UP, 3]
    result = outcome([x == y], x * y // 2 != 4)
    assert (result.verdict, result.values) == ("refuted", {"x": 3, "y": 3})
    assert [logic for logic, _, _ in z3.asked] == ["linear", "nonlinear"]
    assert z3.text == script([x == y, negation(x * y // 2 != 4), x == 3, y == 3], "native").text
    z3.answers = [SPENT, UNSAT]
    with pytest.raises(CheckerError, match="rejects the values"):
        outcome([x == y], x * y != 9)


def test_a_goal_that_z3_gives_up_on_is_not_proved_by_its_hypotheses_holding(z3):
    z3.answers = [GAVE_UP] * 4 + [1]
    result = outcome([x > 0], x >= 0)
    assert (result.verdict, result.reason) == ("unknown", "Z3 gave no answer (incomplete)")


def test_nothing_is_guessed_once_the_budget_has_ended(z3, monkeypatch):
    monkeypatch.setattr(obligations, "evaluate", None)
    assert outcome([x > 0], x >= 0, effort=0).verdict == "unknown"


def test_a_goal_is_not_proved_while_its_hypotheses_may_never_hold(z3):
    z3.answers = [UNSAT, SPENT]
    result = outcome([x > 0], x >= 0, effort=1)
    assert result.verdict == "unknown"
    assert "whether its hypotheses can hold (resource limit)" in result.reason


def test_each_question_of_an_obligation_gets_its_seed(z3):
    z3.answers = [SPENT, UNSAT, 100]
    proof = discharge(Obligation("it", "it holds", [x > 99], x > 0), Budget(20), seed=4)
    assert proof.verdict == "proved"
    assert z3.asked == [("linear", 1.5, 4)] * 3
