"""An unknown claim says what its reader can change."""

import json
import re

import pytest

from schedproof import Report, verify
from schedproof.specs import advice
from schedproof.specs.claims import skipped, unknown
from schedproof.specs.remedies import REMEDIES
from tests.support.cli import run
from tests.support.shared import ROOT

CONTROLS = {name: each for name, each in vars(advice).items() if type(each) is advice.Controls}
TOO_LARGE = "the plan is too large for z3; use --engine graph"
LATE = "graph ran out of time; --timeout raises the limit"
KEY = "under [tool.schedproof] in pyproject.toml"


def advised(reason, controls):
    return advice.advised(Report(claims=[unknown("race-free", reason)]), controls)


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
        for reason in (remedy.cues[0] + tail for tail in remedy.replaces or [""]):
            text = str(advised(reason, controls))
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


def test_a_claim_that_only_waits_for_another_has_no_advice():
    report = Report(claims=[skipped("race-free", unknown("permutation", TOO_LARGE))])
    assert "next:" not in str(advice.advised(report, advice.VERIFY))


def test_the_text_is_worded_for_each_user_and_the_json_is_not():
    plan = ROOT / "tests/release/v0_2_0/plans/reordered.json"
    text = str(verify(plan, engine="z3", timeout=1e-9))
    assert re.search(r'next: .* with (engine="graph"|timeout=SECONDS)', text)
    assert "--" not in text.partition("\n")[2]
    flags = ("verify", plan, "--engine", "z3", "--timeout", 1e-9)
    assert re.search("next: .* with --(engine graph|timeout SECONDS)", run(*flags).stdout)
    (result,) = json.loads(run(*flags, "--format", "json").stdout)["results"]
    assert any(claim["reason"].endswith("use --engine graph") for claim in result["claims"])
    assert not any("advice" in claim for claim in result["claims"])
