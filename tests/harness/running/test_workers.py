import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest

from schedproof.running.outcome import WorkerLost
from schedproof.running.workers import run_all
from schedproof.specs.errors import InputError
from tests.support.shared import ROOT
from tests.support.workers import running, square, until


def test_one_job_runs_here_and_loads_nothing_heavy():
    assert list(run_all(lambda _: os.getpid(), "ab")) == [(0, os.getpid()), (1, os.getpid())]
    code = (
        "import sys, schedproof.running.workers; print({'distributed', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_death_costs_only_its_own_item_and_only_if_it_repeats(tmp_path):
    lost = WorkerLost("its worker process died twice: it was killed, perhaps for lack of memory")
    arrived = sorted(run_all(square, [2, "die", 3, tmp_path / "once", 4], jobs=2))
    assert arrived == list(enumerate([4, lost, 9, "survived", 16]))
    assert multiprocessing.active_children() == []


def test_an_error_is_raised_in_the_caller_and_ends_the_workers():
    with pytest.raises(ValueError, match="invalid literal"):
        list(run_all(int, ["1", "x", "3"], jobs=2))
    assert multiprocessing.active_children() == []
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_no_items_and_no_jobs():
    assert list(run_all(square, [], jobs=2)) == []
    with pytest.raises(InputError, match="at least 1"):
        run_all(square, [1], jobs=0)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_caller_leaves_no_process(tmp_path, stop):
    marks = [tmp_path / "a", tmp_path / "b"]
    code = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from schedproof.running.workers import run_all; from tests.support.workers import linger;"
        "list(run_all(linger, sys.argv[1:], jobs=2))"
    )
    command = [sys.executable, "-c", code, *marks]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as caller:
        until(lambda: all(mark.exists() for mark in marks))
        family = psutil.Process(caller.pid).children(recursive=True)
        caller.send_signal(stop)
    assert caller.returncode == -stop and len(family) >= 4
    until(lambda: not any(map(running, family)), seconds=120)
