"""A program written against 0.2.0 keeps working: its names, calls, flags and settings."""

import json
import shutil
import tomllib
from importlib import import_module
from importlib.metadata import distribution

import pytest
import yaml
from hypothesis import settings

from schedproof import verify
from schedproof.proofs.theorems.table import THEOREMS
from tests.release import breaks
from tests.release.interface import STORED, commands, members, resolved
from tests.support.cli import run
from tests.support.shared import ROOT

RECORD = json.loads((STORED / "interface.json").read_text())


@pytest.mark.parametrize("path", RECORD["names"])
def test_a_public_name_takes_each_call_that_it_took(path):
    was, value = RECORD["names"][path], resolved(path)
    if "home" in was:
        assert resolved(was["home"]) is value
    if "members" in was:
        assert set(was["members"]) <= set(members(value))
        assert set(was["bases"]) <= {base.__name__ for base in value.__mro__}
    calls = was.get("calls", {})
    found = {call: breaks.in_call(calls[call], resolved(path + call)) for call in calls}
    assert {call: listed for call, listed in found.items() if listed} == {}


def test_a_star_import_gives_the_names_that_it_gave():
    for path in RECORD["names"]:
        module, _, name = path.partition(":")
        assert name in getattr(import_module(module), "__all__", [name]), path


@pytest.mark.parametrize("option", RECORD["verify_options"])
def test_verify_knows_the_option(option):
    given = {"groups": {}, "max_memory_growth": 0.5, "p2p": "pair"}.get(option, True)
    report = verify(STORED / "plans/every_field.json", engine="graph", **{option: given})
    assert report.notes == [f"the option {option} does not apply to a plan"]


@pytest.mark.parametrize("line", RECORD["commands"])
def test_a_command_takes_the_flags_that_it_took(line):
    assert breaks.in_command(RECORD["commands"][line], commands()[line]) == []


@pytest.mark.parametrize("key", RECORD["config"])
def test_a_config_key_takes_the_values_that_it_took(key, tmp_path, monkeypatch):
    shutil.copytree(STORED / "plans", tmp_path / "plans")
    monkeypatch.chdir(tmp_path)
    for spelling in {key, key.replace("-", "_")}:
        for value in RECORD["config"][key]:
            table = {"paths": ["plans/zipped.json.gz"], "engine": "graph", spelling: value}
            lines = [f"{name} = {json.dumps(given)}" for name, given in table.items()]
            (tmp_path / "pyproject.toml").write_text("\n".join(["[tool.schedproof]", *lines]))
            done = run("verify")
            assert done.returncode == 0, (spelling, value, done.stdout, done.stderr)


def test_each_finding_code_is_explained():
    assert [code for code in RECORD["codes"] if run("explain", code).returncode] == []
    assert run("explain", "never-a-code").returncode == 2


def test_each_theorem_keeps_its_name():
    assert set(RECORD["theorems"]) <= set(THEOREMS)


def test_each_entry_point_loads():
    points = {(e.group, e.name): e for e in distribution("schedproof").entry_points}
    for group, name in RECORD["entry_points"]:
        assert points[group, name].load()


def test_the_extras_remain():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(RECORD["extras"]) <= set(project["optional-dependencies"])


def test_the_action_and_the_hook_take_what_they_took():
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    defaults = {name: given.get("default") for name, given in inputs.items()}
    assert breaks.in_json(RECORD["action"], defaults) == []
    assert [name for name, given in inputs.items() if given.get("required")] == []
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert set(RECORD["hooks"]) <= {hook["id"] for hook in hooks}


def test_the_pytest_plugin_keeps_its_options_and_profiles(pytestconfig):
    for flag in ("--schedproof", "--schedproof-against"):
        assert pytestconfig.getoption(flag) is None
    for name in ("schedproof", "schedproof_against"):
        assert pytestconfig.getini(name) == []
    assert settings.get_profile("schedproof-ci").derandomize
    assert not settings.get_profile("schedproof-nightly").derandomize
