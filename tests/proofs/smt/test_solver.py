import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from schedproof import CheckerError
from schedproof.proofs.smt import solver
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.solver import solve

FERMAT = """(declare-const x Int)(declare-const y Int)(declare-const z Int)
    (assert (and (> x 0) (> y 0) (= (+ (* x x x) (* y y y)) (* z z z))))"""


@pytest.fixture(scope="module")
def z3_answers_once():
    """Here every question has to reach the child."""


def value_of(number):
    script = f"(declare-const x Int)(assert (= (+ x 1) {number}))"
    return solve(script, Budget(60), values=["x"]).values["x"] + 1


def test_models_give_integers_booleans_and_bit_vectors():
    script = """(declare-const i Int)(declare-const b Bool)(declare-const v (_ BitVec 4))
        (assert (and (= i (- 3)) b (= v #xf)))"""
    answer = solve(script, Budget(60), values=["i", "b", "v"])
    assert answer.values == {"i": -3, "b": 1, "v": 15}


def test_a_script_that_does_not_parse_is_never_unsat():
    with pytest.raises(CheckerError, match="rejected"):
        solve("(assert false)(assert undeclared)", Budget(60))


@pytest.fixture
def stopped():
    """The process that will get the next question, which cannot run."""
    solver.warm_up()
    process = solver._idle[-1]._process
    process.send_signal(signal.SIGSTOP)
    yield process
    process.send_signal(signal.SIGCONT)


def test_a_solver_that_ignores_its_time_limit_is_killed(stopped):
    answer = solve("(assert false)", Budget(0, timeout=0.2))
    assert answer == solver.Answer("unknown", reason="timeout")
    assert stopped.returncode == -signal.SIGKILL
    assert value_of(5) == 5


def test_a_question_that_meets_the_backstop_uses_up_its_steps(monkeypatch):
    monkeypatch.setattr(solver._Child, "ask", Mock(side_effect=queue.Empty))
    whole = Budget(3)
    assert solve("", whole.part(1)).reason == "timeout"
    assert whole.steps == Budget(2).steps


def test_an_interruption_ends_the_solver_and_is_no_answer(stopped, monkeypatch):
    monkeypatch.setattr(solver._Child, "ask", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        solve("", Budget(1))
    assert stopped.returncode == -signal.SIGKILL


def test_a_solver_that_closes_its_pipe_is_ended_and_gives_no_answer(stopped, monkeypatch):
    monkeypatch.setattr(solver._Child, "ask", Mock(return_value=None))
    answer = solve("", Budget(1))
    assert (answer.status, "process ended" in answer.reason) == ("unknown", True)
    assert stopped.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("status", "steps", "timeout", "reason"),
    [
        ("unknown", 4_999_999, None, "incomplete"),
        ("unknown", 5_000_000, None, "resource limit"),
        ("unknown", 5_000_000, 600, "incomplete"),
        ("unsat", 5_000_000, None, "incomplete"),
    ],
)
def test_only_an_unknown_at_the_limit_is_blamed_on_it(monkeypatch, status, steps, timeout, reason):
    ask = Mock(return_value={"status": status, "reason": "incomplete", "steps": steps})
    monkeypatch.setattr(solver._Child, "ask", ask)
    assert solve("", Budget(1, timeout)) == solver.Answer(status, reason=reason)
    question, seconds = ask.call_args.args
    assert question["limit"] == (None if timeout else 5_000_000)
    assert seconds <= (timeout or 50)


def test_a_hard_question_ends_after_the_same_steps_in_any_process():
    left = []
    for _ in range(2):
        solver._kill_idle()
        whole = Budget(1)
        assert solve(FERMAT, whole.part(0.05)) == solver.Answer("unknown", reason="resource limit")
        left.append(whole.steps)
    assert left[0] == left[1] == pytest.approx(Budget(0.95).steps, rel=0.01)


def test_an_answer_does_not_depend_on_how_long_the_solver_is_kept_waiting(stopped):
    """A stopped process is the extreme of a busy machine."""
    threading.Timer(0.3, stopped.send_signal, [signal.SIGCONT]).start()
    assert solve("(assert false)", Budget(0.001)).status == "unsat"


def test_the_process_is_kept_for_the_next_question(monkeypatch):
    child = Mock(**{"ask.return_value": {"status": "unsat", "steps": 7}})
    monkeypatch.setattr(solver, "_idle", [child])
    budget = Budget(1)
    assert solve("", budget).status == "unsat"
    assert (solver._idle, budget.steps) == ([child], Budget(1).steps - 7)


def test_a_budget_that_has_ended_asks_nothing():
    assert solve("(assert false)", Budget(0)) == solver.Answer("unknown", reason="resource limit")


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(value_of, range(20))) == list(range(20))


@pytest.mark.parametrize("banner", ["Welcome\n", "no line end", '{"status": "unsat"}\n'])
def test_what_python_prints_at_its_start_is_no_answer(banner, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(f"print({banner!r}, end='')")
    monkeypatch.syspath_prepend(tmp_path)
    solver._kill_idle()
    assert [value_of(5), value_of(6)] == [5, 6]
