import re

import numpy as np
import pytest

import schedproof
from schedproof import InputError
from schedproof.core.megakernel import TaskSplitValue, revise_task_queue
from schedproof.kinds.megakernel import ConfigKind
from schedproof.specs.megakernel.config import NONE, words
from schedproof.specs.megakernel.image_folder import replacing_images
from tests.support.live import live
from tests.support.undeclared import (
    UPSTREAM,
    batched_backward,
    config_of,
    deal,
    mxfp8,
    reference,
    situ,
    task,
)

BOTH = {"permutation", "deadlock-free"}


def verify(subject, against=None):
    return schedproof.verify(subject, against, engine="graph")


def proved(report):
    return {claim.claim for claim in report.claims if claim.verdict == "proved"}


def codes(report):
    return [finding.code for finding in report.findings]


def doubt(configs, claim="deadlock-free"):
    found = verify(configs).claim(claim)
    assert found.verdict == "unknown"
    return found.reason


def saved(folder, configs):
    with replacing_images(folder, configs):
        return folder


@pytest.mark.parametrize("name", ["kda_ulysses_h8_cp2", "moe_fwd_batched"])
def test_a_reference_kernel_cannot_hang_and_is_not_called_proved(name):
    report = verify(UPSTREAM / name)
    assert (report.verdict, proved(report), len(report.claims)) == ("unknown", BOTH, 8)
    assert report.claim("race-free").reason == "the kernel is not declared"


def test_kda_with_two_heads_of_a_group_on_one_core_hangs():
    [finding] = verify(UPSTREAM / "kda_allgather_h21_cp3").findings
    assert finding.code == "deadlock"
    assert finding.message.startswith("rank1/task154/scan_merge_aic/head0 waits on rank1/event80")
    stop, both, others = finding.witness
    assert stop.endswith("is at 19 of 22")
    assert others.endswith("only 19")
    assert re.findall(r"scan_merge_aic/head(\d+)", both) == ["0", "1", "2"]
    assert finding.hint.startswith("no order of the queues helps")


def test_a_hang_that_another_order_mends_says_so():
    config = deal(config_of([task(151, trigger=1), task(152, 1)]), [[], [1, 0], []])
    (finding,) = verify(config).findings
    # An edit of the plan may be one that no descriptor can express, so none is named.
    assert finding.hint == "a task that owes a signal stands behind one that waits"
    assert not finding.edits


@pytest.mark.parametrize("name", ["gate_route", "gate_route_grad", "gate_route_grad_k1"])
def test_a_gate_has_nothing_to_prove(name):
    report = verify(UPSTREAM / name)
    assert (report.verdict, proved(report)) == ("unknown", set())
    assert all(claim.reason.startswith("there is nothing to prove") for claim in report.claims)


@pytest.mark.parametrize("row", [16, 35, 91, 0, 128])
def test_a_task_that_batching_keeps_is_still_missed(row):
    configs = reference("moe_fwd_batched")
    for name in ("cube_task_indices", "vector_task_indices"):
        queue = getattr(configs[1], name)
        setattr(configs[1], name, queue[queue != row])
    [finding] = verify(configs).findings
    assert (finding.code, finding.count) == ("lost-task", 1)
    assert finding.tasks[0].startswith(f"rank1/task{row}/")


def test_descriptors_are_spare_only_if_every_kept_task_does_their_work():
    configs = reference("moe_fwd_batched")
    configs[0].tasks["extra_1"][35] = 0
    [finding] = verify(configs).findings
    assert (finding.code, finding.count) == ("lost-task", 20)


def test_a_spare_descriptor_must_not_run():
    configs = reference("moe_fwd_batched")
    configs[0].cube_task_indices = np.append(configs[0].cube_task_indices, 36)
    assert codes(verify(configs)) == ["extra-task"]


def test_a_task_that_is_gone_from_the_table_too_is_not_overlooked():
    configs = reference("moe_fwd_batched")
    words(configs[0].tasks)[128] = 0
    configs[0].vector_task_indices = configs[0].vector_task_indices[:-1]
    assert "missing from the table" in doubt(configs, "permutation")
    configs = situ()
    words(configs[0].tasks)[9] = 0
    assert "the tasks from 8 on are not whole stages" in doubt(configs, "permutation")


