import random
from contextlib import suppress
from dataclasses import replace

import pytest
from torch.distributed.pipelining import schedules
from torch.distributed.pipelining._schedule_visualizer import get_schedule_ops

from examples import deferred_receives
from schedproof import InputError, simulate
from schedproof.proofs.pipeline import check as checking
from schedproof.proofs.pipeline.check import check_pipeline, pipeline_plan
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import withdraw
from schedproof.specs.pipeline.csv_file import read_pipeline
from schedproof.specs.pipeline.schedule import PipelineSchedule, Provenance
from schedproof.specs.report import ReportWarning
from tests.support.pipelines import (
    BOTH_RECEIVE,
    BOTH_SEND,
    CROSSED,
    GOOD,
    SENDER,
    TRANSPORTS,
    around,
    check,
    codes,
    table,
)
from tests.support.shared import ROOT, public_file


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD, ""),
        (CROSSED, "mismatched-message"),
        (BOTH_SEND, "deadlock"),
        (BOTH_RECEIVE, "deadlock"),
        (GOOD.replace("0SEND_F0", "0SEND_F0,0SEND_F1"), "extra-task"),
        (GOOD.replace("1RECV_F0,", ""), "lost-task"),
        (GOOD.replace("1RECV_F0,", "1RECV_F0," * 2), "repeated-task"),
        (GOOD.replace("0F0,0SEND_F0", "0SEND_F0,0F0"), "broken-dependency"),
        (GOOD.replace("1RECV_F0,1F0", "1F0,1RECV_F0"), "deadlock"),
        ("0F0,0F0,0B0 / 1F0,1B0", "repeated-task"),
        ("0F0,0F1,0B0 / 1F0,1B0,1F1,1B1", "lost-task"),
        ("0F0,0B0 / 1B0,1F0", "broken-dependency"),
        ("0F0,0B0,0F1,0B1 / 1F0,1F1,1B0,1B1", "deadlock"),
        ("0F0,(0F1;0B0)OVERLAP_F_B,0B1 / 1F0,1F1,1B0,1B1", "deadlock"),
        ("0F0,0F1,0B0,0I0,0W0", "extra-task lost-task"),
        ("0F0,0W0,0I0", "broken-dependency"),
        ("1F0,0F0,1B0,0B0", "broken-dependency"),
        ("0F0,0I0,0REDUCE_GRAD,0W0", "broken-dependency"),
        ("0F0,0B0,0REDUCE_GRAD,0REDUCE_GRAD", "repeated-task"),
        ("0UNSHARD,0F0,0RESHARD,0UNSHARD,0B0,0RESHARD", ""),
        ("0UNSHARD,0F0,0RESHARD,0B0", "lost-task"),
        ("0UNSHARD,0UNSHARD,0F0,0RESHARD,0B0", "broken-dependency"),
        ("0F0,0UNSHARD,0B0", "broken-dependency"),
    ],
)
def test_both_engines_find_each_small_fault(text, expected):
    assert codes(text, engine="auto") == expected


@pytest.mark.parametrize("text", [BOTH_SEND, BOTH_RECEIVE])
def test_the_report_names_a_transport_without_the_deadlock(text):
    assert [codes(text, p2p=p2p) for p2p in TRANSPORTS] == ["deadlock", "deadlock", "", ""]
    assert [note.split(",")[0] for note in check(text).notes[1:]] == [
        "the deadlock goes away under --p2p direction",
        "the deadlock goes away under --p2p buffered",
    ]
    assert "p2p=pair" in check(text, p2p="pair").assumptions[0]


def test_findings_speak_of_the_pipeline():
    (crossed,) = check(CROSSED).findings
    assert "1RECV_F1 gets the message of 0SEND_F0" in crossed.message
    assert crossed.hint.endswith("move 1RECV_F0 to just before 1RECV_F1")
    cycle = str(check("0F0,(0F1;0B0)OVERLAP_F_B,0B1 / 1F0,1F1,1B0,1B1"))
    assert "stops at 0F1: it waits for 1B0, which stands behind 1F1" in cycle
    assert "waits for 0F1 to finish its overlap with 0B0" in cycle
    assert "no stage after stage 1" in str(check(GOOD + ",1SEND_F0"))


