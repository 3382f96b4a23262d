from dataclasses import replace

import numpy as np
import pytest

from schedproof import InputError
from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel import reading
from schedproof.specs.megakernel.config import NONE, TASK, WORDS, DynamicData
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.megakernel.moe_recognition import MOE
from tests.support.megakernel import TINY, unordered


def test_a_task_has_the_devices_layout():
    assert TASK.itemsize == 4 * len(WORDS) == 576
    names = ("trigger_event", "inputs[0].list", "outputs[0].slot", "task_index", "profile_owner_id")
    assert [4 * WORDS.index(name) for name in names] == [16, 24, 324, 544, 572]


def test_a_copy_shares_nothing():
    config = unordered()[0]
    copy = config.copy()
    for field in ("tasks", "thresholds", "cube_task_indices", "vector_task_indices"):
        assert not np.shares_memory(getattr(config, field), getattr(copy, field))


def test_each_core_takes_every_cth_entry():
    queues = lower(plan_moe(TINY)).plan.queues
    assert len(queues) == 8
    assert queues["rank1/vector1"][:3] == [
        "rank1/dispatch/expert0/to0/tile0",
        "rank1/dispatch/expert1/to0/tile0",
        "rank1/swiglu/expert2/tile1",
    ]
    assert queues["rank0/cube1"][:2] == [
        "rank0/up_proj/expert0/part1",
        "rank0/up_proj/expert1/part1",
    ]


def test_a_put_writes_and_signals_on_its_peer():
    plan = lower(unordered()).plan
    task = plan.task("rank1/dispatch/expert1/to0/tile0")
    assert (task.reads, task.writes) == (
        [("rank1/tokens", 128, 256)],
        [("rank0/received", 384, 512)],
    )
    assert (task.stage, task.signals) == ("dispatch", ["rank0/event2"])
    assert "task_type=105" in task.op
    task = plan.task("rank0/combine/expert1/to1/tile0")
    assert (task.reads, task.writes) == ([("rank0/down", 384, 512)], [("rank1/output", 128, 256)])
    assert (task.waits, task.signals) == ({"rank0/event10": 2}, ["rank1/event11"])
    assert task.stage == "combine"


def test_an_entry_that_is_no_task_of_its_rank_is_never_taken_for_anothers():
    configs = unordered()
    configs[0].cube_task_indices[:3] = 22, 21, -1
    configs[1].cube_task_indices[:2] = 30, -1
    plan = lower(configs).plan
    assert plan.strays == [f"rank{r}/task{t}" for r in (0, 1) for t in [(-1, 21, 22), (-1, 30)][r]]
    firsts = [plan.queues[f"rank{rank}/cube{core}"][0] for rank in (0, 1) for core in (0, 1)]
    assert firsts == ["rank0/task22", "rank0/task21", "rank1/task30", "rank1/task-1"]
    assert plan.slots.values[0] >= len(plan)
    assert plan.slots.row(1)[0] >= len(plan)


def test_the_last_event_of_the_table_is_apart_from_those_past_it():
    configs = unordered()
    tasks = configs[1].tasks
    tasks["dependent_event"][:2], tasks["trigger_event"][20] = (1023, NONE), 2000
    configs[1].thresholds[1022:] = 2, 3
    plan = lower(configs).plan
    assert [plan.task_at(21 + task).waits for task in (0, 1)] == [{"rank1/event1023": 3}, None]
    assert plan.task("rank1/terminate").signals == ["rank1/event1024"]


def test_a_get_reads_its_peer_and_signals_at_home():
    task = lower(unordered(mode="pull")).plan.task("rank0/dispatch/expert1/from1/tile0")
    assert (task.reads, task.writes) == (
        [("rank1/tokens", 128, 256)],
        [("rank0/received", 384, 512)],
    )
    assert task.signals == ["rank0/event2"]


def test_a_matmul_group_fills_its_range_together():
    task = lower(unordered(backward=True)).plan.task("rank1/w2_grad/expert3/part1")
    assert task.reads == [("rank1/saved_hidden", 256, 512), ("rank1/received", 256, 512)]
    assert task.accumulates == [("rank1/d_w2", 1, 2)]


def test_the_serial_order_goes_stage_by_stage_over_all_ranks():
    lowered = lower(unordered())
    assert lowered.serial().tolist()[:10] == [0, 1, 2, 3, 21, 22, 23, 24, 4, 5]
    assert sorted(lowered.serial()) == list(range(42))


def test_equal_tasks_are_shared_and_a_changed_one_is_not():
    subject, configs = lower(plan_moe(TINY)), unordered()
    baseline = lower(configs, like=subject).plan
    assert baseline.ids is subject.plan.ids
    assert baseline.ops is subject.plan.ops
    assert baseline.buffers is subject.plan.buffers
    assert all(a is b for a, b in zip(baseline.accesses, subject.plan.accesses, strict=True))
    configs[1].tasks["extra_0"][9] = 7
    ops = zip(lower(configs, like=subject).plan.ops, subject.plan.ops, strict=True)
    assert [task for task, (a, b) in enumerate(ops) if a != b] == [21 + 9]