def test_a_batched_matmul_waits_for_every_expert():
    """The second expert's rows are sent behind a task that needs the first matmul."""
    configs = reference("moe_fwd_batched")
    queue = configs[0].vector_task_indices
    late, blocker = queue.tolist().index(4), 28
    assert (late, queue[blocker]) == (8, 68)
    queue[[late, blocker]] = queue[[blocker, late]]
    assert codes(verify(configs)) == ["deadlock"]
    for config in configs:
        config.tasks["extra_1"][16:36] = 3
    assert proved(verify(configs)) == BOTH


def test_a_body_that_waits_is_not_proved_in_a_window():
    configs = batched_backward()
    assert proved(verify(configs)) == BOTH
    for config in configs:
        cube, vector = config.cube_task_indices, config.vector_task_indices
        deal(config, [cube[::2], cube[1::2], *(vector[k::4] for k in range(4))], depth=2)
    assert "waits inside its body, which blocks the window of cube0" in doubt(configs)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("mode", "version"), [("push", 2), ("pull", 3)])
def test_situglu_is_read_from_its_images(tmp_path, backward, mode, version):
    configs = situ(backward=backward, mode=mode)
    assert configs[0].protocol_version == version
    assert proved(verify(saved(tmp_path, configs))) == BOTH


def test_the_moe_kernel_has_one_vector_lane_for_each_cube_core():
    configs = situ()
    queue = configs[0].vector_task_indices
    queue[[2, 4]] = queue[[4, 2]]  # harmless on four lanes
    queue[[2, 0]] = queue[[0, 2]]
    assert codes(verify(configs)) == ["deadlock"]


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("protocol_version", 1, "SiTUGLU traps below 2"),
        ("protocol_version", 2, "protocol_version is 2, but dispatch pulls"),
        ("completion_event", 0, "that barrier must be on"),
        ("completion_event", 14, "both barriers use event 14"),
        ("completion_event", 30, "threshold 0, and its count reaches 4"),
        ("ready_event", 0, "ready_event is 0, in a launch of 2 ranks"),
        ("ready_event", 12, "a task uses event 12"),
        ("ready_event", 1017, "ready_event is 1017, past the table"),
        ("atomic_add_values", (0,) * 8, "a trigger does not add 1"),
    ],
)
def test_an_odd_header_leaves_deadlock_unknown(field, value, cause):
    configs = situ(mode="pull")
    for config in configs:
        setattr(config, field, value)
    assert cause in doubt(configs)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("trigger_event", 1017, "task 20 triggers event 1017, past the table"),
        ("dependent_event", 1024, "task 20 waits on event 1024, past the table"),
    ],
)
def test_a_trap_is_not_called_deadlock_free(field, value, cause):
    configs = situ()
    configs[1].tasks[field][20] = value
    assert f"rank 1: {cause}" in doubt(configs)


@pytest.mark.parametrize("backward", [False, True])
def test_mxfp8_is_reordered_and_checked(tmp_path, backward):
    configs = [mxfp8(rank, backward=backward) for rank in range(2)]
    assert "queue_layout is 0, on which the MXFP8 kernel traps" in doubt(configs)
    for rank, config in enumerate(configs):
        revise_task_queue(config, TaskSplitValue(1, 2, 128, 4, 2, rank_id=rank), 4, 8)
        vector = config.vector_task_indices
        deal(config, [config.cube_task_indices, vector[::2], vector[1::2]])
    assert configs[1].vector_task_indices[:2].tolist() == [2, 3]
    assert proved(verify(saved(tmp_path, configs))) == BOTH
    configs[1].thresholds[3] += 1
    assert codes(verify(configs)) == ["deadlock"]


def test_a_kda_put_signals_the_rank_that_it_names():
    configs = reference("kda_ulysses_h8_cp2")
    puts = configs[0].tasks[0]
    assert (puts["task_type"], puts["extra_1"]) == (105, 1)
    puts["extra_1"] = 0
    report = verify(configs)
    assert codes(report) == ["deadlock"]
    assert report.findings[0].tasks[0].startswith("rank1/")
    puts["extra_0"] = 7
    assert "task 0 is a PUT of the unknown mode 7" in doubt(configs)


