"""The short form: what it leaves out, and what it may never leave out."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from schedproof import verify
from schedproof.specs.claims import amend, unknown
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict, conjunction
from schedproof.specs.text.style import Style
from schedproof.writers import junit
from schedproof.writers.text import write
from tests.support.plans import plan
from tests.support.traces import all_reduce, recording_of
from tests.support.wrappers import DATA


def short(subject):
    return verify(subject, engine="graph").summary().splitlines()


def test_a_proof_says_what_it_covered():
    assert short(plan())[:3] == [
        "proved",
        "  proved: permutation (2 tasks in 2 queues), deadlock-free (1 wait on 1 event), "
        "race-free (3 accesses to 2 buffers), dependencies (1 need)",
        "  nothing to check: messages (no task posts a message)",
    ]


def test_an_empty_proof_cannot_pass_for_a_strong_one():
    assert short(plan([{"id": "a"}]))[1:3] == [
        "  proved: permutation (1 task in 1 queue)",
        "  nothing to check: deadlock-free (no task waits), race-free (no task declares an "
        "access), dependencies (no task declares a need, and there is no baseline), messages "
        "(no task posts a message)",
    ]
    empty = short(plan([{"id": "a", "reads": ["x"]}]))[2]
    assert "race-free (1 access to 1 buffer, but none writes)" in empty


@pytest.mark.parametrize(
    ("covered", "line"),
    [
        ("0 accesses to shared memory, and 0 reuses", "nothing to check"),
        ("0 accesses to shared memory, and 30 reuses", "proved"),
        ("no two positions map to the same one", "proved"),
    ],
)
def test_a_claims_own_words_are_printed_on_either_line(covered, line):
    report = Report(claims=[Claim(claim="c", verdict=Verdict.PROVED, covered=covered)])
    assert report.summary() == f"proved\n  {line}: c ({covered})"


def test_the_figures_of_one_part_are_not_given_as_those_of_all():
    parts = [replace(verify(plan(), engine="graph"), source=name) for name in ("a", "b")]
    lines = conjunction(parts).summary().splitlines()
    assert lines[1:4] == [*short(plan())[1:3], "  these figures are for a, the first of 2"]


def test_claims_that_only_one_part_makes_do_not_repeat_its_name():
    def part(source, *names):
        claims = [Claim(claim=name, verdict=Verdict.PROVED, covered=name * 2) for name in names]
        return Report(source=source, claims=claims)

    assert conjunction([part("code", "c"), part("pass (1)", "c", "d")]).summary().splitlines() == [
        "proved",
        "  proved: c (cc), d (dd)",
        "  these figures are for code or pass (1), out of 2",
    ]


def test_claims_that_wait_for_a_refuted_one_take_one_line_after_the_finding():
    lines = short(plan([{"id": "a", "waits": {"never": 1}}]))
    assert lines[:2] == ["refuted", ""] and lines[2].startswith("  deadlock: ")
    assert "  open until deadlock-free is proved: race-free, dependencies" in lines
    assert not [line for line in lines if "unknown" in line or "permutation" in line]


def test_a_librarys_line_is_shown_if_the_finding_speaks_of_it_and_then_its_folder_only_once():
    torch = "/env/site-packages/torch"
    where = {
        "a": "f.py:1",
        "a, in torch,": f"{torch}/c10d.py:2",
        "b, in torch,": f"{torch}/x/y.py:3",
    }
    step = "b runs from f.py:1 via torch/x/y.py:3"
    finding = Finding(code="race", claim="c", message="m", where=where, witness=[step])
    report = Report(claims=[Claim(claim="c", verdict=Verdict.REFUTED)], findings=[finding])
    assert report.summary().splitlines()[3:] == [
        "    a is at f.py:1",
        "    in torch/x/y.py:3: b",
        "    - b runs from f.py:1 via y.py:3",
    ]
    assert "    in torch/c10d.py:2: a" in str(report) and step in str(report)


def test_a_true_unknown_gives_its_reason_and_its_advice_once():
    doubts = [
        replace(unknown(name, "z3 ran out of time"), advice="give it longer")
        for name in ("deadlock-free", "messages")
    ]
    report = amend(verify(plan(), engine="graph"), doubts)
    assert report.summary().splitlines()[:4] == [
        "unknown",
        "  unknown: deadlock-free and messages: z3 ran out of time",
        "  next: give it longer",
        "  open until deadlock-free is proved: race-free, dependencies",
    ]
    assert str(report).count("  next: give it longer") == 1


def test_a_refuted_claim_without_a_finding_is_named():
    report = Report(claims=[Claim(claim="c", verdict=Verdict.REFUTED)])
    assert report.summary() == "refuted\n  refuted: c"


def test_accepted_findings_warnings_and_notes_stay_with_what_was_proved():
    report = Report(
        claims=[
            Claim(claim="c", verdict=Verdict.REFUTED),
            Claim(claim="d", verdict=Verdict.PROVED, covered="2 calls"),
        ],
        findings=[Finding(code="race", claim="c", message="a and b", accepted="it is theirs")],
        warnings=[ReportWarning(code="odd", message="a is odd")],
        notes=["checked alone"],
    )
    assert report.summary().split("\n\n") == [
        "refuted",
        "  accepted: race: a and b\n    reason: it is theirs",
        "  warning: odd: a is odd",
        "  proved: d (2 calls)\n  note: checked alone",
    ]


def test_a_run_states_its_assumptions_once_at_the_end_and_counts_long_ones():
    claims = [Claim(claim="c", verdict=Verdict.PROVED)]
    few = [Report(source=name, claims=claims, assumptions=["this", name]) for name in "ab"]
    closing = "\n\nassumes: this\nassumes: a\nassumes: b\n2 proved\n"
    assert (
        write(few, [], strict=False) == f"a: proved\n  proved: c\n\nb: proved\n  proved: c{closing}"
    )
    many = [replace(each, assumptions=[*each.assumptions, "long " * 40]) for each in few]
    assert write(many, [], strict=False).endswith("c\n\n-v lists 4 assumptions\n2 proved\n")
    assert write(many, [], strict=False, style=Style(verbose=True)).count("assumes: ") == 4


def test_what_a_recording_left_out_is_never_only_counted():
    recording = recording_of(lambda rank: rank.call(all_reduce()), 4, ranks=[0, 1], hollow=True)
    *_, steps, ranks, hollow, rest = short(recording)
    assert "the world size of 4" in steps and "2 ranks that were not recorded" in ranks
    assert "were hollow" in hollow and rest == "  str(report) lists 4 more assumptions"


def test_a_lone_rank_and_the_transport_are_never_only_counted():
    *_, lone, transport, rest = short(DATA / "one_rank/matmuls.py")
    assert "the other ranks launch what matches this one" in lone
    assert "the transport is gloo" in transport and "more assumptions" in rest
    assert "  assumes: the world has only 2 ranks" in short(DATA / "bucketed_forward")


def test_junit_keeps_the_layout_that_programs_read():
    finding = Finding(code="race", claim="c", message="m", where={"a": "f.py:3"}, witness=["w"])
    claims = [Claim(claim="c", verdict=Verdict.REFUTED, covered="all")]
    report = Report(source="s", claims=claims, findings=[finding], assumptions=["this"])
    failure = ElementTree.fromstring(junit.write([report], [], strict=False)).find(".//failure")
    assert failure.text == (
        "s: refuted\n  refuted  c  all\n\n  race: m\n    a is at f.py:3\n    | w\n\n  assumes: this"
    )
