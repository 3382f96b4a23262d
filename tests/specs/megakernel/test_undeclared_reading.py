"""What is read from the images of an undeclared kernel, and what is doubted."""

import numpy as np
import pytest

from schedproof import InputError
from schedproof.specs.megakernel.batching import has_batched_stage
from schedproof.specs.megakernel.config import NONE, words
from schedproof.specs.megakernel.undeclared.kda import KDA_BODIES
from schedproof.specs.megakernel.undeclared.lowering import lower_ranks
from schedproof.specs.megakernel.undeclared.reading import read_ranks
from tests.support.undeclared import batched_backward, config_of, deal, situ, task


def bodies(*configs, rank=0):
    return read_ranks(configs)[rank].bodies


def said(doubts, *parts):
    """Whether there is just one doubt for each part."""
    return len(doubts) == len(parts) and all(map(str.__contains__, doubts, parts))


def chain(kind=200, event=1, cubes=1):
    return config_of([task(kind, trigger=event), task(kind, event)], cubes=cubes)


def two_ranks(first, second):
    for config in (first, second):
        config.ready_event, config.thresholds[500] = 500, 1
    return first, second


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("task_num", 17, "task_num is 17, and the table has 16"),
        ("num_workers", 2 * 4097, "12,291 worker queues"),
        ("thresholds", [0.5], "thresholds must be a flat array"),
    ],
)
def test_a_malformed_config_is_refused(field, value, cause):
    config = chain()
    setattr(config, field, value)
    with pytest.raises(InputError, match=f"rank 1: .*{cause}"):
        read_ranks([chain(), config])


def test_a_full_table_is_read_and_one_of_no_rows_is_refused():
    config = config_of([task(200)] * 16)
    assert len(bodies(config).tasks) == 16
    with pytest.raises(InputError, match="the table has 0"):
        bodies(config_of([]))


def test_a_kernel_is_known_by_all_of_its_types_too():
    found = bodies(config_of([task(kind) for kind in KDA_BODIES]))
    assert found.kernel == "KDA"
    assert said(found.assumptions, "upstream's KDA kernel")


def test_kda_has_two_vector_lanes_for_each_cube_core():
    config = config_of([task(151), task(151), task(157)])
    (rank,) = read_ranks([config])
    assert [[worker.tasks.tolist() for worker in each] for each in rank.workers] == [
        [[], [0, 2], [1]]
    ]
    assert said(rank.bodies.blocking_doubts, "window of vector0", "do not all have the same")


def test_the_meetings_of_every_cube_core_must_be_in_turn():
    config = deal(config_of([task(156)] * 4, cubes=2), [[0, 1], [2, 3], [], [], [], []])
    assert bodies(config).in_turn == [(0, 1), (2, 3)]


@pytest.mark.parametrize(("trigger", "wait"), [(1, 2), (1024, 1024)])
def test_only_an_event_of_the_table_that_the_first_triggers_keeps_meetings_in_turn(trigger, wait):
    config = deal(config_of([task(156), task(156, wait)]), [[0, 1], [], []], depth=2)
    config.tasks["trigger_event"][0] = trigger
    assert "no event keeps them in turn" in bodies(config).blocking_doubts[-1]


def test_ids_that_name_no_task_are_strays():
    config = deal(chain(151), [[], [0, 16, -1], [1, 16]])
    plan = lower_ranks(read_ranks([config]))
    assert list(plan.strays) == ["rank0/task16", "rank0/task-1"]
    assert plan.slots.values.tolist() == [0, 2, 3, 1, 2]


def test_a_put_of_an_unknown_kernel_signals_an_unknown_rank():
    assert said(bodies(config_of([task(200), task(105)])).signal_doubts, "task 1 is a PUT")


def test_all_ranks_must_run_one_kernel_with_the_same_barriers():
    doubts = bodies(*two_ranks(chain(151), chain()), rank=1).signal_doubts
    assert doubts == ["it runs an unknown kernel, and rank 0 KDA"]
    first, second = two_ranks(chain(), chain())
    assert not bodies(first, second, rank=1).signal_doubts
    second.ready_event, second.thresholds[501] = 501, 1
    assert said(bodies(first, second, rank=1).signal_doubts, "differ from those of rank 0")


@pytest.mark.parametrize("event", [1, 1016])
def test_a_barrier_may_use_any_event_with_room_for_its_add(event):
    config = deal(chain(event=2), [[], [0], [1]])
    config.completion_event, config.thresholds[event] = event, 3
    assert not bodies(config).signal_doubts
    config.thresholds[event] = 2
    assert said(bodies(config).signal_doubts, "the threshold 2, and its count reaches 3")


def test_a_task_may_use_the_last_events():
    assert not bodies(config_of([task(200, 1023, 1016)])).signal_doubts


def test_a_lone_rank_is_doubted_first_for_being_alone():
    config = situ()[0]
    config.protocol_version = 0
    assert said(bodies(config).signal_doubts[:2], "one of several", "SiTUGLU traps")


