"""Scripts that start processes of their own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from schedproof import InputError, record, verify
from schedproof.recorder.launch import record_script
from tests.support.launching import assert_finished

SCRIPT = """\
import os, random, sys, torch, torch.distributed as dist, torch.multiprocessing as mp

def reduce(size=1):
    dist.all_reduce(torch.ones(size, device="cuda"))

def worker(rank, size, *args):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"tcp://127.0.0.1:1", rank=rank, world_size=size)
{worker}

if __name__ == "__main__":
{main}
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recorded(worker, main="mp.spawn(worker, (2,), 2)", nproc=2):
    parts = {"worker": worker, "main": main}
    parts = {name: textwrap.indent(textwrap.dedent(text), "    ") for name, text in parts.items()}
    Path("train.py").write_text(SCRIPT.format(**parts))
    return record_script(["train.py"], nproc)


def test_spawned_ranks_get_their_arguments_and_the_launcher_their_results():
    recording = recorded(
        """
        queue, token, shared = args
        assert (os.environ["TOKEN"], __name__) == (token, "__mp_main__")
        reduce()
        queue.put(token)
        shared[rank] = 1
        torch.save(rank, f"{rank}.pt")
        """,
        """
        os.environ["TOKEN"] = token = os.urandom(4).hex()
        queue, shared = mp.get_context("spawn").SimpleQueue(), torch.zeros(2).share_memory_()
        size = torch.cuda.device_count()
        ranks = mp.spawn(worker, (size, queue, token, shared), size, join=False)
        assert [queue.get(), queue.get()] == [token, token]
        while not ranks.join():
            pass
        assert (torch.load("1.pt"), shared.tolist()) == (1, [1, 1])
        """,
    )
    assert_finished(recording)
    assert verify(recording).verdict == "proved"
    assert [path.name for path in Path().iterdir()] == ["train.py"]


def test_the_script_chooses_the_world_size():
    recording = recorded("reduce()", nproc=1)
    assert (recording.world_size, verify(recording).verdict) == (2, "proved")


@pytest.mark.parametrize(
    ("method", "size", "verdict"),
    [
        ("spawn", "hash('loss') % 997", "refuted"),
        ("spawn", "int(torch.randint(997, ()))", "refuted"),
        pytest.param(
            "fork",
            "hash('loss') % 997 + int(torch.randint(997, ()))",
            "proved",
            marks=pytest.mark.nightly,
        ),
        pytest.param("fork", "random.randrange(997)", "refuted", marks=pytest.mark.nightly),
    ],
)
def test_children_differ_as_real_ones_do(method, size, verdict):
    main = f"""
        torch.manual_seed(0)
        random.seed(0)
        mp.start_processes(worker, (2,), 2, start_method={method!r})
        """
    assert verify(recorded(f"reduce(1 + {size})", main)).verdict == verdict


@pytest.mark.parametrize(
    ("worker", "main"),
    [("assert not rank, 'lost'", ""), ("reduce()", "raise ValueError('lost')")],
)
def test_a_failure_of_a_child_or_of_the_launcher_is_an_error(worker, main):
    with pytest.raises(InputError, match="lost"):
        verify(recorded(worker, f"mp.spawn(worker, (2,), 2)\n{main}"))


@pytest.mark.parametrize(
    ("main", "name"),
    [
        ("mp.spawn(worker, (2,), 2)", "a second `mp.spawn`"),
        ("mp.start_processes(worker, (2, mp.Queue()), 2, start_method='fork')", "forked ranks"),
        ("worker(0, 2)", "the process that spawned the ranks"),
    ],
)
def test_what_follows_the_spawn_is_not_passed_over(main, name):
    report = verify(recorded("reduce()", f"mp.spawn(worker, (2,), 2)\n{main}"))
    assert report.verdict == "unknown"
    assert name in str(report)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.nightly)])
def test_loader_workers_leave_the_trace_alone(method):
    def program(rank):
        loader = torch.utils.data.DataLoader(
            torch.arange(4.0), 2, num_workers=1, multiprocessing_context=method
        )
        for batch in loader:
            dist.all_reduce(batch.cuda())

    assert_finished(recording := record(program, 2))
    assert verify(recording).verdict == "proved"


def in_a_fork():
    child = torch.multiprocessing.get_context("fork").Process(target=dist.barrier)
    child.start()
    child.join()


def in_another_interpreter():
    code = "import torch.distributed as dist; dist.init_process_group('gloo', 'file:///nowhere')"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "communicate", [in_a_fork, pytest.param(in_another_interpreter, marks=pytest.mark.nightly)]
)
def test_a_child_that_communicates_on_its_own_is_named(communicate):
    def program(rank):
        dist.barrier()
        if rank:
            communicate()

    report = verify(record(program, 2))
    assert report.verdict == "unknown"
    assert "a child process that communicates on its own" in str(report)
