"""Against a real `dask scheduler` and real `dask worker`s, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
from distributed import Client

from schedproof.running import cluster
from schedproof.running.outcome import WorkerLost
from schedproof.running.workers import run_all
from schedproof.specs.errors import InputError
from tests.support.cli import run, spawn
from tests.support.limits import PATIENCE
from tests.support.shared import ROOT
from tests.support.workers import SMALL, square, until

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def dask(tmp_path):
    """A scheduler, and `start(*names)` for workers that nothing restarts."""
    processes = {}
    contact = tmp_path / "scheduler.json"
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "DASK_TEMPORARY_DIRECTORY": str(tmp_path),
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",  # each death reaches our own retry
    }

    def launch(name, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", contact]
        processes[name] = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)

    def start(*names):
        for name in names:
            launch(name, "worker", "--no-nanny", "--nthreads", "1", "--name", name)
        # A worker is listed before it says that it runs, and gets no work until then.
        running = partial(
            client.run_on_scheduler, lambda dask_scheduler: len(dask_scheduler.running)
        )
        until(lambda: running() == len(names))

    try:
        launch("scheduler", "scheduler", "--port", "0")
        until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        with Client(address, set_as_default=False, timeout=PATIENCE) as client:
            yield SimpleNamespace(address=address, client=client, start=start, processes=processes)
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def test_each_point_is_reported_once_though_a_worker_is_killed(dask, tmp_path):
    dask.start("victim", "survivor")
    path = tmp_path / "results.jsonl"
    grid = [*SMALL, "--ep", "1,2,3,4", "--experts", "4,8", "--mode", "push,pull"]
    options = ["--scheduler", dask.address, "-o", path, "--format", "json"]
    # Stopped, it keeps what it is given, however slowly this test looks.
    dask.processes["victim"].send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        sweep = threads.submit(spawn, "sweep", "moe", *grid, *options, timeout=PATIENCE)
        until(lambda: any(dask.client.processing(workers=["victim"]).values()))
        dask.processes["victim"].kill()
        done = sweep.result()
    assert len(dask.client.nthreads()) == 1
    lines = [json.loads(line) for line in path.read_text().splitlines()[1:]]
    kept = [(*map(line["point"].get, ("ep", "experts", "mode")), line["verdict"]) for line in lines]
    assert sorted(kept) == [
        (ep, experts, mode, "error" if ep == 3 else "proved")
        for ep in (1, 2, 3, 4)
        for experts in (4, 8)
        for mode in ("pull", "push")
    ]
    reported = [(each["source"], each["verdict"]) for each in json.loads(done.stdout)["results"]]
    assert sorted(reported) == sorted((line["source"], line["verdict"]) for line in lines)
    assert done.returncode == 2 and "Traceback" not in done.stderr


@pytest.mark.nightly
def test_a_worker_in_another_folder_finds_a_pipelines_costs(dask, tmp_path, monkeypatch):
    dask.start("elsewhere")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.csv").write_text("0F0,0F1,0B0,0B1\n")
    (tmp_path / "costs.csv").write_text("1,2,4\n")
    options = ["--costs=costs.csv", "--memory=1", "--engine=graph", "--scheduler", dask.address]
    done = run("verify", "s.csv", *options)
    assert done.returncode == 1, done.stderr
    assert "a step of 14," in done.stdout and "holds 2 activations" in done.stdout


def test_work_that_cannot_finish_is_reported_and_never_waited_for(dask, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", PATIENCE)
    dask.start("a", "b")
    with pytest.raises(ValueError, match="invalid literal"):
        list(run_all(int, ["x"], scheduler=dask.address))
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "__version__", "0.0.1")
        with pytest.raises(InputError, match=r"worker has schedproof .*, and this is 0\.0\.1"):
            list(run_all(square, [1], scheduler=dask.address))

    [(index, lost)] = run_all(square, ["die"], scheduler=dask.address)
    assert index == 0 and "each Dask worker that ran it died" in lost.reason

    monkeypatch.setattr(cluster, "EMPTY_SECONDS", 0.5)
    empty = WorkerLost(f"{dask.address}: the cluster had no workers for 0.5 s")
    assert list(run_all(square, [1, 2], scheduler=dask.address)) == [(0, empty), (1, empty)]

    monkeypatch.setattr(cluster, "EMPTY_SECONDS", 60)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    held = partial(dask.client.run_on_scheduler, lambda dask_scheduler: len(dask_scheduler.tasks))
    until(lambda: held() == 0)
    with ThreadPoolExecutor() as threads:
        arrivals = threads.submit(list, run_all(square, [1, 2], scheduler=dask.address))
        until(lambda: held() == 2)
        dask.client.close()
        dask.processes["scheduler"].kill()
        arrived = arrivals.result()
    assert [index for index, lost in arrived if "scheduler was lost" in lost.reason] == [0, 1]


def refusal(address):
    done = run("sweep", "moe", *SMALL, "--scheduler", address)
    [line] = [line for line in done.stderr.splitlines() if not line.startswith("[")]
    assert (done.returncode, done.stdout) == (2, "")
    return line


def test_a_scheduler_that_is_not_there_takes_one_line(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    assert "address is empty" in refusal("")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert f"{address}: cannot reach a Dask scheduler" in refusal(address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "the extra schedproof[cluster]" in refusal(address)