def test_a_task_on_the_other_kind_of_core_may_not_signal():
    config = deal(config_of([task(151, trigger=1), task(153, 1)]), [[0, 1], [], []])
    assert "task 0 needs a vector core, but runs on cube0" in doubt(config)


@pytest.mark.parametrize("name", ["kda_ulysses_h8_cp2", "moe_fwd_batched"])
def test_all_ranks_are_needed(tmp_path, name):
    first = reference(name)[0]
    assert "one of several" in doubt(first)
    with pytest.raises(InputError, match="rank 1 is missing"):
        verify(saved(tmp_path, [first]))


def test_a_rank_too_many_is_refused():
    with pytest.raises(InputError, match="rank 2 is one too many"):
        verify(situ() + situ()[:1])


@pytest.mark.parametrize(
    ("order", "verdict"), [([0, 1], "proved"), ([1, 0], "unknown"), ([1, 2, 0], "refuted")]
)
def test_an_unknown_kernel_is_judged_on_both_numbers_of_lanes(order, verdict):
    config = config_of([task(200, trigger=1), task(201, 1), task(200)][: len(order)])
    config.vector_task_indices[:] = order
    report = verify(config)
    assert report.claim("deadlock-free").verdict == verdict
    assert any("bodies neither wait, nor signal" in line for line in report.assumptions)


def test_a_live_kda_config_is_held_to_its_snapshot():
    configs = [live(config) for config in reference("kda_ulysses_h8_cp2")]
    before = schedproof.snapshot(configs)
    assert proved(verify(configs, before)) == BOTH
    configs[1].all_tasks[9].task_split_value = 3
    assert codes(verify(configs, before)) == ["changed-task"]


def test_an_undeclared_kernel_has_a_plan_to_draw():
    assert len(ConfigKind().lower(reference("moe_fwd_batched"), {})) == 2 * (129 - 40)


def test_a_report_says_what_was_read_and_what_it_takes_on_trust():
    report = verify(config_of([task(151, trigger=1), task(152, 1)]))
    assert report.source == "KDA, 1 rank"
    assert report.notes[-1].endswith("so only its queues and events are checked")
    assert report.assumptions[0] == "every queue keeps running"
    assert report.assumptions[2].startswith("the task table describes the work")


def test_a_window_that_differs_from_the_baselines_is_noted():
    after, before = (deal(config_of([task(151)]), [[], [0], []], depth=n) for n in (2, 0))
    assert "the ready windows differ" in verify(after, before).notes[0]


def test_a_rank_without_events_does_not_hide_the_others():
    configs = [config_of([task(200)]), config_of([task(200)])]
    configs[1].tasks["trigger_event"][0] = NONE
    assert proved(verify(configs)) == {"permutation"}
    assert verify(configs[1]).source == "an unknown kernel, 1 rank"


def test_a_hang_outlives_a_doubt_about_bodies_and_not_one_about_the_tasks():
    config = deal(config_of([task(156, trigger=1), task(200, 1)]), [[1, 0], [], []])
    assert codes(verify(config)) == ["deadlock"]
    configs = situ()
    configs[0].thresholds[configs[0].tasks["dependent_event"][8]] += 1
    assert codes(verify(configs)) == ["deadlock"]
    for config in configs:
        config.tasks["task_type"][20] = 147
    assert "not whole stages" in doubt(configs)
    configs[0].vector_task_indices = configs[0].vector_task_indices[1:]
    assert codes(verify(configs)) == ["lost-task"]


def test_the_lanes_of_one_rank_may_decide_whether_it_hangs():
    configs = [config_of([task(200, trigger=1), task(201, 1)]) for _ in range(2)]
    for config in configs:
        config.ready_event, config.thresholds[500] = 500, 1
    deal(configs[0], [[], [0], [1]])
    configs[1].vector_task_indices[:] = 1, 0
    assert "which of the two holds is compiled into the kernel" in doubt(configs)
