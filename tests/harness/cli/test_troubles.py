"""Signals, a full disk, a closed pipe and a stuck solver, for each command in a real process.

`started` also checks that each run leaves no process behind.
"""

import json
import os
import time
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import psutil
import pytest

from schedproof.specs.megakernel.image_folder import image_name
from tests.support.plans import document, saved
from tests.support.troubles import finished, outcome, signal_at_rename, started, stuck_solver
from tests.support.workers import SMALL, until

LAYER = f"moe {' '.join(SMALL)} --ep 2 --experts 4"
MODEL = {"model_type": "llama", "hidden_size": 32, "intermediate_size": 48, "vocab_size": 64}
MODEL |= {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
COMMANDS = {
    "verify": "verify a.json",
    "verify-o": "verify a.json -o out/old.json",
    "verify-jobs": "verify a.json b.json --jobs 2",
    "plan": f"plan {LAYER} -o out/old.json",
    "images": f"plan {LAYER} --images out",
    "new-images": "plan mhc --tokens 64 --cube-cores 2 --images out/new/images",
    "prove": "prove sink-permutation",
    "smtlib": "prove sink-permutation --smtlib out",
    "show": "show a.json -o out/old.json",
    "sweep": f"sweep {LAYER} --ep 1 --jobs 2",
    "inline": "inline model --tp 2 -o out/bundle",
    "explain": "explain",
    "help": "plan moe --help",
    "version": "--version",
}
OLD = {"old.json": b"old", image_name(0): b"old", image_name(2): b"old"}


def cases(quick, nightly):
    def case(each, *marks):
        values = each if isinstance(each, tuple) else (each,)
        name = "-".join(getattr(value, "name", str(value)) for value in values)
        return pytest.param(*values, id=name, marks=marks)

    return [*map(case, quick), *(case(each, pytest.mark.nightly) for each in nightly)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in {
        "a.json": document(),
        "b.json": document(),
        "model/config.json": MODEL,
    }.items():
        saved(Path(name), data)
    Path("out").mkdir()
    for name, content in OLD.items():
        Path("out", name).write_bytes(content)


def outputs():
    return {path.name: path.is_file() and path.read_bytes() for path in Path("out").iterdir()}


def words(command):
    return COMMANDS[command].split()


@pytest.mark.parametrize(
    ("command", "stop"),
    cases(
        [("verify-o", SIGINT), ("prove", SIGTERM)],
        [("verify-o", SIGTERM), ("verify-o", SIGKILL), ("prove", SIGINT), ("inline", SIGINT)]
        + [(c, s) for c in ("verify-jobs", "images", "show", "sweep") for s in (SIGINT, SIGTERM)]
        + [("sweep", SIGHUP)],
    ),
)
def test_a_signal_during_a_proof_ends_everything(tmp_path, command, stop):
    with started(*words(command), env=stuck_solver(tmp_path / "z")) as process:
        until(Path("z/solving").exists)
        # A terminal sends Ctrl-C to the whole job, and `kill` sends to one process.
        (os.killpg if stop == SIGINT else os.kill)(process.pid, stop)
        done = outcome(process)
    assert (done.returncode, done.stdout, done.errors, outputs()) == (-stop, "", [], OLD)


@pytest.mark.nightly
@pytest.mark.parametrize("seconds", [0, 0.05, 0.15])
def test_ctrl_c_while_workers_start_is_silent(seconds):
    with started(*words("sweep")) as process:
        until(psutil.Process(process.pid).children)
        time.sleep(seconds)
        os.killpg(process.pid, SIGINT)
        done = outcome(process)
    assert (done.returncode, done.errors) == (-SIGINT, [])


@pytest.mark.parametrize(
    ("command", "stop"),
    cases(
        [("verify-o", SIGTERM)],
        [("verify-o", SIGHUP), ("plan", SIGINT), ("smtlib", SIGTERM), ("show", SIGINT)],
    ),
)
def test_a_signal_during_a_write_keeps_the_old_file(tmp_path, command, stop):
    done = finished(*words(command), env=signal_at_rename(tmp_path / "hook", stop))
    assert (done.returncode, done.errors, outputs()) == (-stop, [], OLD)


@pytest.mark.parametrize("stop", cases([SIGTERM], [SIGINT]))
def test_a_signal_before_the_images_move_in_changes_nothing(tmp_path, stop):
    hook = signal_at_rename(tmp_path / "hook", stop)
    done = finished(*words("new-images"), "-o", "out/old.json", env=hook)
    assert (done.returncode, done.errors, outputs()) == (-stop, [], OLD)


@pytest.mark.parametrize(("stop", "nth"), cases([(SIGTERM, 2)], [(SIGINT, 1), (SIGINT, 4)]))
def test_a_signal_waits_until_all_images_have_moved_in(tmp_path, stop, nth):
    done = finished(*words("images"), env=signal_at_rename(tmp_path / "hook", stop, nth))
    assert (done.returncode, done.errors) == (-stop, [])
    old = {name: content == b"old" for name, content in outputs().items()}
    assert old == {"old.json": True, image_name(0): False, image_name(1): False}


@pytest.mark.nightly
def test_a_signal_waits_until_a_bundle_has_moved_in(tmp_path):
    done = finished(*words("inline"), env=signal_at_rename(tmp_path / "hook", SIGTERM))
    assert (done.returncode, done.errors) == (-SIGTERM, [])
    assert (outputs(), len(list(Path("out/bundle").iterdir()))) == (OLD | {"bundle": False}, 3)


@pytest.mark.parametrize(
    "command", cases(["verify-o"], ["plan", "images", "new-images", "smtlib", "show", "inline"])
)
def test_a_full_disk_keeps_the_old_files(command):
    done = finished(*words(command), limits={"FSIZE": 100})
    [line] = done.errors
    assert (done.returncode, outputs()) == (2, OLD)
    assert line.startswith("error: out") and line.endswith("File too large")
    assert ".partial" not in line


@pytest.mark.nightly
def test_a_full_disk_leaves_only_whole_lines_of_a_sweep():
    done = finished(*words("sweep"), "-o", "results.jsonl", limits={"FSIZE": 3000})
    assert done.returncode == 2
    assert done.errors == ["error: results.jsonl: cannot write it: File too large"]
    _, result = map(json.loads, Path("results.jsonl").read_text().splitlines())
    assert result["verdict"] == "proved"


@pytest.mark.parametrize(
    ("command", "unbuffered"),
    cases(
        [("verify", "1"), ("explain", "")],
        [("verify", ""), ("prove", ""), ("sweep", ""), ("help", "1"), ("version", "1")],
    ),
)
def test_a_disk_that_fills_under_standard_output_is_an_error(command, unbuffered):
    with Path("log").open("w") as log:
        options = {"env": {"PYTHONUNBUFFERED": unbuffered}, "limits": {"FSIZE": 10}}
        done = finished(*words(command), stdout=log, **options)
    assert (done.returncode, done.errors) == (2, ["error: cannot write the report: File too large"])


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    "command", cases(["verify", "version"], ["plan", "prove", "show", "sweep", "explain", "help"])
)
def test_a_closed_pipe_is_an_error(closed_pipe, command):
    done = finished(*words(command), stdout=closed_pipe, env={"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.errors) == (2, ["error: cannot write the report: Broken pipe"])


def test_no_standard_output_at_all_is_an_error():
    done = finished("explain", closed=[1])
    assert done.errors == ["error: cannot write the report: standard output is closed"]
    assert done.returncode == 2


@pytest.mark.parametrize("arguments", cases(["explain nonsense"], ["verify none", "nonsense"]))
def test_an_error_that_cannot_be_told_still_exits_with_2(closed_pipe, arguments):
    buffered = {"PYTHONUNBUFFERED": ""}
    for streams in ({"stderr": closed_pipe}, {"closed": [2]}):
        done = finished(*arguments.split(), env=buffered, **streams)
        assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("command", cases(["verify"], ["verify-jobs"]))
def test_a_solver_that_overruns_is_ended_and_proves_nothing(tmp_path, command):
    flags = ["--engine", "z3", "--timeout", 0.5]
    done = finished(*words(command), *flags, env=stuck_solver(tmp_path / "z"))
    assert (done.returncode, done.errors, "z3 ran out of time" in done.stdout) == (3, [], True)


@pytest.mark.nightly
def test_a_second_opinion_that_overruns_leaves_the_first_standing(tmp_path):
    done = finished(*words("verify"), "-v", "--timeout", 1, env=stuck_solver(tmp_path / "z"))
    assert (done.returncode, done.stdout.count("[graph]")) == (0, 5)


@pytest.mark.parametrize("command", cases([], ["prove", "inline"]))
def test_a_solver_that_dies_proves_nothing(tmp_path, command):
    environment = stuck_solver(tmp_path / "z")
    Path("z/z3.py").write_text("raise MemoryError")
    done = finished(*words(command), env=environment)
    assert (done.returncode, done.errors, outputs()) == (3, [], OLD)
