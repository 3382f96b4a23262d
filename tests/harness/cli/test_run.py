import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.support.cli import run, spawn
from tests.support.launching import wait_until

SCRIPT = """\
import os, sys, time, torch, torch.distributed as dist
print("the script speaks", sys.argv[1:])
dist.init_process_group("nccl")
x = torch.ones(4, device="cuda")
work = dist.all_reduce(x, async_op=True)
if "race" in sys.argv:
    x += 1
work.wait()
if "raise" in sys.argv:
    raise ValueError("no such layer")
if "sleep" in sys.argv:
    torch.save(x, f"checkpoint{dist.get_rank()}.pt")
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("train.py").write_text(SCRIPT)


def test_only_the_report_is_on_standard_output_and_a_saved_run_verifies_alike():
    torchrun = ["--nnodes=1", "--nproc-per-node=2", "--master_port", "1", "--rdzv-id=7"]
    done = spawn("run", *torchrun, "--format=json", "--save=kept", "train.py", "-o", "x")
    (result,) = json.loads(done.stdout)["results"]
    assert (done.returncode, result["source"], result["verdict"]) == (0, "train.py", "proved")
    assert done.stderr.count("['-o', 'x']") == 2
    assert run("verify", "kept").returncode == 0


@pytest.mark.nightly
def test_a_projects_defaults_apply_and_it_can_accept_a_finding():
    Path("pyproject.toml").write_text('[tool.schedproof]\nformat = "github"\n')
    done = run("run", "-m", "train", "race")
    assert (done.returncode, "::error file=train.py,line=" in done.stdout) == (1, True)
    Path("pyproject.toml").write_text(
        '[[tool.schedproof.accept]]\ncode = "race"\nfile = "train.py"\nreason = "it is known"\n'
    )
    assert run("run", "-o", "report", "train.py", "race").returncode == 0
    assert "it is known" in Path("report").read_text()


@pytest.mark.nightly
def test_a_rank_that_raises_gives_status_2_and_its_traceback():
    done = run("run", "train.py", "raise")
    assert done.returncode == 2
    assert 'train.py", line 10, in <module>\n' in done.stderr
    assert "ValueError: no such layer" in done.stderr
    assert "recorder" not in done.stderr


@pytest.mark.parametrize(
    "stop",
    [
        signal.SIGINT,
        pytest.param(signal.SIGTERM, marks=pytest.mark.nightly),
        pytest.param(signal.SIGKILL, marks=pytest.mark.nightly),
    ],
)
def test_a_signal_leaves_no_process_and_no_file(stop, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    command = [sys.executable, "-m", "schedproof", "run", "--nproc", "1", "train.py", "sleep"]
    # A job in the background inherits an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        wait_until(Path("checkpoint0.pt").exists)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        errors = process.stderr.read()  # ends when the last of them has
    assert (process.returncode, len(family)) == (-stop, 2)
    wait_until(lambda: not any(map(is_alive, family)))
    assert [path.name for path in Path().iterdir()] == ["train.py"]
    assert list(temporary.glob("schedproof*")) == []
    if stop != signal.SIGKILL:
        assert f"rank 0: it was interrupted, at {Path.cwd()}/train.py:1" in errors


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Missing argument"),
        (["absent.py"], "absent.py: cannot run it: there is no such file"),
        (["--ranks", "0,x", "train.py"], "no list of ranks"),
        (["--ranks", "3-1", "train.py"], "no list of ranks"),
        (["--ranks", "0-999999999", "train.py"], "no rank 2"),
        (["--nnodes=2", "--nproc=4", "train.py"], "give --nproc 8 and no --nnodes"),
        (["--nnodes=2", "--nproc=8", "--ranks=16", "train.py"], "in a world of size 16"),
        (["--timeout", "0", "train.py"], "timeout must be"),
        (["--save", ".", "train.py"], "no part of a recording"),
        (["-o", "train.py", "train.py"], "would overwrite the script"),
        (["-o", "absent/report", "train.py"], "cannot write the report"),
    ],
)
def test_bad_arguments_are_refused_before_the_run(arguments, message):
    done = run("run", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert Path("train.py").read_text() == SCRIPT
