from dataclasses import replace

import pytest

from schedproof import Report, Verdict, verify
from schedproof.specs.report import Claim, ReportWarning, conjunction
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
        "  proved   c0  all",
        "",
        "  warning: odd: a is odd",
        "    a is at f.py:3",
        "",
        "  note: n",
    ]
