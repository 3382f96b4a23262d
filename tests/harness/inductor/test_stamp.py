"""Small wrappers against stamps that are written out here, with no compile."""

import warnings
from dataclasses import replace

import pytest

from schedproof import NotProvedError
from schedproof.inductor.emitted import prove_emitted
from schedproof.inductor.stamp import Stamp, StampedCall, StampedReport, doubt
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import unknown
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict
from tests.support.wrappers import text_of

pytestmark = pytest.mark.usefixtures("no_copies")
SUM = "r = c10d.all_reduce.default(x, 'sum', '0'); wait(r)"
LAUNCH = StampedCall("sum", "_c10d_functional.all_reduce.default", "r")
WAIT = StampedCall("wait", "_c10d_functional.wait_tensor.default", first_input="r")
PROVED = Claim(claim="same-values", verdict=Verdict.PROVED, engines=["graph"])
REFUTED = Report(
    source="a pass",
    claims=[Claim(claim="race-free", verdict=Verdict.REFUTED)],
    findings=[Finding(code="race", claim="race-free", tasks=[], message=each) for each in "ab"],
    notes=["a note"],
)
UNDECIDED = Report(source="a pass", claims=[PROVED, unknown("memory", "why")], notes=["a note"])


def proved(body, *stamps, rank=0, transport="auto"):
    """The report, and what Python was warned of."""
    code = text_of(body, top="\n".join(stamp.comment() for stamp in stamps))
    settings = Settings(engine="graph")
    with warnings.catch_warnings(record=True, action="always") as caught:
        report = prove_emitted(code, settings, file="w.py", rank=rank, transport=transport)
    return report, [str(each.message) for each in caught]


def template(name, *fused):
    return StampedCall(name, "a template", fused[0], fused=fused)


@pytest.mark.parametrize(
    ("body", "calls", "change"),
    [
        (SUM, [LAUNCH, WAIT], None),
        (f"{SUM}; mm(x, w)", [LAUNCH, WAIT], None),
        (SUM, [WAIT], "runs all_reduce@"),
        (SUM, [LAUNCH], "runs wait_tensor@"),
        (SUM, [WAIT, LAUNCH], "runs sum where the proved order has wait"),
        (f"{SUM}\nwait(r)\nwait(r)", [LAUNCH, WAIT], "runs wait more often"),
        (SUM.replace("(r)", "(r, w)"), [LAUNCH, WAIT], None),
        ("pass", [LAUNCH, WAIT], "lacks sum,"),
        ("b = new(); cpp_copy(x, b)", [template("t", "b")], None),
        ("b = mm(x, w); mm(b, w)", [template("t", "b")], None),
        ("cpp_copy(x, w)", [template("t", "b")], "lacks t,"),
        ("b = new(); b.zero_()", [template("t", "b")], "lacks t,"),
        ("b = new(); cpp_copy(x, b)", [template("t", "a", "b")], None),
        (
            "b = new(); cpp_copy(x, b)",
            [template("t", "a", "b"), template("u", "c", "b")],
            "lacks u,",
        ),
        (
            "b = new(); cpp_copy(x, b); cpp_copy(w, b)",
            [template("t", "a", "b"), template("u", "c", "b")],
            None,
        ),
        ("a = new(); b = new(); cpp_copy(a, b)", [template("t", "a"), template("u", "b")], None),
        (
            "b = mm(x, w); a = mm(x, w)",
            [template("t", "a", "b"), template("u", "b")],
            "runs u where",
        ),
    ],
)
def test_the_first_departure_from_a_stamp_is_a_warning(body, calls, change):
    report, cautions = proved(body, Stamp([], calls))
    assert report and report.source == "w.py"
    assert [each.message for each in report.warnings] == cautions
    assert [change in each for each in cautions] == [True] * bool(change)
    for warning in report.warnings:
        assert warning.code == "changed-order"
        assert len(warning.where) == ("lacks sum" not in change and not change.endswith(","))


def test_a_graph_that_runs_without_overlap_may_launch_what_no_stamp_lists():
    kept, dropped = StampedReport.kept(Report(claims=[PROVED])), StampedReport.dropped(UNDECIDED)
    report, cautions = proved(SUM, Stamp([kept, dropped], []))
    assert report and not report.warnings
    assert cautions == ["a graph runs without overlap, since memory is unknown: why"]
    assert report.notes[-2:] == [
        "a pass: it was not used, since memory is unknown: why",
        "a pass: a note",
    ]


def test_a_pass_that_is_kept_lends_the_report_its_claims_and_its_assumptions():
    stage = StampedReport.kept(Report(source="a pass", claims=UNDECIDED.claims, assumptions=["so"]))
    report, cautions = proved("pass", Stamp([stage], []))
    assert report.verdict == "unknown" and "so" in report.assumptions
    assert cautions == ["w.py runs without a proof, since memory is unknown: a pass: why"]
    assert "the emitted code" in report.claim("race-free").covered
    assert not any("not used" in each for each in report.notes)


def test_code_that_is_not_read_to_its_end_runs_unless_its_graph_was_refuted():
    report, _ = proved("print(x)", Stamp([StampedReport.dropped(UNDECIDED)], [LAUNCH]))
    assert report.verdict == "unknown" and not report.warnings
    with pytest.raises(NotProvedError) as raised:
        proved("print(x)", Stamp([StampedReport.dropped(REFUTED)], []))
    assert raised.value.report.source == "w.py"
    assert raised.value.report.notes[0] == "before lowering, it has a race: a"
    assert doubt(REFUTED) == "it has a race: a"


def test_the_code_is_held_to_its_rank_and_its_transport():
    gather = (
        "wait(c10d.all_gather_into_tensor_out(reinterpret_tensor(x, (32,), (1,)), 2, '0', out=x))"
    )
    report, _ = proved(gather, transport="nccl")
    assert report and any("the transport is NCCL" in each for each in report.assumptions)
    with pytest.raises(NotProvedError, match="wrong-rank") as raised:
        proved(gather, rank=1)
    assert any("compiled for another" in each.hint for each in raised.value.report.findings)
    assert any("the other ranks" in each for each in raised.value.report.assumptions)


def test_a_departure_from_one_stamp_hides_none_from_the_next():
    stamps = [Stamp([], calls) for calls in ([template("t", "b")], [WAIT, LAUNCH]) * 2]
    assert len(proved(SUM, *stamps)[0].warnings) == 4


def test_what_the_check_of_the_code_says_beside_its_verdict_is_kept(monkeypatch):
    said = {"notes": ["a note"], "warnings": [ReportWarning(code="changed-order", message="so")]}
    monkeypatch.setattr("schedproof.inductor.emitted.advised", lambda r, _: replace(r, **said))
    assert len(proved("pass", Stamp([], []))[0].warnings) == 1
    with pytest.raises(NotProvedError) as raised:
        proved(SUM.replace("wait(r)", "r.item()"))
    assert raised.value.report.notes == ["a note"]
