import pytest

from schedproof import verify
from tests.support.pipelines import GOOD, check, codes, saved

GPIPE = "0F0,0F1,0F2,0B0,0B1,0B2 / 1F0,1B0,1F1,1B1,1F2,1B2"


@pytest.mark.parametrize(
    ("text", "peak"),
    [
        (GPIPE, 3),
        ("0F0,0I0,0W0,0F1,0I1,0W1", 1),
        ("0F0,0I0,0F1,0W0,0I1,0W1", 2),
        ("0F0,(0F1;0B0)OVERLAP_F_B,0B1", 2),
        ("0F0,(0B0;0F1)OVERLAP_F_B,0B1", 2),
        ("(0F0;0B0)OVERLAP_F_B,,0F1,0B1", 1),
        ("0F0,2F0,2B0,0B0 / 1F0,1B0", 2),
        ("1F0,1B0,1F1,1B1 / 0F0,0F1,0B1,0B0", 2),
        (GOOD, 1),
    ],
)
def test_the_limit_holds_from_the_peak_upwards(text, peak):
    claim = check(text, memory=peak).claim("activations")
    assert (claim.verdict, claim.engines) == ("proved", ["graph"])
    if peak > 1:
        assert codes(text, memory=peak - 1) == "too-many-activations"


def test_the_finding_names_the_rank_the_cell_and_what_is_held(tmp_path):
    path = saved(tmp_path, "1F0,1F1,1B0,1B1,1F2,1B2 / 0F0,0F1,0F2,0I0,0W0,0B1,0B2")
    report = verify(path, engine="graph", memory=1)
    (finding,) = report.findings
    assert finding.message == (
        "rank 1 holds 3 activations at 0F2 (line 2, column 3), and the limit is 1; "
        "at least 2 ranks fail in this way"
    )
    assert (finding.tasks, finding.count, finding.where) == (["0F2"], 2, {"0F2": f"{path}:2:3"})
    assert finding.witness == [
        "stage 0 holds 3: those of 0F0, 0F1 and 0F2, until 0W0, 0B1 and 0B2",
        "the limit is first passed at 0F1 (line 2, column 2)",
    ]
    assert finding.hint.startswith("this order needs a limit of 3; `schedproof plan pipeline")
    covered = report.claim("activations").covered
    assert covered == "2 ranks, with a peak of 3 on rank 1 and a limit of 1"
    assert "are not counted" in report.assumptions[-1]


def test_a_limit_below_a_ranks_stages_is_called_impossible():
    row = ",".join([*(f"{s}F0" for s in range(6)), *(f"{s}B0" for s in reversed(range(6)))])
    (finding,) = check(row, memory=5).findings
    assert "no order needs less than 6" in finding.hint
    assert finding.witness[4:] == ["the rest belong to 2 further stages"]
    assert "plan pipeline" in check("0F0,0F1,0B0,0B1", memory=1).findings[0].hint


def test_an_overlap_says_why_it_frees_nothing():
    (finding,) = check("0F0,(0B0;0F1)OVERLAP_F_B,0B1", memory=1).findings
    assert (finding.tasks, len(finding.witness)) == (["0F1"], 2)
    assert "may run at once" in finding.witness[1]


@pytest.mark.parametrize(
    ("text", "premise"),
    [
        ("0F0,0I0,0F1,0B1", "permutation"),
        ("0F0,0F0,0B0", "permutation"),
        ("0F0,0B0,0B0,0F1,0B1", "permutation"),
        ("0F0,0W0,0F1,0I0,0B1", "dependencies"),
        ("0B0,0F0,0F1,0B1", "dependencies"),
        ("0F0,0B0,0F1,0B1 / 1F0,1F1,1B0,1B1", "deadlock-free"),
    ],
)
def test_a_faulty_table_gets_no_verdict_on_its_activations(text, premise):
    claim = check(text, memory=1).claim("activations")
    assert (claim.verdict, claim.unmet) == ("unknown", (premise, "refuted"))


@pytest.mark.parametrize(
    ("text", "assumed"),
    [("0F0,0B0 / 1F0,1I0,1W0", True), ("0F0,0I0,0W0 / 1F0,1B0", False), ("0F0,0I0,0W0", False)],
)
def test_only_a_split_last_stage_is_assumed_to_return_no_view(text, assumed):
    assert ("returns no view" in str(check(text, memory=1))) is assumed


def test_without_a_limit_there_is_no_claim():
    assert "activation" not in str(check(GPIPE))


def test_the_finding_is_at_the_first_fullest_cell_and_keeps_its_stages_apart():
    text = "0F0,1F0,1B0,0B0,0F1,1F1,1B1,0B1 / 2F0,2B0,2F1,2B1"
    (finding,) = check(text, memory=1).findings
    assert finding.tasks == ["1F0"]
    assert finding.witness == [
        "stage 0 holds 1: those of 0F0, until 0B0",
        "stage 1 holds 1: those of 1F0, until 1B0",
    ]
    assert "no order needs less than 2" in finding.hint


@pytest.mark.parametrize(
    ("text", "inference", "until"),
    [
        ("0F0,0B0", False, "until its B or W ends"),
        ("0F0,0B0 / 1F0,1I0,1W0", False, "until its B or W ends"),
        ("0F0", True, "until the next step"),
    ],
)
def test_a_limit_adds_what_it_counts_to_the_assumptions(text, inference, until):
    plain, limited = (check(text, inference=inference, memory=n).assumptions for n in (None, 1))
    assert limited[: len(plain)] == plain
    assert until in limited[len(plain)]
