"""Whether edits have worked, by the reports before and after them."""

from dataclasses import replace

import pytest

from schedproof.proofs.hints.judging import works
from schedproof.proofs.plan.check import MOST_FINDINGS
from schedproof.specs.claims import skipped, unknown
from schedproof.specs.report import Claim, Finding, Report, Verdict


def race(*tasks, count=1):
    return Finding(code="race", claim="race-free", tasks=list(tasks), message="", count=count)


REFUTED = Claim(claim="race-free", verdict=Verdict.REFUTED)
TARGET, OTHER = race("a", "b"), race("c", "d")


@pytest.mark.parametrize(
    ("claims", "findings", "expected"),
    [
        ([REFUTED], [OTHER], True),
        ([REFUTED], [race("b", "a")], False),
        ([REFUTED], [race("a", "e")], False),
        ([REFUTED], [race("c", "d", count=2)], False),
        ([unknown("race-free", "out of time")], [], False),
        ([REFUTED, skipped("collective", REFUTED)], [OTHER], False),
        ([REFUTED, unknown("collective", "a new doubt")], [OTHER], False),
    ],
)
def test_an_edit_works_only_if_nothing_new_is_found_hidden_or_unknown(claims, findings, expected):
    before = Report(claims=[REFUTED, skipped("collective", REFUTED)], findings=[TARGET, OTHER])
    assert works(TARGET, before, Report(claims=claims, findings=findings)) is expected


@pytest.mark.parametrize(("left", "expected"), [(MOST_FINDINGS - 1, True), (MOST_FINDINGS, False)])
def test_a_full_list_of_findings_may_hide_a_new_one(left, expected):
    others = [race(f"c{n}", f"d{n}") for n in range(left)]
    before = Report(claims=[REFUTED], findings=[TARGET, *others])
    assert works(TARGET, before, Report(claims=[REFUTED], findings=others)) is expected


DOUBT = unknown("messages", "a doubt")


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        (DOUBT, skipped("collective", DOUBT), True),
        (DOUBT, unknown("collective", "a doubt"), True),
        (DOUBT, unknown("collective", "another doubt"), False),
        (REFUTED, skipped("collective", DOUBT), False),
    ],
)
def test_a_doubt_may_stay_but_none_may_come(was, now, expected):
    claims = [REFUTED, DOUBT, replace(was, claim="collective")]
    before = Report(claims=claims, findings=[TARGET, OTHER])
    after = Report(claims=[REFUTED, DOUBT, now], findings=[OTHER])
    assert works(TARGET, before, after) is expected
