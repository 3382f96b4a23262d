from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Obligation, discharge
from schedproof.proofs.smt.symbolic import variables

x, y, z = variables("x y z")


def outcome(given, goal, effort=20):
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


def test_running_out_of_time_is_unknown():
    result = outcome([x > 0, y > 0, z > 0], x**3 + y**3 != z**3, effort=0.2)
    assert result.verdict == "unknown"
    assert "resource limit" in result.reason