@pytest.mark.parametrize(
    ("text", "expected", "rejected"),
    [
        (GOOD + ",1REDUCE_GRAD", "unreduced-gradients", False),
        (GOOD.replace("0B0", "0B0,0REDUCE_GRAD"), "unreduced-gradients", False),
        ("0F0,1F0,1B0,0B0,1REDUCE_GRAD", "unreduced-gradients", False),
        (BOTH_SEND + ",1REDUCE_GRAD", "deadlock unreduced-gradients", False),
        (GOOD.replace(",0B0", "") + ",1REDUCE_GRAD", "lost-task", False),
        (GOOD.replace("0B0", "0B0,0REDUCE_GRAD") + ",1REDUCE_GRAD", "", False),
        ("0F0,0B0 / 1F0,1B0,1REDUCE_GRAD", "", True),
        ("0F0,0B0 / 1F0,1B0", "", False),
    ],
)
def test_every_stage_reduces_its_gradients_if_one_does(text, expected, rejected):
    assert codes(text) == expected
    assert ("runtime-rejects" in str(check(text))) == rejected


def test_a_missing_reduction_is_placed_after_the_stages_last_backward(tmp_path):
    file = tmp_path / "s.csv"
    last = "1RECV_F0,1F0,1RECV_F1,1F1,1I0,1SEND_B0,1I1,1W1,1W0,1SEND_B1"
    file.write_text(f"{SENDER},0REDUCE_GRAD\n{last}\n")
    report = check(read_pipeline(file, 2**20))
    (finding,), claim = report.findings, report.claim("gradients")
    assert (claim.verdict, claim.engines, claim.covered) == ("refuted", ["graph"], "2 stages")
    assert (finding.tasks, finding.where) == (["1W0"], {"1W0": f"{file}:2:9"})
    assert finding.hint.endswith(": add 1REDUCE_GRAD just after 1W0")
    assert finding.message == (
        "some stages have a REDUCE_GRAD, but not stage 1, so there torch never reduces the "
        "gradients under FSDP or divides them by the number of microbatches (2)"
    )


def test_many_missing_reductions_are_one_finding():
    row = [*(f"{s}F0" for s in range(7)), *(f"{s}B0" for s in range(6, -1, -1)), "0REDUCE_GRAD"]
    (finding,) = check(",".join(row)).findings
    assert (finding.count, finding.tasks, finding.where) == (6, ["1B0", "2B0", "3B0", "4B0"], {})
    assert finding.hint == "a stage's REDUCE_GRAD belongs after its last backward"


def test_the_warning_speaks_of_a_division_only_where_there_is_one():
    (one,), (two,) = check(GOOD).warnings, check(BOTH_SEND).warnings
    assert "divides" not in one.message and one.message.endswith("without FSDP")
    assert "microbatches (2)" in two.message and two.message.endswith("scale_grads=False")


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        (GOOD, True),
        (GOOD.replace("0B0", "0I0,0W0").replace("1B0", "1I0,1W0"), True),
        (GOOD.replace("0B0", "0B0,0REDUCE_GRAD") + ",1REDUCE_GRAD", False),
        (GOOD + ",1REDUCE_GRAD", False),
        ("0F0,0B0 / 1F0,1B0", False),
        ("0F0,0B0", False),
        ("0UNSHARD,0F0,0B0,0RESHARD", True),
        ("0F0,0SEND_F0 / 1RECV_F0,1F0", False),
    ],
)
def test_a_schedule_with_sends_and_backwards_but_no_reduction_gets_a_warning(text, warned):
    report = check(text)
    assert [each.code for each in report.warnings] == (["unscaled-gradients"] if warned else [])
    assert report or not warned


def test_the_warning_on_a_file_points_at_its_first_row(tmp_path):
    (tmp_path / "s.csv").write_text("\n" + GOOD.replace(" / ", "\n"))
    (warning,) = check(read_pipeline(tmp_path / "s.csv", 2**20), "0F0,0B0").warnings
    assert warning.where == {"the row of rank 0": f"{tmp_path / 's.csv'}:2:1"}


def test_the_last_stage_must_run_its_forwards_in_order():
    assert codes("0F0,0F1,0B0,0B1 / 1F1,1F0,1B0,1B1") == "mixed-losses"
    assert codes("0F1,0F0,0B0,0B1 / 1F0,1F1,1B1,1B0") == ""


def test_a_table_with_its_own_sends_has_to_keep_the_baselines_sharding():
    assert codes(around(), around("UNSHARD", "REDUCE_GRAD RESHARD")) == "lost-task"


@pytest.mark.parametrize("explained", [True, False])
def test_a_finding_gets_blame_and_edits_unless_only_verdicts_are_wanted(explained):
    settings = Settings(engine="graph", verdicts_only=not explained)
    (finding,) = check_pipeline(table("0B0,0F0"), table("0F0,0B0"), settings).findings
    assert (bool(finding.blame), bool(finding.edits)) == (explained, explained)


