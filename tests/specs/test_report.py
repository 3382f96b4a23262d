from dataclasses import replace

import pytest

from schedproof import Report, Verdict, verify
from schedproof.specs.report import Claim, Finding, ReportWarning, conjunction, with_scope
from tests.support.plans import plan


def report_of(*verdicts, source=""):
    claims = [
        Claim(claim=f"c{i}", verdict=Verdict(v), covered="all") for i, v in enumerate(verdicts)
    ]
    return Report(source=source, claims=claims)


@pytest.mark.parametrize(
    ("claims", "verdict"),
    [
        (["proved", "proved"], "proved"),
        (["proved", "unknown"], "unknown"),
        (["unknown", "refuted", "proved"], "refuted"),
        ([], "unknown"),
    ],
)
def test_a_report_is_as_bad_as_its_worst_claim(claims, verdict):
    assert report_of(*claims).verdict == verdict
    assert bool(report_of(*claims)) == (verdict == "proved")


def test_a_conjunction_proves_only_what_every_part_proves():
    both = conjunction([report_of("proved", "proved"), report_of("proved", "unknown", source="b")])
    assert [claim.verdict for claim in both.claims] == ["proved", "unknown"]
    assert both.claims[1].covered == "all (in b)"


def test_a_conjunction_names_only_the_engines_that_decided_every_part():
    def part(source, *engines):
        claim = Claim(claim="c", verdict=Verdict.PROVED, engines=list(engines), covered="all")
        return Report(source=source, claims=[claim])

    (claim,) = conjunction([part("a", "graph", "z3"), part("b", "graph")]).claims
    assert (claim.engines, claim.covered, claim.reason) == (["graph"], "all (in a, and 1 more)", "")


def test_a_conjunction_keeps_all_that_its_parts_say_and_which_part_said_it():
    def part(source, prefix=""):
        return Report(
            source=source,
            claims=[Claim(claim="c", verdict=Verdict.UNKNOWN, reason=f"{prefix}why")],
            findings=[Finding(code="f", claim="d", message=f"{prefix}found")],
            assumptions=["assumed"],
            notes=[f"{prefix}noted"],
            warnings=[ReportWarning(code="w", message=f"{prefix}warned")],
        )

    assert conjunction([part("a")], source="whole") == part("whole", "a: ")
    assert conjunction([part("a"), part("b")]).assumptions == ["assumed"]


def test_a_conjunction_keeps_what_limits_each_part():
    both = conjunction([with_scope(report_of("proved"), line) for line in ("gloo", "2 ranks")])
    assert (both.scope, both.assumptions) == (("gloo", "2 ranks"), ["gloo", "2 ranks"])


def test_an_empty_proof_says_so():
    text = str(verify(plan([{"id": "a"}])))
    for words in ("no task waits", "no task declares an access", "no task posts a message"):
        assert words in text


def test_a_name_cannot_forge_a_line_or_steer_the_terminal():
    text = str(verify(plan([{"id": "a\x1b[2J\n  proved\u202e"}], {})))
    assert "a\\x1b[2J\\n  proved\\u202e is in no queue" in text


def test_the_text_shows_each_warning_with_its_places():
    warning = ReportWarning(code="odd", message="a is odd", where={"a": "f.py:3"})
    report = replace(report_of("proved"), warnings=[warning], notes=["n"])
    assert str(report).splitlines() == [
        "proved",
        "",
        "  warning: odd: a is odd",
        "    a is at f.py:3",
        "",
        "  proved   c0  all",
        "  note: n",
    ]
