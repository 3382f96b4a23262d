"""How many edited copies are checked, and when one shows that a finding is gone."""

import pytest

from schedproof import InputError
from schedproof.proofs.checker.precedence import OUT_OF_TIME
from schedproof.proofs.copies import CheckedCopies, NoCopiesLeft, is_removed
from schedproof.specs.claims import unknown
from schedproof.specs.report import Claim, Finding, Report, Verdict


@pytest.mark.parametrize(("tasks", "copies"), [(1, 200), (200_000, 2), (500_001, 0)])
def test_a_larger_schedule_gets_fewer_copies(tasks, copies):
    assert CheckedCopies(None, tasks, most=200).left == copies


def test_each_edit_is_checked_and_counted_once():
    checked = []

    def check(edit):
        checked.append(edit)
        if edit == "bad":
            raise InputError("the copy is no schedule")
        return Report(source=edit, claims=[unknown("race-free", "a doubt")])

    tried = CheckedCopies(check, 150_000, most=200)
    for _ in range(2):
        assert tried.report("bad") is None
        assert [tried.report(edit).source for edit in ("one", "two")] == ["one", "two"]
    with pytest.raises(NoCopiesLeft):
        tried.report("another")
    assert checked == ["bad", "one", "two"]


def test_a_copy_that_runs_out_of_time_is_the_last():
    late = Report(claims=[proved("permutation"), unknown("race-free", OUT_OF_TIME)])
    tried = CheckedCopies(lambda edit: late, 1, most=200)
    assert tried.report("one") is None
    with pytest.raises(NoCopiesLeft):
        tried.report("another")


def proved(claim):
    return Claim(claim=claim, verdict=Verdict.PROVED)


def refuted(claim):
    return Claim(claim=claim, verdict=Verdict.REFUTED)


def found(*tasks, claim="race-free", message="", count=1):
    return Finding(code=claim, claim=claim, tasks=list(tasks), message=message, count=count)


RACY = refuted("race-free")
TARGET, OTHER, NAMELESS = found("a", "b"), found("c", "d"), found(message="one fault")


@pytest.mark.parametrize(
    ("claims", "findings", "expected"),
    [
        ([proved("race-free")], [], True),
        ([proved("deadlock-free")], [], True),
        ([RACY], [OTHER, NAMELESS], True),
        ([RACY], [found("d", "c", message="in other words")], True),
        ([RACY, refuted("messages")], [OTHER, found("e", claim="messages")], True),
        ([RACY], [OTHER, found("b", "a")], False),
        ([RACY], [found("a", "e")], False),
        ([RACY], [found("c", "d", count=2)], False),
        ([RACY], [found(message="another fault")], False),
        ([unknown("race-free", "a doubt")], [], False),
        ([refuted("deadlock-free")], [found("e", claim="deadlock-free")], False),
    ],
)
def test_a_finding_is_removed_if_its_claim_is_decided_with_nothing_new(claims, findings, expected):
    before = Report(claims=[RACY], findings=[TARGET, OTHER, NAMELESS])
    assert is_removed(TARGET, before, Report(claims=claims, findings=findings)) is expected