def test_a_baseline_fixes_the_work_and_not_its_form():
    assert codes(GOOD, "0F0,1F0,1B0,0B0") == ""
    assert codes(GOOD, BOTH_SEND) == "lost-task"
    assert codes("0F0,0B0 / 1F0,1B0", "0F0,0B0") == "extra-task"
    assert codes("0F0,0B0", "0F0,0B0,0REDUCE_GRAD") == "lost-task"


def test_a_backward_may_be_split_and_joined_again():
    whole, split = "0F0,0B0 / 1F0,1B0", "0F0,0I0,0W0 / 1F0,1I0,1W0"
    assert codes(split, whole) == codes(whole, split) == ""
    assert check(whole, split).claim("permutation").covered.endswith("baseline's 6 actions")
    assert codes("0F0,0I0 / 1F0,1I0,1W0", whole) == "lost-task"
    assert codes("0F0,0I0,0W0", whole) == "lost-task"


def test_only_a_table_that_torch_completes_may_lack_the_baselines_fsdp_actions():
    reduced = GOOD.replace("0B0", "0B0,0REDUCE_GRAD") + ",1REDUCE_GRAD"
    assert codes("0F0,0B0 / 1F0,1B0", reduced) == codes(reduced, reduced) == ""
    assert codes(GOOD, reduced) == "lost-task"


def test_mixed_losses_are_placed_and_sought_only_once_all_else_holds(tmp_path):
    file = tmp_path / "s.csv"
    file.write_text("0F0,0F1,0B0,0B1\n1F1,1F0,1B0,1B1")
    report = check(read_pipeline(file, 2**20))
    (finding,), claim = report.findings, report.claim("losses")
    assert (claim.engines, claim.covered) == (["graph"], "2 forwards of the last stage")
    assert finding.tasks == ["1F1", "1F0"]
    assert finding.where == {"1F1": f"{file}:2:1", "1F0": f"{file}:2:2"}
    assert finding.hint.endswith("in microbatch order: move 1F0 to just before 1F1")
    assert codes("0F1,0B0,0F0,0B1") == "broken-dependency"


def test_a_baseline_of_the_same_work_hides_no_fault_of_the_order():
    report = check("0B0,0F0,0REDUCE_GRAD", "0F0,0B0,0REDUCE_GRAD")
    assert [finding.code for finding in report.findings] == ["broken-dependency"]
    assert report.claim("permutation").covered.endswith(", with the baseline's 3 actions")
    assert check(GOOD, BOTH_SEND).findings[0].hint.startswith("the baseline has other stages")


def test_a_report_says_how_it_read_the_schedule_and_what_it_assumed():
    plain, comms = check("0F0,0B0"), check(GOOD)
    assert plain.notes == ["read as compute_only, with 1 rank, 1 stage and 1 microbatch"]
    assert comms.notes == ["read as compute_comms, with 2 ranks, 2 stages and 1 microbatch"]
    assert plain.assumptions[0].endswith("makes no difference")
    assert comms.assumptions[0].startswith("the transport is p2p=rank")
    assert "runs its row in order" in comms.assumptions[1]
    assert comms.warnings[0].where == {}
    assert check("0F0,0B0,0REDUCE_GRAD").notes[0].startswith("read as compute_comms")


def test_the_notes_of_an_object_and_the_plans_own_notes_and_warnings_are_kept(monkeypatch):
    schedule, warning = table("0F0,0B0"), ReportWarning(code="w", message="m")
    schedule.origin = Provenance(notes=["of the object"])
    monkeypatch.setattr(
        checking,
        "check_plan",
        lambda *args, **options: replace(
            check_plan(*args, **options), notes=["of the plan"], warnings=[warning]
        ),
    )
    report = check(schedule)
    assert (report.notes[1:], report.warnings) == (["of the object", "of the plan"], [warning])


def test_only_more_forgiving_transports_are_tried_and_only_for_a_file_with_sends(monkeypatch):
    assert "goes away under --p2p buffered" in check(BOTH_SEND, p2p="pair").notes[2]
    assert len(check("0F0,0B0,0F1,0B1 / 1F0,1F1,1B0,1B1").notes) == 1
    stays = GOOD.replace("1RECV_F0,1F0", "1F0,1RECV_F0")
    assert check(stays).notes[1:] == ["the deadlock stays under every transport"]

    def undecided_after_the_first(plan, *, settings, wording=None):
        report = check_plan(plan, settings=settings, wording=wording)
        return report if wording else withdraw(report, ["deadlock-free"], "", refutations=True)

    monkeypatch.setattr(checking, "check_plan", undecided_after_the_first)
    assert check(stays, p2p="direction").notes[1:] == [
        f"whether the deadlock goes away under --p2p {p2p} is unknown"
        for p2p in ("pair", "buffered")
    ]


