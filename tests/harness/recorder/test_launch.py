"""Ranks are what torchrun would make of them, and each way of ending is told."""

import functools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist

from schedproof import InputError, record, verify
from schedproof.recorder import launch
from schedproof.recorder.launch import record_script
from schedproof.specs.recording.events import Freed, Started
from tests.support.launching import assert_finished


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(function, world_size=2, **options):
    def program(rank):
        Path(f"{rank}.json").write_text(json.dumps(function(rank)))

    recording = record(program, world_size, allow_writes=True, **options)
    assert_finished(recording)
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in recording.ranks]


def reduce(size=1):
    dist.all_reduce(torch.ones(size, device="cuda"))


def count(recording, kind):
    return [sum(isinstance(e, kind) for e in trace.events) for trace in recording.ranks.values()]


def draws(rank):
    on_device = torch.rand(1, device="cuda").item()
    return [hash("loss"), torch.rand(1).item(), on_device, np.random.rand(), random.random()]


def test_ranks_differ_in_hashes_and_generators_and_a_run_repeats():
    first, second = answers(draws)
    assert all(a != b for a, b in zip(first, second, strict=True))
    assert answers(draws) == [first, second]


@pytest.mark.nightly
def test_a_hash_seed_that_the_user_chose_is_kept(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    real = int(subprocess.check_output([sys.executable, "-c", "print(hash('loss'))"]))
    assert answers(lambda rank: hash("loss")) == [real, real]


def test_a_warm_server_follows_the_environment_and_the_folder(monkeypatch):
    def look(rank):
        return [os.getppid(), os.environ.get("FLAVOUR"), Path.cwd().name]

    monkeypatch.setenv("FLAVOUR", "sour")
    ((server, flavour, _),) = answers(look, 1)
    monkeypatch.delenv("FLAVOUR")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert (flavour, answers(look, 1)) == ("sour", [[server, None, "other"]])


def test_a_subset_knows_its_place_in_a_large_world():
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")
    (found,) = answers(lambda rank: [os.environ[name] for name in names], 256, ranks=[1])
    assert found == ["1", "256", "1", "8", "0"]


@pytest.mark.parametrize("module", [False, True])
def test_a_script_starts_as_python_would_start_it(module):
    Path("sub").mkdir()
    Path("sub/train.py").write_text(
        "import sys, pickle\nclass Own: pass\npickle.dumps(Own())\n"
        "open('seen', 'w').write(repr([__name__, __file__, sys.argv, sys.path]))"
    )
    argv = ["sub.train" if module else "sub/train.py", "--lr", "a b"]
    subprocess.run([sys.executable, *["-m"] * module, *argv], check=True)
    real = Path("seen").read_text()
    Path("seen").unlink()
    assert_finished(record_script(argv, 1, module=module, allow_writes=True))
    assert Path("seen").read_text() == real


def test_the_recorder_opens_no_port():
    def ports(rank):
        reduce()
        process = psutil.Process()
        return [len(each.net_connections("inet")) for each in (process, process.parent())]

    assert answers(ports) == [[0, 0], [0, 0]]


def test_threads_and_exit_handlers_are_recorded_but_not_the_shutdown():
    Path("train.py").write_text(
        "import atexit, threading, time, torch, torch.distributed as dist\n"
        "dist.init_process_group('nccl')\n"
        "x = torch.ones(1, device='cuda')\n"
        "atexit.register(dist.all_reduce, x)\n"
        "threading.Timer(0.05, dist.all_reduce, [x]).start()\n"
        "raise SystemExit(0)"
    )
    assert_finished(recording := record_script(["train.py"], 2))
    assert (count(recording, Started), count(recording, Freed)) == ([2, 2], [0, 0])


def test_a_collection_during_a_look_at_the_threads_does_not_stall_the_rank():
    def program(rank):
        import gc

        from schedproof.recorder.distributed.link import link

        for threshold in range(1, 30):
            done = threading.Event()
            for _ in range(4):  # the look allocates a frame for each
                threading.Thread(target=done.wait).start()
            gc.collect(0)
            gc.disable()
            garbage = [threading.local()]  # freeing it takes the lock on the list of threads
            garbage.append(garbage)
            del garbage
            gc.set_threshold(threshold)
            gc.enable()
            link._resting_places()
            done.set()

    assert_finished(record(program, 1, backend=None, timeout=60))


def test_an_abrupt_exit_with_status_0_keeps_the_whole_trace():
    def program(rank):
        reduce()
        os._exit(0)

    assert_finished(recording := record(program, 2))
    assert count(recording, Started) == [1, 1]


def raises():
    raise ValueError("no such layer")


def exits():
    sys.exit(3)


def exits_abruptly():
    os._exit(4)


def aborts():
    os.abort()


def is_killed():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        (raises, ["in raises", "ValueError: no such layer"]),
        (exits, ["in exits", "SystemExit: 3"]),
        (exits_abruptly, ["in exits_abruptly", "status 4"]),
        (aborts, ["in aborts", "Abort"]),
        (is_killed, ["SIGKILL"]),
    ],
)
def test_a_rank_that_fails_is_an_error_that_says_where(fail, words):
    def program(rank):
        reduce()
        if rank:
            fail()
        reduce()

    recording = record(program, 2)
    assert recording.ranks[1].ending == "failed"
    with pytest.raises(InputError, match="rank 1") as error:
        verify(recording)
    assert [word for word in words if word not in str(error.value)] == []
    assert "run_rank" not in str(error.value)


