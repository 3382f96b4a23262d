from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import verify
from schedproof.core.megakernel import plan_moe
from schedproof.core.megakernel.executor import HangError, execute, moe
from schedproof.specs.megakernel.config import WaitMode
from tests.support.executor import SMALL_MOE, differing, even_moe_case, moe_case
from tests.support.megakernel import UDMA, on_worker_queues

pytestmark = pytest.mark.usefixtures("no_copies")


@pytest.mark.parametrize("depth", [0, 8])
@pytest.mark.parametrize("mode", ["push", "pull"])
@pytest.mark.parametrize("backward", [False, True])
def test_udma_queues_equal_autograd(backward, mode, depth):
    layer = replace(SMALL_MOE, **UDMA, ep=3, experts=9, backward=backward, mode=mode)
    layer = replace(layer, ready_depth=depth, udma_flag=bool(depth))
    skewed = [[[0, 8], [0, 4], [1, 0], [7, 0]], [[0, 3], [8, 0], [0, 1], [2, 0]], [[5, 0]] * 4]
    inputs, expected = moe_case(layer, skewed)
    assert not differing(execute(plan_moe(layer), inputs, seed=depth), expected)


def back_to_front(depth, wait_mode):
    """On each cube core, both down_proj tasks stand before the up_proj tasks that they need."""
    configs = on_worker_queues(plan_moe(SMALL_MOE), depth, wait_mode)
    queue = configs[0].cube_task_indices
    queue[:] = [*queue[4:], *queue[:4]]
    return configs


@pytest.mark.parametrize(("depth", "finishes"), [(0, False), (1, False), (2, False), (3, True)])
def test_a_window_reaches_its_depth_from_the_oldest_unfinished_slot(depth, finishes):
    configs, (inputs, expected) = back_to_front(depth, WaitMode.RESCAN), even_moe_case(SMALL_MOE)
    assert verify(configs).claim("deadlock-free").verdict == ("proved" if finishes else "refuted")
    for seed in range(3):
        if finishes:
            assert not differing(execute(configs, inputs, seed=seed), expected)
        else:
            with pytest.raises(HangError, match="hangs"):
                execute(configs, inputs, seed=seed)


def test_a_worker_that_sleeps_on_its_head_misses_the_task_that_would_free_it():
    configs = back_to_front(4, WaitMode.HEAD)
    assert verify(configs).claim("deadlock-free").verdict != "proved"
    with pytest.raises(HangError) as hang:
        execute(configs, even_moe_case(SMALL_MOE)[0])
    assert any(task.startswith("rank0/down_proj/expert0") for task in hang.value.stuck)


def test_a_window_lets_a_task_overtake_and_plain_order_never_does(monkeypatch):
    run, ran = moe.MoeLaunch.run, []

    def recording(self, task):
        if (task.rank, task.core, task.descriptor["task_type"]) == (0, 0, 104):
            ran[-1].append(
                (int(task.descriptor["tiling_slot"]), int(task.descriptor["task_index"]))
            )
        run(self, task)

    monkeypatch.setattr(moe.MoeLaunch, "run", recording)
    inputs, orders = even_moe_case(SMALL_MOE)[0], {}
    for depth in (1, 4):
        ran.clear()
        for seed in range(8):
            ran.append([])
            execute(on_worker_queues(plan_moe(SMALL_MOE), depth), inputs, seed=seed)
        orders[depth] = set(map(tuple, ran))
    assert len(orders[1]) == 1 < len(orders[4])


@st.composite
def shuffled_workers(draw):
    """Any windows, and on one rank some tasks that change places within their worker."""
    layer = replace(SMALL_MOE, backward=draw(st.booleans()))
    configs = on_worker_queues(plan_moe(layer))
    depths, modes = st.sampled_from([0, 2, 3, 8]), st.sampled_from(WaitMode)
    for config in configs:
        for part in (slice(0, 2), slice(2, 6)):
            window = {"depth": draw(depths), "wait_mode": draw(modes)}
            config.worker_queues[part] = [r._replace(**window) for r in config.worker_queues[part]]
    for index in draw(st.lists(st.integers(0, 5), min_size=1, max_size=2)):
        queue = configs[0].cube_task_indices if index < 2 else configs[0].vector_task_indices
        record = configs[0].worker_queues[index]
        slots = slice(record.begin, record.end, record.stride)
        queue[slots] = draw(st.permutations(queue[slots].tolist()))
    return layer, configs


def check_runs_agree_with_the_verdict(drawn, seed):
    layer, configs = drawn
    report, (inputs, expected) = verify(configs, engine="graph"), even_moe_case(layer)
    try:
        found = execute(configs, inputs, seed=seed)
    except HangError:
        assert report.claim("deadlock-free").verdict != "proved"
        return
    assert not differing(found, expected)  # the events alone order all that conflicts
    if not any(r.depth and not r.wait_mode for c in configs for r in c.worker_queues):
        assert report.verdict == "proved"  # without a sleeping window, all runs hang or none does


@settings(max_examples=8)
@given(shuffled_workers(), st.integers(0, 2**32))
def test_runs_agree_with_the_verdict(drawn, seed):
    check_runs_agree_with_the_verdict(drawn, seed)


@pytest.mark.nightly
@settings(max_examples=300)
@given(shuffled_workers(), st.integers(0, 2**32))
def test_many_more_runs_agree_with_the_verdict(drawn, seed):
    check_runs_agree_with_the_verdict(drawn, seed)


def test_a_race_that_only_a_window_opens_replays_as_wrong_numbers():
    """With reused buffers, only the order on each cube core keeps w2_grad before gate_grad."""
    layer = replace(SMALL_MOE, **UDMA, backward=True, ready_depth=8)
    configs, (inputs, expected) = plan_moe(layer), even_moe_case(layer)
    in_order = plan_moe(replace(layer, ready_depth=1))
    assert verify(in_order, reuse_buffers=True).verdict == "proved"
    finding = verify(configs, reuse_buffers=True).findings[0]
    assert differing(execute(configs, inputs, witness=finding, reuse_buffers=True), expected)