def test_a_push_has_no_completion_barrier():
    configs = situ()
    configs[0].completion_event = 500
    assert "that barrier must be off" in bodies(*configs).signal_doubts[0]
    assert said(bodies(*configs).assumptions, "upstream's MoE kernel")


@pytest.mark.parametrize(
    ("field", "value"), [("task_index", 0), ("task_split_num", 5), ("task_type", 104)]
)
def test_a_stage_with_one_odd_task_is_not_whole(field, value):
    configs = situ()
    configs[0].tasks[field][9] = value
    assert said(bodies(*configs).task_doubts, "the tasks from 8 on are not whole stages")


def test_a_stage_of_no_tasks_is_not_whole():
    assert said(bodies(config_of([task(147), task(0)])).task_doubts, "the tasks from 0 on")


def test_a_stage_may_have_one_task_and_a_table_none():
    assert not bodies(config_of([task(147, task_split_num=1), task(0)])).task_doubts
    config = chain()
    words(config.tasks)[:] = config.task_num = 0
    found = bodies(config)
    assert (len(found.tasks), found.task_doubts) == (0, [])
    assert said(found.signal_doubts, "cannot be shared among ranks")


@pytest.mark.parametrize(
    ("local", "last_entries"), [(0, (3, 3)), (3, (3, 3)), (2, (3, 1)), (2, (5, 5))]
)
def test_transfers_that_do_not_fit_the_experts_signal_unknown_ranks(local, last_entries):
    configs = situ()
    configs[0].dynamic_data = configs[0].dynamic_data._replace(group_size=local)
    configs[0].tasks["inputs"]["offset"][[3, 19], 3] = last_entries
    assert "cannot be shared among ranks" in bodies(*configs).signal_doubts[0]


def test_each_transfer_stage_must_fit_the_experts():
    puts = [task(105, task_index=k, task_split_num=n) for n in (2, 3) for k in range(n)]
    config = config_of([*puts, task(0)])
    config.tasks["inputs"]["offset"][[1, 4], 3] = 1
    assert "cannot be shared among ranks" in bodies(config).signal_doubts[0]


def test_only_the_first_tasks_of_a_full_stage_may_be_batched():
    assert "architecture 2201" in bodies(*batched_backward()).assumptions[1]
    late, short = batched_backward(), batched_backward()
    late[0].tasks["extra_1"][6] = 2
    short[0].dynamic_data = short[0].dynamic_data._replace(group_size=4)
    short[0].tasks["inputs"]["offset"][short[0].tasks["task_type"] == 105, 3] = 7
    for configs in (late, short):
        assert "from task 4 on are not the first 2" in bodies(*configs).task_doubts[0]


def test_batched_tasks_inside_a_stage_do_not_make_it_a_batched_one():
    config = situ()[0]
    config.tasks["extra_1"][5:7] = 2
    assert not has_batched_stage(config)


def test_a_body_may_wait_on_a_worker_with_no_window():
    configs = batched_backward()
    cube, vector = configs[0].cube_task_indices, configs[0].vector_task_indices
    deal(configs[0], [cube[::2], cube[1::2], vector, [], [], []], depth=1)
    assert not bodies(*configs).blocking_doubts


@pytest.mark.parametrize(
    ("wait", "trigger", "found"), [(NONE, 1, True), (1, NONE, True), (NONE, NONE, False)]
)
def test_one_wait_or_one_trigger_is_something_to_check(wait, trigger, found):
    config = chain()
    config.tasks["dependent_event"][:2], config.tasks["trigger_event"][:2] = (
        (wait, NONE),
        (trigger, NONE),
    )
    assert read_ranks([config])[0].has_events() == found


def test_a_plan_names_a_task_by_its_body_and_knows_it_by_what_it_computes():
    plan = lower_ranks(read_ranks([config_of([task(151, 1, task_index=2), task(150)])]))
    assert list(plan.ids) == ["rank0/task0/short_conv/head2", "rank0/task1/proj_batch"]
    assert list(plan.stages) == ["short_conv", "proj_batch"]
    assert list(plan.ops) == ["task_type=151 task_index=2", "task_type=150"]


def test_a_window_blocks_only_in_wait_mode_0():
    for wait_mode, blocking in enumerate([("rank0/cube0", "rank0/vector0", "rank0/vector1"), ()]):
        config = deal(chain(), [[], [0], [1]], depth=2, wait_mode=wait_mode)
        assert lower_ranks(read_ranks([config])).blocking == blocking


def test_no_two_events_of_the_tables_become_one():
    small, large = chain(), chain()
    large.thresholds = np.ones(1040, np.int32)
    small.tasks["dependent_event"][0], large.tasks["dependent_event"][0] = 1024, 1039
    large.tasks["trigger_event"][1] = NONE
    plan = lower_ranks(read_ranks([small, large]))
    waits = [plan.events[event] for event in plan.waits.event]
    assert sorted(waits) == ["rank0/event1", "rank1/event1", "rank1/event1039"]
    assert plan.events[plan.signals.event[-1]] == "rank1/event1040"