def test_two_groups_may_not_fill_one_range(monkeypatch):
    def aliased(config):
        layout = MOE.layout_of(config)
        stages = list(layout.stages)
        stages[3] = replace(stages[3], outputs=stages[1].outputs)
        return replace(layout, stages=tuple(stages))

    monkeypatch.setattr(reading, "KERNELS", [replace(MOE, layout_of=aliased)])
    with pytest.raises(InputError, match="down_proj and up_proj fill one range of up"):
        lower(unordered())


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("queue_layout", 2, "rank 1: queue_layout is 2"),
        ("num_workers", 5, "num_workers is 5"),
        ("num_workers", 6, "up_proj has 4 tasks, but 2 local experts on 3 cube cores need 6"),
        ("mix_task_indices", [1], "mix queue"),
        ("cube_task_indices", [0.5], "cube_task_indices must be"),
        ("thresholds", np.arange(1024) << 32, "thresholds must be"),
        ("dynamic_data", DynamicData(101, 6, 0, -1), "4 experts cannot be shared among 0 local"),
        ("dynamic_data", DynamicData(101, 6, 3, -1), "4 experts cannot be shared among 3 local"),
        ("thresholds", [[1], [1, 2]], "thresholds must be"),
        ("vector_task_indices", [[1]], "vector_task_indices must be"),
        ("mix_task_indices", None, "mix_task_indices must be"),
        ("atomic_add_values", None, "atomic_add_values must be"),
        ("dynamic_data", (101, 6, 2, -1), "must be a DynamicData"),
        ("dynamic_data", DynamicData(101, 6, 2.0, -1), "group_size must be an integer, not float"),
        ("num_workers", "4", "num_workers must be an integer, not str"),
        ("ready_event", 14.0, "ready_event must be an integer"),
        ("tasks", np.zeros(3), "tasks must be"),
        ("tasks", np.zeros(0, TASK), "task 0 does not open a stage"),
    ],
)
def test_an_unreadable_header_is_refused(field, value, cause):
    configs = unordered()
    setattr(configs[1], field, value)
    with pytest.raises(InputError, match=cause):
        lower(configs)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("task_type", 142, "no declared kernel has the task types 0, 102, 104, 105 and 142"),
        ("task_split_num", 28, "task 4 does not open a stage"),
        ("task_split_num", 0, "task 4 does not open a stage"),
    ],
)
def test_an_unreadable_task_is_refused(field, value, cause):
    configs = unordered()
    configs[0].tasks[field][4] = value
    with pytest.raises(InputError, match=cause):
        lower(configs)


def test_a_width_whose_double_does_not_fit_a_descriptor_is_refused():
    configs = unordered(intermediate=2**31 - 1)
    assert not lower(configs).reading.doubts
    configs[0].tasks["outputs"]["dim"][8:12, 0, 1] += 1
    with pytest.raises(InputError, match="size of 2147483648 does not fit"):
        lower(configs)


def test_tiles_of_no_rows_are_refused():
    configs = unordered()
    configs[0].tasks["task_split_value"] = 0
    with pytest.raises(InputError, match="dispatch tiles have no rows"):
        lower(configs)


def test_ranks_with_equal_counts_for_different_layers_are_refused():
    with pytest.raises(InputError, match=r"rank 1 has .* for ep = 4, but rank 0"):
        lower([unordered(seq_size=256)[0], unordered(ep=4, experts=8)[1]])


def test_the_ranks_must_be_those_of_one_layer():
    with pytest.raises(InputError, match="at least one rank"):
        lower([])
    with pytest.raises(InputError, match="rank 1: expected a RuntimeConfigC, not NoneType"):
        lower([unordered()[0], None])
    with pytest.raises(InputError, match=r"rank 3 is missing: got 3 runtime configs, .* ep = 4"):
        lower(unordered(ep=4)[:3])
    with pytest.raises(InputError, match="rank 2 is one too many"):
        lower(unordered() * 2)
    with pytest.raises(InputError, match=r"rank 1 has 8 dispatch.* rank 0 has 4 dispatch"):
        lower([unordered()[0], unordered(seq_size=256)[1]])


def test_with_reuse_dx_is_the_receive_buffer():
    plan = lower(unordered(backward=True, combine_tile=64), reuse_buffers=True).plan
    assert plan.task("rank1/gate_grad/expert3/part0").accumulates == [("rank1/received", 256, 512)]
    assert plan.task("rank1/combine/expert3/to1/tile1").reads == [("rank1/received", 448, 512)]
    assert "rank1/d_input" not in plan.buffers


def test_ranks_of_different_sizes_are_told_apart_by_the_first_word_that_differs():
    with pytest.raises(reading.Disagreement) as raised:
        reading.read([unordered()[0], unordered(mode="pull")[1]])
    assert str(raised.value).startswith("rank1/dispatch/expert2/from0/tile0 has task_type = 141,")
