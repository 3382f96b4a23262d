"""A file that belongs to another command is told which."""

import shutil
from pathlib import Path

import pytest

from tests.support.cli import run
from tests.support.shared import ROOT

STORED = ROOT / "tests/release/v0_2_0"
#: A file's name, its text, and the command that it is sent to.
FILES = [
    ("my train.py", "open('ran', 'w')\n", "schedproof run --nproc 2 'my train.py'"),
    ("a.ipynb", '{"cells": [], "nbformat": 4}', "jupyter nbconvert --to script a.ipynb"),
    ("c.csv", "stage,F,I,W\n0,1,1,1\n", "schedproof verify SCHEDULE.csv --costs c.csv"),
    ("c.txt", "Forward (ms);Input;Weight\r\n1,5;1;1\r\n", "--costs c.txt"),
    ("c.json", '\ufeff{"stages": [[1, 1, 1]]}', "--costs c.json"),
    ("r.jsonl", (STORED / "sweep.jsonl").read_text(), "schedproof sweep moe ... -o r.jsonl"),
    ("r.json", '{"format": "schedproof-report", "results": []}', "schedproof verify SOURCE"),
    ("config.json", '{"model_type": "llama"}', "schedproof inline . --tp 2 -o BUNDLE"),
    ("o.yaml", "tp:\n  '*.up_proj': colwise\n", "--overrides o.yaml"),
    ("model.safetensors", "\x10\0\0\0\0\0\0\0{}", "schedproof run --nproc 2 SCRIPT"),
    ("last.pt", "PK\x03\x04", "schedproof run --nproc 2 SCRIPT"),
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(*arguments):
    done = run(*arguments)
    assert done.returncode == 2
    return done.stderr


@pytest.mark.parametrize(("name", "text", "command"), FILES, ids=[file[0] for file in FILES])
def test_a_file_that_is_no_schedule_is_told_its_command(name, text, command):
    Path(name).write_text(text)
    assert command in refusal("verify", name)
    assert command in refusal("show", name, "-o", "page.html")
    if not name.endswith(".py"):
        assert command in refusal("run", name)
    assert [file.name for file in Path().iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("config.json", '{"model_type": "llama"}', "schedproof inline held --tp 2"),
        ("train.py", "", "schedproof run"),
        ("__0_0.distcp", "x", "checkpoint"),
    ],
)
def test_a_folder_with_no_schedule_is_told_its_command(name, text, command):
    Path("held").mkdir()
    Path("held", name).write_text(text)
    assert command in refusal("verify", "held")
    assert command in refusal("show", "held", "-o", "page.html")


@pytest.mark.parametrize("pattern", ["plans/*.json", "pipelines/*.csv", "msccl/*", "images/moe"])
def test_a_schedule_is_not_run(pattern):
    schedule = min(STORED.glob(pattern))
    (shutil.copytree if schedule.is_dir() else shutil.copy)(schedule, schedule.name)
    assert f"type `schedproof verify {schedule.name}`" in refusal("run", schedule.name)


def test_a_wrapper_and_a_saved_recording_are_not_run():
    data = ROOT / "tests/data"
    wrapper = next(p for p in sorted(data.rglob("*.py")) if "AsyncCompile()" in p.read_text())
    assert "type `schedproof verify " in refusal("run", wrapper)
    recording = data / "recording_v1"
    assert "it is a recording" in refusal("run", recording)


def test_a_training_config_is_not_taken_for_overrides():
    Path("job.yaml").write_text("tp: 2\nep: 4\n")
    assert "no schedule in a format that is read" in refusal("verify", "job.yaml")
