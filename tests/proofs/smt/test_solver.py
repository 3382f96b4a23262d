import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from schedproof import CheckerError
from schedproof.proofs.smt import solver
from schedproof.proofs.smt.solver import solve


def value_of(number):
    script = f"(declare-const x Int)(assert (= (+ x 1) {number}))"
    return solve(script, values=["x"], seconds=60).values["x"] + 1


def test_models_give_integers_booleans_and_bit_vectors():
    script = """(declare-const i Int)(declare-const b Bool)(declare-const v (_ BitVec 4))
        (assert (and (= i (- 3)) b (= v #xf)))"""
    assert solve(script, values=["i", "b", "v"], seconds=60).values == {"i": -3, "b": 1, "v": 15}


def test_a_script_that_does_not_parse_is_never_unsat():
    with pytest.raises(CheckerError, match="rejected"):
        solve("(assert false)(assert undeclared)", seconds=60)


def test_a_solver_that_ignores_its_time_limit_is_killed():
    solver.warm_up()
    process = solver._idle[-1]._process
    os.kill(process.pid, signal.SIGSTOP)
    assert solve("(assert false)", seconds=0.2) == solver.Answer("unknown", reason="timeout")
    assert process.returncode == -signal.SIGKILL
    assert value_of(5) == 5


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(value_of, range(20))) == list(range(20))


@pytest.mark.parametrize("banner", ["Welcome\n", "no line end", '{"status": "unsat"}\n'])
def test_what_python_prints_at_its_start_is_no_answer(banner, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(f"print({banner!r}, end='')")
    monkeypatch.syspath_prepend(tmp_path)
    solver._kill_idle()
    assert [value_of(5), value_of(6)] == [5, 6]