def spins(rank):
    while True:
        pass


def holds_the_interpreter(rank):
    sum(range(10**15))


@pytest.mark.parametrize(
    "program", [spins, pytest.param(holds_the_interpreter, marks=pytest.mark.nightly)]
)
def test_a_rank_that_never_ends_meets_the_limit_on_time(program):
    (trace,) = record(program, 1, backend=None, timeout=2).ranks.values()
    assert trace.ending == "limit"
    assert "limit of 2 s" in trace.detail
    assert f"in {program.__name__}" in trace.detail


def test_the_report_tells_a_rank_that_spins_from_one_that_waits_for_it():
    def program(rank):
        reduce()
        if rank:
            spins(rank)
        dist.barrier()

    report = verify(record(program, 2, timeout=3))
    limit = "the run went past the limit of 3 s (see --steps and --timeout)"
    assert {claim.reason for claim in report.claims} == {f"ranks 0 and 1 had to be ended: {limit}"}
    waiting, spinning = report.notes
    assert waiting.startswith(f"rank 0 stood at {__file__}:")
    assert waiting.endswith("waiting for other ranks")
    assert spinning.startswith(f"rank 1 stood at {__file__}:")
    assert " in spins (called from test_launch.py:" in spinning


def test_a_rank_that_stops_in_the_middle_of_a_message_meets_the_limit_on_time():
    def program(rank):
        from schedproof.recorder.distributed.link import link

        os.write(link._connection.fileno(), b"\0\0")
        spins(rank)

    assert record(program, 1, backend=None, timeout=2).ranks[0].ending == "limit"


def test_a_trace_with_a_gap_is_an_error_whatever_the_script_catches():
    def program(rank):
        from schedproof.recorder.trace import trace

        whole, trace.file = trace.file, Path(os.devnull).open("rb")  # noqa: SIM115
        reduce()
        with suppress(OSError):
            trace.flush()
        trace.file = whole
        reduce()

    with pytest.raises(InputError, match="its trace cannot be written"):
        verify(record(program, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_script_whose_name_is_not_utf_8_is_recorded():
    Path(name := os.fsdecode(b"tr\xe4in.py")).write_text(
        "import torch.distributed as dist\ndist.init_process_group('gloo')\ndist.barrier()"
    )
    assert verify(record_script([name], 2)).verdict == "proved"


def test_an_endless_loop_meets_the_limit_on_events_and_is_not_proved():
    def endless(rank):
        while True:
            reduce()

    recording = record(endless, 2, max_events=1000)
    details = [trace.detail for trace in recording.ranks.values() if trace.ending == "limit"]
    assert "limit of 1,000 events" in details[0]
    assert "in endless" in details[0]
    assert verify(recording).verdict == "unknown"


def test_a_rank_that_skips_the_first_call_is_named_in_plain_words():
    deadlock = verify(record(lambda rank: rank or reduce(), 2)).findings[-1]
    assert deadlock.where["rank 0's creation of a communicator"].startswith(__file__)


def test_steps_end_an_endless_loop():
    def endless(rank):
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        while True:
            reduce()
            optimizer.step()

    recording = record(endless, 2, steps=3)
    assert (count(recording, Started), verify(recording).verdict) == ([3, 3], "proved")


@pytest.mark.nightly
def test_a_rank_that_polls_for_a_failed_one_is_stopped():
    def program(rank):
        while not rank:
            time.sleep(0.1)
        raises()

    assert [trace.ending for trace in record(program, 2).ranks.values()] == ["stopped", "failed"]


def test_no_child_outlives_the_run():
    def program(rank):
        alone = sys.platform == "linux"
        return [subprocess.Popen(["sleep", "600"], start_new_session=s).pid for s in (False, alone)]

    assert [psutil.pid_exists(pid) for pid in answers(program, 1)[0]] == [False, False]


def test_record_works_off_the_main_thread_and_takes_a_partial():
    def program(size, rank):
        reduce(size)

    made = []
    thread = threading.Thread(target=lambda: made.append(record(functools.partial(program, 2), 2)))
    thread.start()
    thread.join()
    assert (made[0].source, verify(made[0]).verdict) == ("program", "proved")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world_size": 0}, "world size must be a positive"),
        ({"world_size": 256}, "choose some with --ranks"),
        ({"world_size": 10**12, "ranks": [0]}, "at most 1,048,576"),
        ({"ranks": [2]}, "no rank 2 in a world of size 2"),
        ({"ranks": []}, "is empty"),
        ({"steps": 0}, "steps must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"function": 3}, "needs a function"),
        ({"function": functools.partial(print, threading.Lock())}, "cannot be sent"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        record(**{"function": print, "world_size": 2, **options})


def test_without_torch_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(launch, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs torch: pip install 'schedproof\[torch\]'"):
        record(print, 2)
