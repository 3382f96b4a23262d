from types import SimpleNamespace

import pytest
from torch.distributed.pipelining import schedules

from schedproof import InputError, PipelineCosts, simulate, verify
from tests.support.pipelines import check, codes, saved

FORWARDS = "0F0,0F1 / 1F0,1F1"
TRAINING = "0F0,0F1,0B0,0B1 / 1F0,1B0,1F1,1B1"
SENDER = "0F0,0SEND_F0,0F1,0SEND_F1"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (FORWARDS, ""),
        (SENDER + " / 1RECV_F0,1F0,1RECV_F1,1F1", ""),
        ("0UNSHARD,0F0,1F0,0RESHARD", ""),
        ("0F0,0F1 / 1F0", "lost-task"),
        ("0F0,0F1,0F1 / 1F0,1F1", "repeated-task"),
        ("1F0,0F0", "broken-dependency"),
        ("2F0,0F0 / 1F0", "deadlock"),
        (SENDER + " / 1RECV_F1,1RECV_F0,1F0,1F1", "mismatched-message"),
        ("0F0,0F1 / 1F1,1F0", "mixed-losses"),
        ("0UNSHARD,0F0", "missing-reshard"),
        ("0F0,0REDUCE_GRAD", "extra-task"),
        ("0F0,0SEND_F0,0RECV_B0 / 1RECV_F0,1F0", "extra-task"),
        (TRAINING, "extra-task"),
    ],
)
def test_forwards_alone_are_held_to_all_that_concerns_them(text, found):
    assert codes(text, inference=True) == found


def test_each_mix_up_of_the_two_names_the_flag():
    (lost,), (extra,) = check(FORWARDS).findings, check(TRAINING, inference=True).findings
    assert (lost.code, "--inference" in lost.hint) == ("lost-task", True)
    assert "check a training schedule without it" in extra.hint
    assert extra.witness[0] == "0B0: inference has no backwards and no gradients"
    assert "--inference" not in check("0F0,0F1 / 1F0", inference=True).findings[0].hint


def test_the_report_says_how_it_was_read_and_that_torch_will_not_load_it(tmp_path):
    path = saved(tmp_path, SENDER + " / 1RECV_F0,1F0,1RECV_F1,1F1")
    report = verify(path, engine="graph", inference=True)
    assert report.notes[0].startswith("read as compute_comms for inference, with 2 ranks")
    assert [warning.code for warning in report.warnings] == ["runtime-rejects"]
    assert list(report.warnings[0].where.values()) == [f"{path}:1:1"]


def test_forwards_out_of_order_harm_the_outputs_and_in_training_the_backwards():
    (finding,) = check("0F1,0F0", inference=True).findings
    assert "return the outputs and losses in another order" in finding.message
    (finding,) = check("0F1,0F0,0B0,0B1").findings
    assert "give a backward the loss of another microbatch" in finding.message


def test_a_baseline_keeps_its_forwards_and_any_backwards():
    assert codes("0F1,0F0 / 1F0,1F1", FORWARDS, inference=True) == ""
    assert codes("0F0 / 1F0", FORWARDS, inference=True) == "lost-task"
    assert codes(FORWARDS, TRAINING, inference=True) == "lost-task"


def test_nothing_is_freed_before_the_next_step():
    assert codes(FORWARDS, inference=True, memory=2) == ""
    (finding,) = check(FORWARDS, inference=True, memory=1).findings
    assert finding.witness == ["stage 0 holds 2: those of 0F0 and 0F1, until the next step"]
    assert "only a smaller step" in finding.hint


def test_torchs_loop_of_forwards_is_checked_and_timed():
    loop = schedules._ScheduleForwardOnly(SimpleNamespace(stage_index=0, num_stages=2), 3)
    costs = PipelineCosts([(1, 50, 50), (2, 50, 50)])
    report = verify(loop, engine="graph", inference=True, costs=costs)
    assert report.verdict == "proved"
    assert "a step of 7, a bubble of 35.7%" in report.notes[1]
    assert simulate(loop, costs=costs, inference=True).makespan == 7
    assert verify(loop, engine="graph").findings[0].code == "lost-task"


def test_an_object_that_trains_is_refused():
    gpipe = schedules.ScheduleGPipe(SimpleNamespace(stage_index=0, num_stages=2), 3)
    with pytest.raises(InputError, match="has backwards"):
        verify(gpipe, inference=True)


@pytest.mark.parametrize(
    ("kind", "own", "words"),
    [
        ("ScheduleInterleaved1F1B", (0, 2), "so check it without inference"),
        ("ScheduleZBVZeroBubble", (0, 3), r"stages 1 and 2 share a rank, .* eval\(\) raises"),
    ],
)
def test_the_refusal_says_whether_eval_can_run(kind, own, words):
    sizes = {"num_stages": 4, "group_size": 2, "group_rank": 0, "submod": None}
    stages = [SimpleNamespace(stage_index=stage, **sizes) for stage in own]
    with pytest.raises(InputError, match=words):
        verify(getattr(schedules, kind)(stages, 4), inference=True)
