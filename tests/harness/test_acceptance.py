"""An accepted finding is still shown, and passes a gate only if nothing can hide behind it."""

import json
from dataclasses import replace
from pathlib import Path

import junitparser
import pytest

from schedproof import InputError, Plan, Task, assert_verified, write_plan
from schedproof.acceptance import Acceptance, with_accepted
from schedproof.kinds.plan import PlanKind
from schedproof.proofs.passing import passes, standing
from schedproof.specs.claims import withdraw
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict, conjunction
from schedproof.writers.results import exit_status
from tests.support.cli import run

pytest_plugins = ["pytester"]

KNOWN = {"code": "race", "file": "lib/*.py", "reason": "reported upstream"}
TASKS = [Task("a", writes=["x"], where="lib/ddp.py:3"), Task("b", reads=["x"], where="train.py:9")]
RACY = Plan.from_tasks(TASKS, {"0": ["a"], "1": ["b"]})
RACE = Finding(code="race", claim="race-free", message="m", where={"a": "/env/lib/ddp.py:3"})
REFUTED = Claim(claim="race-free", verdict=Verdict.REFUTED, exhaustive=True)
PROVED = Claim(claim="messages", verdict=Verdict.PROVED)
UNKNOWN = Claim(claim="messages", verdict=Verdict.UNKNOWN, reason="time ran out")


def configure(*entries):
    tables = [
        "[[tool.schedproof.accept]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in e.items())
        for e in entries
    ]
    Path("pyproject.toml").write_text('[tool.schedproof]\nengine = "graph"\n' + "".join(tables))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plan(RACY, Path("racy.json"))
    configure(KNOWN)


@pytest.fixture
def exhaustive(monkeypatch):
    """Has the kind of plans say, as that of recordings does, that its findings are all."""
    check = PlanKind.check

    def vouching(*arguments):
        report = check(*arguments)
        return replace(report, claims=[replace(c, exhaustive=True) for c in report.claims])

    monkeypatch.setattr(PlanKind, "check", vouching)


def marked(claims, findings, **more):
    return with_accepted(Report(claims=claims, findings=findings, **more), [Acceptance(**KNOWN)])


@pytest.mark.parametrize(
    ("claims", "findings", "status"),
    [
        ([REFUTED, PROVED], [RACE], 0),
        ([REFUTED, UNKNOWN], [RACE], 3),
        ([replace(REFUTED, exhaustive=False), PROVED], [RACE], 3),
        ([REFUTED], [RACE, replace(RACE, where={"a": "train.py:3"})], 1),
        ([REFUTED], [replace(RACE, code="deadlock")], 1),
        ([REFUTED, replace(REFUTED, claim="messages")], [RACE], 1),
        ([REFUTED], [], 1),
    ],
)
def test_only_a_report_with_nothing_else_against_it_passes(claims, findings, status):
    report = marked(claims, findings)
    assert report.verdict == "refuted" and not report
    assert exit_status([report], strict=False) == status
    assert passes(report, strict=False) == (status == 0)
    said = {0: "accepted, and all else is proved", 3: "accepted, but the gate still fails, since"}
    assert [words for words in said.values() if words in str(report)] == (
        [said[status]] if status in said else []
    )


def test_a_strict_gate_still_fails_on_a_warning():
    report = marked([REFUTED], [RACE], warnings=[ReportWarning(code="similar-names", message="")])
    assert [exit_status([report], strict=strict) for strict in (False, True)] == [0, 1]


def test_a_doubt_about_a_refuted_claim_may_hide_further_faults():
    report = marked([REFUTED, PROVED], [RACE])
    assert standing(withdraw(report, ["race-free"], "a value was guessed")) == "unknown"
    assert standing(withdraw(report, ["memory"], "sizes are open")) == "proved"


@pytest.mark.parametrize(
    ("other", "left"),
    [
        (replace(REFUTED, verdict=Verdict.PROVED, exhaustive=False), "proved"),
        (REFUTED, "proved"),
        (replace(REFUTED, verdict=Verdict.UNKNOWN), "unknown"),
        (replace(REFUTED, exhaustive=False), "unknown"),
    ],
)
def test_a_folders_report_keeps_the_doubts_of_its_parts(other, left):
    assert standing(conjunction([marked([REFUTED], [RACE]), Report(claims=[other])])) == left


@pytest.mark.parametrize(
    ("pattern", "covered"),
    [
        ("ddp.py", True),
        ("lightning/*", True),
        ("**/strategies/d?p.py", True),
        ("/env/lightning/strategies/ddp.py", True),
        ("./src/train.py", True),
        ("dp.py", False),
        ("lightning", False),
        ("DDP.py", False),
        ("/strategies/ddp.py", False),
        ("saved", False),
    ],
)
def test_a_pattern_matches_the_end_of_any_file_of_the_finding(pattern, covered):
    files = ("/env/lightning/strategies/ddp.py", "src/train.py")
    where = {file: f"{file}:3:14" for file in files}
    for finding in (replace(RACE, files=files), replace(RACE, where=where)):
        assert Acceptance("race", pattern, "known").covers(finding, "saved") == covered