def test_with_a_communicator_for_each_direction_only_like_loads_can_cross():
    first = "0F0,0SEND_F0,2RECV_F0,2F0,2B0,0F1,0SEND_F1,2SEND_B0,2RECV_F1,2F1,2B1,2SEND_B1"
    second = "1RECV_F0,1F0,1SEND_F0,1RECV_B0,1RECV_F1,1F1,1SEND_F1,1RECV_B1"
    text = f"{first},0RECV_B0,0B0,0RECV_B1,0B1 / {second},1B0,1SEND_B0,1B1,1SEND_B1"
    crossed = "mismatched-message"
    assert [codes(text, p2p=p2p) for p2p in TRANSPORTS] == [crossed, crossed, "", crossed]
    (note,) = check(text).notes[1:]
    assert note.startswith("the mismatch goes away under --p2p direction, where")
    assert codes(CROSSED, p2p="direction") == crossed
    assert check(CROSSED).notes[1:] == []


def test_the_example_file_is_proved_and_has_the_makespan_of_1f1b():
    schedule = read_pipeline(ROOT / "examples/schedules/one_forward_one_backward.csv", 2**20)
    assert codes(schedule) == ""
    assert simulate(pipeline_plan(schedule)).makespan == (4 + 3 - 1) * (1 + 2)


@pytest.mark.parametrize(
    ("name", "size", "old"),
    [("4-rank", 144, True), ("8-rank", 240, True), ("custom_schedule", 96, False)],
)
def test_public_files_are_proved(name, size, old):
    schedule = read_pipeline(public_file(f"pipeline/{name}.csv"), 2**20)
    assert (codes(schedule), len(pipeline_plan(schedule))) == ("", size)
    assert [each.code for each in check(schedule).warnings] == ["runtime-rejects"] * old


@pytest.mark.parametrize("name", deferred_receives.NAMES)
@pytest.mark.usefixtures("no_copies")
def test_built_in_schedules_are_proved_unless_receives_are_deferred(name):
    def verdicts(**options):
        schedule = PipelineSchedule(get_schedule_ops(name, 4, 8, **options))
        return [codes(schedule, p2p=p2p) for p2p in TRANSPORTS]

    assert verdicts() == verdicts(with_comms=True) == ["", "", "", ""]
    crossed = "mismatched-message" * (name in ("ZBVZeroBubble", "DualPipeV"))
    hung = f"deadlock {crossed}".strip()
    expected = [hung, "" if name == "LoopedBFS" else hung, "deadlock", crossed]
    assert verdicts(with_comms=True, defer_pp_recv=True) == expected


@pytest.mark.usefixtures("no_copies")
def test_shuffled_schedules_get_the_verdict_of_torchs_own_lowering():
    rng, seen = random.Random(0), set()
    for _ in range(150):
        name = rng.choice(deferred_receives.NAMES)
        order = deferred_receives.on_paper(name, False).pipeline_order
        rows = {rank: list(filter(None, row)) for rank, row in order.items()}
        row = rows[rng.randrange(2)]
        row.insert(rng.randrange(len(row)), row.pop(rng.randrange(len(row))))
        proved, accepted = bool(check(PipelineSchedule(rows))), False
        with suppress(AssertionError):
            ranks = schedules._validate_schedule(rows, 2, 4, 4)
            accepted = bool(schedules._add_send_recv(rows, ranks.get, 4))
        assert proved == accepted
        seen.add(proved)
    assert seen == {True, False}


def test_bad_options_and_sizes_are_refused():
    with pytest.raises(InputError, match="p2p must be"):
        check(GOOD, p2p="nccl")
    with pytest.raises(InputError, match="past the limit"):
        check(PipelineSchedule([["0F0"]], microbatches=10**9))


def test_exactly_the_refuted_schedules_compute_wrong_gradients_on_gloo():
    rows = deferred_receives.main()
    wrong = {(name, defer) for name, defer, _, error in rows if error > 1e-2}
    assert wrong == {("InterleavedZeroBubble", True), ("ZBVZeroBubble", True)}
    for name, defer, verdict, error in rows:
        assert verdict == ("refuted" if (name, defer) in wrong else "proved")
        assert error > 2 if (name, defer) in wrong else error < 1e-5
