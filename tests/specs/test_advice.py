"""An unknown claim says what its reader can change."""

import json
import re
from dataclasses import replace

import pytest

from schedproof import Report, verify
from schedproof.specs import advice, remedies
from schedproof.specs.claims import skipped, unknown, withdraw
from schedproof.specs.report import Finding, conjunction
from tests.support.cli import run
from tests.support.shared import ROOT
from tests.support.wrappers import DATA

CONTROLS = {name: each for name, each in vars(advice).items() if type(each) is advice.Controls}
REMEDIES = [
    *remedies.REMEDIES,
    *(each for each in vars(remedies).values() if type(each) is remedies.Remedy),
]
TOO_LARGE = "the plan is too large for z3; use --engine graph"
LATE = "graph ran out of time; --timeout raises the limit"
KEY = "under [tool.schedproof] in pyproject.toml"


def advised(reason, controls, remedy=None):
    return advice.advised(Report(claims=[unknown("race-free", reason, remedy)]), controls)


@pytest.mark.parametrize(
    ("reason", "controls", "words"),
    [
        (TOO_LARGE, "VERIFY", 'with engine="graph"'),
        (TOO_LARGE, "VERIFY_COMMAND", "with --engine graph"),
        (TOO_LARGE, "PYTEST_PLUGIN", f'with engine = "graph" {KEY}'),
        (TOO_LARGE, "NO_OPTIONS", "no option changes this"),
        (LATE, "CHECKED", "with timeout=SECONDS"),
        (LATE, "VERIFY_COMMAND", "with --timeout SECONDS"),
        (LATE, "RUN_COMMAND", f"with timeout = SECONDS {KEY}"),
        ("which only same-values can judge", "VERIFY_COMMAND", "with --rewritten"),
        ("which only same-values can judge", "VERIFY", "with same_nodes=False"),
        ("it is not known: pass groups=", "VERIFY_COMMAND", "only schedproof.verify, in Python"),
        ("too long (see --steps and --timeout)", "VERIFY", "record(..., steps=2)"),
        ("too long (see --steps and --timeout)", "RUN_COMMAND", "`schedproof run --steps 2`"),
        ("something new", "VERIFY", "no option changes this"),
    ],
)
def test_advice_is_in_the_readers_terms(reason, controls, words):
    assert words in advised(reason, CONTROLS[controls]).claims[0].advice


@pytest.mark.parametrize("name", CONTROLS)
def test_nobody_is_offered_what_they_cannot_give(name):
    controls = CONTROLS[name]
    for remedy in REMEDIES:
        for reason in (f"why{tail}" for tail in remedy.replaces or [""]):
            text = str(advised(reason, controls, remedy))
            assert "{}" not in text
            if controls.in_python:
                assert "--" not in text
            for option in {"engine", "transport", "workers"} - set(controls.flags):
                assert f"--{option}" not in text


def test_each_cue_is_still_what_some_reason_says():
    files = [f for part in ("specs", "proofs", "harness") for f in (ROOT / part).rglob("*.py")]
    texts = (file.read_text() for file in files if file.name != "remedies.py")
    # Adjacent literals are joined, as Python joins them.
    source = "\n".join(re.sub(r'"\n\s*f?"', "", text) for text in texts)
    source = source.replace("{ALL_RANKS}", "verify([rank0, rank1, ...], against=[...])")
    source = source.replace(
        "; {_TABLE_ALONE}", "; to check the table alone, pass snapshot(schedule)"
    )
    words = [each for remedy in REMEDIES for each in (*remedy.cues, *remedy.replaces)]
    assert [each for each in words if each not in source] == []


def test_a_users_own_words_do_not_choose_the_advice(tmp_path):
    text = (ROOT / "examples/schedules/ring_allreduce.xml").read_text()
    file = tmp_path / "a.xml"
    file.write_text(text.replace('coll="allreduce"', 'coll="graph ran out of time"'))
    assert "next: if it is one of those, name it in coll" in verify(file, engine="graph").summary()

    text = (DATA / "wait_on_view.race/rank0.py").read_text()
    file = tmp_path / "it rests on this.py"
    file.write_text(text.replace("args.clear()", "mystery()"))
    assert f"next: {remedies.UNREAD_CODE.step}" in verify(file, engine="graph").summary()


def test_a_folder_of_wrappers_that_lacks_a_rank_is_told_to_save_them_all(tmp_path):
    (tmp_path / "rank1.py").write_text((DATA / "wait_on_view.race/rank1.py").read_text())
    assert "next: save the calls of every rank" in verify(tmp_path, engine="graph").summary()


def test_the_name_of_a_folders_file_does_not_choose_what_is_cut_from_a_reason():
    part = replace(advised(LATE, advice.VERIFY), source="it rests on this")
    assert "it rests on this: graph ran out of time\n" in conjunction([part]).summary()


def test_a_reason_that_replaces_another_loses_its_remedy():
    report = advised("why", advice.VERIFY, remedies.ACROSS_WINDOWS)
    report = withdraw(report, ["race-free"], "something new", refutations=True)
    assert advice.advised(report, advice.VERIFY).claims[0].advice == advice.BEYOND_THE_MODEL


@pytest.mark.parametrize(
    ("code", "step"),
    [
        ("deadlock", "mend the finding above"),
        ("mismatched-message", "mend the finding above"),
        ("race", "find why a rank ended early"),
    ],
)
def test_a_run_that_stopped_at_its_finding_points_to_that_finding(code, step):
    stopped = unknown("race-free", "the recorder had to stop rank 1 before the end")
    finding = Finding(code=code, claim="messages", tasks=[], message="")
    report = advice.advised(Report(claims=[stopped], findings=[finding]), advice.RUN_COMMAND)
    assert report.claims[0].advice.startswith(step)


def test_an_iteration_that_can_end_early_is_not_called_beyond_mending():
    reason = "an iteration is not shown to end after all its tasks, so the next may overlap it"
    assert "next:" not in str(advised(reason, advice.VERIFY_COMMAND))


def test_a_claim_that_only_waits_for_another_has_no_advice():
    report = Report(claims=[skipped("race-free", unknown("permutation", TOO_LARGE))])
    assert "next:" not in str(advice.advised(report, advice.VERIFY))


def test_the_text_is_worded_for_each_user_and_the_json_is_not():
    file = ROOT / "tests/release/v0_2_0/plans/reordered.json"
    text = str(verify(file, engine="z3", timeout=1e-9))
    assert re.search(r'next: .* with (engine="graph"|timeout=SECONDS)', text)
    assert "--" not in text.partition("\n")[2]
    flags = ("verify", file, "--engine", "z3", "--timeout", 1e-9)
    assert re.search("next: .* with --(engine graph|timeout SECONDS)", run(*flags).stdout)
    (result,) = json.loads(run(*flags, "--format", "json").stdout)["results"]
    assert any(claim["reason"].endswith("use --engine graph") for claim in result["claims"])
    assert not any("advice" in claim for claim in result["claims"])
