"""A warning changes no verdict, shows in every format, and fails a strict gate."""

import json
from dataclasses import replace
from pathlib import Path

import junitparser
import pytest

from schedproof import assert_verified, verify
from schedproof.cli import plan as plan_command
from schedproof.cli import prove as prove_command
from schedproof.cli import sweep as sweep_command
from schedproof.specs.report import Claim, Report, ReportWarning, Verdict
from schedproof.writers import github
from schedproof.writers.results import Failure, exit_status
from tests.support.cli import run
from tests.support.plans import document, plan, plan_of, saved, warned

WARNING = ReportWarning(code="similar-names", message="x and X")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(Path("good.json"), document())
    saved(Path("warned.json"), warned())


def gate(*arguments):
    return run("verify", "--engine=graph", *arguments)


def result(verdict, *warnings):
    if verdict == "error":
        return Failure("f", "broken")
    claim = Claim(claim="permutation", verdict=Verdict(verdict))
    return Report(claims=[claim], warnings=list(warnings))


@pytest.mark.parametrize(
    ("results", "lenient", "strict"),
    [
        ([], 2, 2),
        ([result("proved")], 0, 0),
        ([result("proved"), result("proved", WARNING)], 0, 1),
        ([result("proved"), result("unknown")], 3, 3),
        ([result("unknown", WARNING)], 3, 1),
        ([result("unknown"), result("proved", WARNING)], 3, 1),
        ([result("unknown"), result("refuted")], 1, 1),
        ([result("refuted", WARNING), result("error")], 2, 2),
    ],
)
def test_a_warning_counts_as_a_fault_only_when_strict(results, lenient, strict):
    assert exit_status(results, strict=False) == lenient
    assert exit_status(results, strict=True) == strict


def test_the_text_says_why_a_proved_schedule_fails():
    lenient, strict = gate("warned.json"), gate("warned.json", "--strict")
    assert (lenient.returncode, strict.returncode) == (0, 1)
    assert (
        strict.stdout == f"{lenient.stdout}\n1 proved, 1 warning, which --strict does not allow\n"
    )
    assert gate("warned.json", "good.json").stdout.endswith("\n2 proved, 1 warning\n")
    assert gate("good.json", "--strict").stdout == gate("good.json").stdout


def test_the_project_can_be_strict_and_a_flag_wins():
    Path("pyproject.toml").write_text("[tool.schedproof]\nstrict = true")
    assert (gate("warned.json").returncode, gate("warned.json", "--no-strict").returncode) == (1, 0)


def test_every_json_result_has_warnings_and_keeps_its_verdict():
    done = gate("warned.json", "good.json", "missing.json", "--strict", "--format=json")
    results = json.loads(done.stdout)["results"]
    assert [each["verdict"] for each in results] == ["proved", "proved", "error"]
    assert [len(each["warnings"]) for each in results] == [1, 0, 0]
    assert results[0]["warnings"][0].keys() == {"code", "message", "where"}


@pytest.mark.parametrize(("flag", "level"), [("--no-strict", "warning"), ("--strict", "error")])
def test_each_ci_format_shows_a_warning_at_the_level_of_the_gate(flag, level):
    fails = level == "error"
    (sarif,) = json.loads(gate("warned.json", flag, "--format=sarif").stdout)["runs"]
    assert [(r["ruleId"], r["level"]) for r in sarif["results"]] == [("similar-names", level)]
    assert sarif["invocations"][0]["exitCode"] == fails

    commands = gate("warned.json", flag, "--format=github").stdout
    assert commands.startswith(f"::{level} file=warned.json,line=")
    assert "title=schedproof%3A similar-names::" in commands

    junit = gate("warned.json", flag, "--format=junit").stdout
    (suite,) = junitparser.JUnitXml.fromstring(junit.encode())
    (case,) = suite
    assert (suite.failures, "KV" in junit) == (fails, True)
    assert [outcome.type for outcome in case.result] == (["similar-names"] if fails else [])


def test_a_warning_is_placed_at_its_source_line_and_cannot_forge_a_command():
    Path("model.py").touch()
    hostile = replace(WARNING, message="a\n::error::b", where={"t": "model.py:7"})
    lines = github.write([result("proved", hostile)], [], strict=False).splitlines()
    assert [line.split(",title")[0] for line in lines[:-1]] == ["::warning file=model.py,line=7"]


def test_assert_verified_raises_for_a_warning_only_when_strict():
    assert assert_verified(plan_of(warned()), engine="graph").warnings
    assert assert_verified(plan(), engine="graph", strict=True)
    with pytest.raises(AssertionError, match=r"(?s)^strict=True allows no .*similar-names"):
        assert_verified(plan_of(warned()), engine="graph", strict=True)
    with pytest.raises(AssertionError, match=r"^refuted"):
        assert_verified(plan([{"id": "a"}], {}), engine="graph", strict=True)


def test_a_folders_report_keeps_the_warnings_of_its_files():
    (warning,) = verify(".", engine="graph").warnings
    assert warning.message.startswith("warned.json: ")


def test_a_strict_plan_with_a_warning_writes_nothing(monkeypatch):
    monkeypatch.setattr(plan_command, "check_lowered", lambda *_: result("proved", WARNING))
    command = ["plan", "mhc", "--tokens=64", "--cube-cores=2", "-o", "out.json", "--images", "out"]
    assert (run(*command, "--strict").returncode, list(Path().glob("out*"))) == (1, [])
    assert (run(*command).returncode, len(list(Path().glob("out*")))) == (0, 2)


def test_prove_and_sweep_can_be_strict(monkeypatch):
    report = result("proved", WARNING)
    monkeypatch.setattr(prove_command, "prove_theorem", lambda name: report)
    monkeypatch.setattr(sweep_command, "run_sweep", lambda grid, **_: ([report], []))
    for command in ("prove sink-permutation", "sweep moe", "sweep moe --format=json"):
        lenient, strict = run(*command.split()), run(*command.split(), "--strict")
        assert (lenient.returncode, strict.returncode) == (0, 1)
        assert "x and X" in lenient.stdout


@pytest.mark.parametrize("code", ["similar-names", "unscaled-gradients"])
def test_a_warning_is_explained(code):
    assert "(a warning)" in run("explain", code).stdout
