import re
from collections import defaultdict
from dataclasses import replace
from graphlib import TopologicalSorter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedproof.specs.claims import (
    KERNEL,
    PLAN,
    RESTS_ON,
    amend,
    skipped,
    unchecked,
    unknown,
    withdraw,
)
from schedproof.specs.remedies import ACROSS_WINDOWS, OUT_OF_TURN
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict, stored
from tests.support.shared import ROOT


def claim(name, verdict="proved"):
    return Claim(claim=name, verdict=Verdict(verdict), engines=["graph"], covered="all")


def checked(names=PLAN, *, refuted=()):
    """The report of a check that skips each claim whose premise is not proved."""
    claims = []
    for name in names:
        own = claim(name, "refuted" if name in refuted else "proved")
        claims.append(unchecked(name, claims) or own)
    wrong = [each.claim for each in claims if each.verdict == "refuted"]
    return Report(claims=claims, findings=[Finding(code="c", claim=c, message="m") for c in wrong])


def reasons(report):
    return {each.claim: each.reason for each in report.claims if each.verdict == "unknown"}


def test_every_premise_is_a_claim_and_none_rests_on_itself():
    assert sorted(TopologicalSorter(RESTS_ON).static_order()) == sorted(RESTS_ON)


def test_the_manual_gives_the_same_table():
    page = (ROOT / "docs/reference/model.md").read_text()
    section = page.split("## What each claim rests on")[1].split("\n## ")[0]
    documented = defaultdict(set)
    for cells in re.findall(r"^\|.*?\|(.*)\|(.*)\|$", section, re.M):
        names, premises = (re.findall(r"`(.*?)`", cell) for cell in cells)
        for name in names:
            documented[name].update(premises)
    assert documented == {name: set(premises) for name, premises in RESTS_ON.items()}


def test_a_claim_is_checked_only_if_its_premises_are_proved():
    assert reasons(checked()) == {}
    assert reasons(checked(refuted=["deadlock-free"])) == dict.fromkeys(
        ["race-free", "dependencies"], "not checked: it rests on deadlock-free, which is refuted"
    )


def test_the_reason_names_the_first_cause():
    report = checked(["files", *PLAN], refuted=["files"])
    assert reasons(report) == dict.fromkeys(
        PLAN, "not checked: it rests on files, which is refuted"
    )


def test_a_withdrawn_proof_takes_those_that_rest_on_it():
    report = withdraw(checked([*PLAN, "collective"]), ["deadlock-free"], "why")
    rests = "it rests on deadlock-free, which is unknown"
    assert reasons(report) == {
        "deadlock-free": "why",
        **dict.fromkeys(["race-free", "dependencies", "collective"], rests),
    }
    for each in report.claims:
        assert (each.covered, bool(each.engines)) == ("all", each.verdict == "proved")


def test_a_refutation_stays_unless_refutations_go_too():
    report = checked(refuted=["race-free", "messages"])
    assert withdraw(report, ["race-free"], "why") == report
    after = withdraw(report, ["race-free"], "why", refutations=True)
    assert reasons(after) == {"race-free": "why"}
    assert [finding.claim for finding in after.findings] == ["messages"]


def test_a_refutation_outlives_its_premise():
    report = withdraw(checked(refuted=["race-free"]), ["deadlock-free"], "why", refutations=True)
    assert report.claim("race-free").verdict == "refuted"
    assert len(report.findings) == 1


def test_no_claim_quotes_a_refutation_that_was_withdrawn():
    report = checked(refuted=["deadlock-free"])
    after = withdraw(report, ["deadlock-free"], "why", refutations=True)
    assert after.claim("race-free").reason == "it rests on deadlock-free, which is unknown"


def test_an_earlier_reason_goes_only_with_the_refutations():
    report = withdraw(checked(), ["messages"], "first")
    assert reasons(withdraw(report, ["messages"], "second")) == {"messages": "first"}
    assert reasons(withdraw(report, ["messages"], "second", refutations=True)) == {
        "messages": "second"
    }


def test_a_reason_of_its_own_replaces_that_of_a_premise_for_good():
    report = checked(refuted=["deadlock-free"])
    report = withdraw(report, ["deadlock-free", "race-free"], "why", refutations=True)
    assert report.claim("race-free").reason == "why"


def test_a_misspelt_claim_is_not_withdrawn_in_silence():
    with pytest.raises(KeyError, match="no claim is named racefree"):
        withdraw(checked(), ["racefree"], "why")


def test_an_amended_claim_keeps_its_place_and_a_new_one_comes_last():
    finding = Finding(code="c", claim="permutation", message="m")
    report = amend(checked(), [claim("memory"), claim("permutation", "refuted")], [finding])
    assert [each.claim for each in report.claims] == [*PLAN, "memory"]
    assert set(reasons(report).values()) == {"it rests on permutation, which is refuted"}
    assert len(reasons(report)) == 5
    assert report.findings == [finding]


def test_a_claim_that_was_skipped_is_not_proved_by_proving_its_premise():
    report = amend(checked(refuted=["deadlock-free"]), [claim("deadlock-free")])
    assert reasons(report) == dict.fromkeys(
        ["race-free", "dependencies"], "not checked: deadlock-free was not proved at that point"
    )
    assert not report.findings


def test_the_rest_of_a_report_is_kept():
    rest = {"notes": ["n"], "warnings": [ReportWarning(code="w", message="m")], "source": "s"}
    report = withdraw(Report(claims=[claim("messages")], **rest), ["messages"], "why")
    assert {name: getattr(report, name) for name in rest} == rest


def test_the_quoted_premise_is_neither_compared_nor_stored():
    one = skipped("memory", claim("permutation", "refuted"))
    assert one == unknown("memory", one.reason)
    assert list(stored(one)) == ["claim", "verdict", "engines", "covered", "reason"]


@given(st.data(), st.sampled_from([[*PLAN, "memory", "collective"], list(KERNEL)]))
def test_after_any_withdrawals_each_proof_has_its_premises_and_each_reason_is_true(data, names):
    some = st.sets(st.sampled_from(names), max_size=2)
    report = checked(names, refuted=data.draw(some))
    for claims, refutations in data.draw(st.lists(st.tuples(some, st.booleans()), max_size=3)):
        report = withdraw(report, claims, "why", refutations=refutations)
        assert all(report.claim(name).verdict != "proved" for name in claims)
    verdicts = {each.claim: each.verdict for each in report.claims}
    for each in report.claims:
        unmet = [p for p in RESTS_ON[each.claim] if verdicts.get(p, "proved") != "proved"]
        assert not (unmet and each.verdict == "proved")
        true = ["", "why", *(f"it rests on {p}, which is {verdicts[p]}" for p in unmet)]
        assert each.reason.removeprefix("not checked: ") in true
    assert {f.claim for f in report.findings} == {c for c in names if verdicts[c] == "refuted"}


def test_a_new_reason_brings_its_own_remedy_and_ends_the_old_advice():
    first, second = OUT_OF_TURN, ACROSS_WINDOWS
    doubt = replace(unknown("messages", "first", first), advice="for the first")
    assert doubt.remedy is first
    report = Report(claims=[doubt])
    (after,) = withdraw(report, ["messages"], "second", refutations=True, remedy=second).claims
    assert (after.remedy, after.advice) == (second, "")
