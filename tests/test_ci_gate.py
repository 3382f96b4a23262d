"""The action and the pre-commit hook, in a repository that is not this one."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.cli import run
from tests.support.plans import document, racing, saved
from tests.support.shared import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
(HOOK,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    saved(Path("good plans/a.json"), document())
    saved(Path("bad/a.json"), racing())
    saved(Path("package.json"), {"name": "x"})


def step(index, temp, system="Linux", **inputs):
    """Runs one step of the action as GitHub would, and gives its status."""
    values = {name: inputs.get(name, spec["default"]) for name, spec in ACTION["inputs"].items()}
    entry = ACTION["runs"]["steps"][index]
    env = {key: values[value.split(".")[1].rstrip(" }")] for key, value in entry["env"].items()}
    env |= {"RUNNER_TEMP": str(temp), "GITHUB_ACTION_PATH": str(ROOT), "RUNNER_OS": system}
    return subprocess.call(["bash", "-eo", "pipefail", "-c", entry["run"]], env=os.environ | env)


def assert_the_action_gates(temp):
    assert step(1, temp, paths="good plans\n", arguments="--engine graph") == 0
    assert step(1, temp, paths="good plans\nbad") == 1
    assert step(1, temp, paths="good plans", against="bad") == 3
    assert step(1, temp) == 2


def test_the_action_passes_a_good_schedule_and_fails_a_bad_one(tmp_path):
    (tmp_path / "schedproof").symlink_to(sys.prefix)
    assert_the_action_gates(tmp_path)


@pytest.mark.parametrize(("system", "folder"), [("Windows", "Scripts"), ("macOS", "bin")])
def test_the_action_looks_for_programs_where_the_systems_venv_has_them(tmp_path, system, folder):
    (programs := tmp_path / "schedproof" / folder).mkdir(parents=True)
    for name, status in (("python", 7), ("schedproof", 8)):
        (programs / name).write_text(f"#!/bin/sh\nexit {status}\n")
        (programs / name).chmod(0o755)
    assert (step(0, tmp_path, system, python="true"), step(1, tmp_path, system)) == (7, 8)


@pytest.fixture
def python(tmp_path):
    """Notes its arguments, one a line."""
    (file := tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > words\nexit 3\n')
    file.chmod(0o755)
    return str(file)


def test_the_action_installs_beside_a_scripts_own_packages(tmp_path, python):
    assert step(0, tmp_path, python=python, run="train.py", extras="inline") == 3
    assert Path("words").read_text().splitlines()[-1] == f"{ROOT}[torch,inline]"


def test_the_action_hands_a_script_its_words_unexpanded(tmp_path, python):
    words = "--nproc 4 train.py 'a b' * $HOME\n--lr=1"
    assert step(1, tmp_path, python=python, run=words, arguments="--strict") == 3
    assert Path("words").read_text().splitlines()[3:] == [
        *("run", "--format", "github", "--strict", "--nproc", "4"),
        *("train.py", "a b", "*", "$HOME", "--lr=1"),
    ]


@pytest.mark.parametrize("inputs", [{"run": "a.py", "paths": "bad"}, {"run": "a.py 'open"}])
def test_the_action_refuses_a_run_that_it_would_misread(tmp_path, python, inputs):
    assert step(1, tmp_path, python=python, **inputs) == 2


@pytest.mark.nightly
def test_the_action_records_a_script(tmp_path):
    Path("train.py").write_text(
        "import sys, torch, torch.distributed as dist\n"
        "dist.init_process_group('nccl')\n"
        "dist.all_reduce(torch.ones(1 + int(sys.argv[1]) * dist.get_rank(), device='cuda'))\n"
    )
    statuses = [step(1, tmp_path, python=sys.executable, run=f"train.py {n}") for n in (0, 1)]
    assert statuses == [0, 1]


@pytest.mark.nightly
def test_the_action_installs_what_it_runs(tmp_path):
    assert step(0, tmp_path, python=sys.executable) == 0
    assert_the_action_gates(tmp_path)


def test_the_manifests_fit_their_schemas():
    for arguments in (
        ["check_jsonschema", "--builtin-schema", "github-actions", ROOT / "action.yml"],
        ["check_jsonschema", "--builtin-schema", "github-workflows", *ROOT.glob(".github/*/*.yml")],
        ["pre_commit", "validate-manifest", ROOT / ".pre-commit-hooks.yaml"],
    ):
        assert subprocess.call([sys.executable, "-m", *arguments]) == 0


def test_the_hook_passes_over_other_files_but_not_over_a_cut_schedule():
    def hook(*files):
        return run(*shlex.split(HOOK["entry"])[1:], *files).returncode

    Path("cut.json").write_text('{"format": "schedproof-pl')
    assert (hook("package.json"), hook("package.json", "good plans/a.json")) == (0, 0)
    assert (hook("package.json", "bad/a.json"), hook("cut.json")) == (1, 2)


@pytest.mark.nightly
def test_pre_commit_installs_and_runs_the_hook(tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    head = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    config = {"repos": [{"repo": str(ROOT), "rev": head, "hooks": [{"id": "schedproof"}]}]}
    Path(".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
    subprocess.run(["git", "init", "-q"], check=True)
    for added, status in ((["good plans", "package.json"], 0), (["bad"], 1)):
        subprocess.run(["git", "add", *added], check=True)
        assert subprocess.call([sys.executable, "-m", "pre_commit", "run", "-a"]) == status
