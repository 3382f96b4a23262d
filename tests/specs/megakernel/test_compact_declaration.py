import numpy as np
import pytest

from schedproof import verify
from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel.compact import range_cells
from schedproof.specs.megakernel.config import NONE, TaskType
from schedproof.specs.megakernel.lowering import lower
from tests.support.megakernel import tiny

#: A range has 3 dispatch pieces and 1 combine piece, and an expert has 6 activation tasks.
SIZES = {"lowering": "compact", "cube_cores": 3, "seq_size": 512, "combine_tile": 512}


def planned(**changes):
    return plan_moe(tiny(**SIZES | changes))


def touched(plan, name):
    task, accesses = list(plan.ids).index(name), plan.accesses
    return [
        (plan.buffers[accesses.buffer[k]], accesses.start[k], accesses.stop[k])
        for k in np.flatnonzero(accesses.task == task)
    ]


def task_named(configs, name):
    return configs[0].tasks[list(lower(configs).plan.ids).index(f"rank0/{name}")]


def test_a_task_writes_its_own_cell_and_a_transfer_reads_its_whole_range():
    plan = lower(planned()).plan
    for name, accesses in {
        "rank0/dispatch/expert3/to1/piece2": [("rank0/tokens", 9, 12), ("rank1/received", 8, 9)],
        "rank1/swiglu/expert3/lane5": [("rank1/up", 11, 12), ("rank1/hidden", 11, 12)],
        "rank1/combine/expert3/to0/piece0": [("rank1/down", 6, 9), ("rank0/output", 9, 10)],
        "rank0/terminate": [("rank0/output", 0, 12)],
    }.items():
        assert touched(plan, name) == accesses
    assert ("rank1/up", 6, 12) in touched(plan, "rank1/up_proj/expert3/part0")


@pytest.mark.parametrize(
    "changes",
    [{"dispatch_tile": 512}, {"combine_tile": 128, "dispatch_tile": 512, "swiglu_tile": 1024}],
)
def test_the_stage_with_the_most_tasks_stays_within_its_experts_cells(changes):
    plan = lower(planned(**changes)).plan
    assert ("rank1/up", 6, 12) in touched(plan, "rank1/up_proj/expert3/part0")


def test_the_report_assumes_the_architecture_and_no_number_of_tokens():
    report = verify(planned(), engine="graph")
    assert report.verdict == "proved"
    assert any("architecture 2201" in each for each in report.assumptions)
    assert all(each and "at most" not in each for each in report.assumptions)
    dense = verify(plan_moe(tiny()), engine="graph")
    assert dense.assumptions[2] in report.assumptions
    assert ("(compact)" in report.source, "(compact)" in dense.source) == (True, False)


def test_an_experts_ranges_have_a_cell_for_each_of_its_activation_tasks():
    assert range_cells(dispatch=1, activation=5, combine=2, ranks=2) == 3


@pytest.mark.parametrize(
    "name",
    [
        "dispatch/expert0/to0/piece1",
        "up_proj/expert0/part0",
        "swiglu/expert1/lane0",
        "combine/expert0/to1/piece0",
    ],
)
def test_one_task_that_is_not_compact_leaves_races_unknown(name):
    configs = planned()
    task_named(configs, name)["extra_1"] = 0
    claim = verify(configs, engine="graph").claim("race-free")
    assert claim.verdict == "unknown"
    assert f"{name} has extra_1 = 0" in claim.reason


def test_a_get_is_never_taken_for_compact():
    configs = planned()
    for config in configs:
        config.tasks["task_type"][:12], config.protocol_version = TaskType.GET, 1
    report = verify(configs, engine="graph")
    assert report.claim("race-free").verdict == "unknown"
    assert "compact" not in report.source


@pytest.mark.parametrize(
    "name", ["swiglu/expert1/lane5", "combine/expert1/to1/piece0", "terminate"]
)
def test_a_task_that_does_not_wait_races(name):
    configs = planned()
    task_named(configs, name)["dependent_event"] = NONE
    report = verify(configs, engine="graph")
    assert report.claim("race-free").verdict == "refuted"
    assert any(f"rank0/{name}" in finding.tasks for finding in report.findings)