def test_a_finding_with_no_place_lies_in_the_checked_file():
    entry, finding = Acceptance("race", "old/*.json", "known"), replace(RACE, where={})
    assert entry.covers(finding, "old/a.json") and not entry.covers(finding, "new/a.json")


def test_a_plans_engines_may_stop_early_so_its_accepted_finding_fails_as_unknown():
    done = run("verify", "racy.json", "--format=github")
    assert done.returncode == 3
    assert "unknown::race-free may have further faults behind the accepted ones" in done.stdout
    (case,) = next(iter(junitparser.JUnitXml.fromstring(written("junit", 3).encode())))
    assert case.result[0].type == "unknown"


def written(format, status=0):
    done = run("verify", "racy.json", "--format", format)
    assert done.returncode == status, done.stderr
    return done.stdout


def test_each_format_shows_the_finding_as_accepted(exhaustive):
    text = written("text")
    assert text.startswith("racy.json: refuted\n") and "matches no finding" not in text
    assert "\n  accepted: race: " in text and "\n    reason: reported upstream\n" in text
    (result,) = json.loads(written("json"))["results"]
    assert (result["verdict"], result["findings"][0]["accepted"]) == ("refuted", KNOWN["reason"])
    command, tally = written("github").splitlines()
    assert command.startswith("::warning ") and "::accepted: race: " in command
    assert tally == "schedproof: 1 refuted, 1 accepted finding"
    (result,) = json.loads(written("sarif"))["runs"][0]["results"]
    assert result["level"] == "warning"
    assert result["suppressions"] == [
        {"kind": "external", "status": "accepted", "justification": "reported upstream"}
    ]
    (case,) = next(iter(junitparser.JUnitXml.fromstring(written("junit").encode())))
    assert case.is_passed and "accepted: race" in case.system_out
    assert run("show", "racy.json", "-o", "trace.json").returncode == 0
    assert "reported upstream" in Path("trace.json").read_text()


@pytest.mark.parametrize("format", ["text", "json", "sarif", "junit", "github"])
def test_an_entry_that_matches_nothing_is_reported(exhaustive, format):
    configure(KNOWN, KNOWN | {"code": "deadlock"}, KNOWN)
    text = written(format)
    assert "entry 2 of accept (deadlock in lib/*.py) matches no finding" in text
    assert text.count("matches no finding") == 1


def test_a_reason_cannot_forge_a_line(exhaustive):
    configure(KNOWN | {"reason": "x\n::error::forged\x1b[2J"})
    for format in ("text", "github", "junit"):
        assert "\n::error" not in written(format) and "\x1b" not in written(format)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"code": "race", "file": "x"}, "needs a `reason`"),
        (KNOWN | {"reason": " "}, "needs some text for its `reason`, not ' '"),
        (KNOWN | {"file": ["a"]}, "needs some text for its `file`, not ['a']"),
        (KNOWN | {"path": "x"}, "has the key `path`; it takes code, file and reason"),
        (
            KNOWN | {"code": "races"},
            "has the code `races`, which no finding has; did you mean `race`",
        ),
        (KNOWN | {"code": "unknown"}, "has the code `unknown`, which no finding has"),
        (KNOWN | {"code": "similar-names"}, "has the code `similar-names`, which no finding has"),
        (KNOWN | {"file": "a.py:3"}, "has a line number in its `file`"),
    ],
)
def test_a_bad_entry_is_refused_by_its_number(entry, cause):
    configure(KNOWN, entry)
    done = run("verify", "racy.json")
    assert done.returncode == 2 and f"pyproject.toml: entry 2 of accept {cause}" in done.stderr


@pytest.mark.parametrize(
    ("value", "cause"),
    [('{code = "race"}', "must be a list of tables"), ('["race"]', "must be a table with code")],
)
def test_accept_is_a_list_of_tables(value, cause):
    Path("pyproject.toml").write_text(f"[tool.schedproof]\naccept = {value}")
    assert cause in run("verify", "racy.json").stderr


def test_assert_verified_takes_the_same_entries(exhaustive):
    report = assert_verified(RACY, engine="graph", accept=[KNOWN, KNOWN | {"file": "x.py"}])
    assert report.findings[0].accepted and "entry 2 of accept" in report.notes[-1]
    with pytest.raises(AssertionError, match="entry 1 of accept"):
        assert_verified(RACY, engine="graph", accept=[KNOWN | {"file": "x.py"}])
    with pytest.raises(InputError, match="needs a `file`"):
        assert_verified(RACY, accept=[{"code": "race"}])


def test_the_pytest_plugin_passes_it_and_lists_it(exhaustive, pytester, monkeypatch):
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda snapshot: None)
    monkeypatch.chdir(pytester.path)
    write_plan(RACY, Path("racy.json"))
    configure(KNOWN, KNOWN | {"code": "deadlock"})
    result = pytester.runpytest_inprocess("--schedproof", "racy.json")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["racy.json: accepted: race: * (reported upstream)", "entry 2 of accept * no finding"]
    )
    assert "entry 1" not in result.stdout.str()


def test_a_report_with_no_claim_does_not_pass():
    assert standing(marked([], [])) == "unknown"


def test_the_reports_own_notes_stay():
    assert marked([REFUTED], [RACE], notes=["own"]).notes[1:] == ["own"]
