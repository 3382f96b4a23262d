import math

import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel.moe_costs import MoeCosts, costed_plan
from schedproof.specs.plan.timing import simulate
from tests.support.megakernel import tiny

# One flop, one byte of memory and half a byte of link a microsecond.
UNIT = MoeCosts(cube_tflops=1e-6, memory_gb_per_s=1e-3, link_gb_per_s=5e-4, overhead_us=1)
# A rank sends each expert 6 rows, in tiles of 4, 2 and 0, and an expert receives 12, as 8, 4 and 0.
SMALL = {"seq_size": 12, "dispatch_tile": 4, "combine_tile": 12, "swiglu_tile": 8}
SMALL |= {"hidden": 5, "intermediate": 3}
W2_FLOPS = 2 * 12 * 5 * 3 / 2


@pytest.mark.parametrize(
    ("changes", "task", "work"),
    [
        ({}, "rank0/dispatch/expert0/to0/tile0", 4 * 5 * 2),
        ({}, "rank1/dispatch/expert0/to0/tile0", 4 * 5 * 2 * 2),
        ({}, "rank1/dispatch/expert3/to1/tile1", 2 * 5 * 2),
        ({}, "rank0/dispatch/expert3/to1/tile2", 0),
        ({"mode": "pull"}, "rank0/dispatch/expert1/from1/tile1", 2 * 5 * 2 * 2),
        ({}, "rank0/up_proj/expert1/part1", 2 * W2_FLOPS),
        ({}, "rank0/swiglu/expert1/tile1", 4 * (6 + 3) * 2),
        ({}, "rank1/down_proj/expert2/part0", W2_FLOPS),
        ({}, "rank1/combine/expert2/to0/tile0", 6 * 5 * 2 * 2),
        ({}, "rank1/terminate", 0),
        ({"backward": True}, "rank0/act_grad/expert0/part0", W2_FLOPS),
        ({"backward": True}, "rank0/w2_grad/expert0/part0", W2_FLOPS),
        ({"backward": True}, "rank0/swiglu_grad/expert0/tile0", 8 * (3 + 6 + 6) * 2),
        ({"backward": True}, "rank0/gate_grad/expert0/part0", 2 * W2_FLOPS),
        ({"backward": True}, "rank0/w1_grad/expert0/part0", 2 * W2_FLOPS),
    ],
)
def test_a_task_costs_the_overhead_and_its_work(changes, task, work):
    plan = costed_plan(tiny(**SMALL, **changes), costs=UNIT)
    assert plan.task(task).cost == pytest.approx(1 + work)


def test_a_costed_plan_is_a_reorder_of_the_one_in_task_order():
    layer = tiny(order="pipeline", experts=8)
    plan, original = costed_plan(layer), costed_plan(layer, reorder=False)
    assert plan.queues != original.queues
    assert verify(plan, against=original, engine="graph").verdict == "proved"


def test_one_expert_on_one_core_takes_the_sum_of_its_costs():
    plan = costed_plan(
        tiny(**SMALL | {"swiglu_tile": 12}, ep=1, experts=1, top_k=1, cube_cores=1), costs=UNIT
    )
    timeline = simulate(plan)
    assert timeline.makespan == pytest.approx(plan.costs.sum())
    assert timeline.critical_path == list(plan.ids)


@pytest.mark.parametrize(
    "rates",
    [
        {"cube_tflops": 0},
        {"link_gb_per_s": math.nan},
        {"overhead_us": -1},
        {"shared_link_gb_per_s": 0},
        {"link_gb_per_s": None},
        {"cube_tflops": "1"},
        {"overhead_us": 10**400},
    ],
)
def test_a_bad_rate_is_refused(rates):
    with pytest.raises(InputError, match=f"{next(iter(rates))} must be a finite number"):
        MoeCosts(**rates)


@pytest.mark.parametrize(
    ("changes", "task", "work"),
    [
        ({}, "rank1/dispatch/expert0/to0/tile2", 4 * 5 * 2 * 2),
        ({}, "rank0/dispatch/expert3/to1/tile0", 2 * 5 * 2 * 2),
        ({"mode": "pull"}, "rank1/dispatch/expert3/from0/tile0", 2 * 5 * 2 * 2),
        ({}, "rank0/down_proj/expert0/part0", 2 * W2_FLOPS),
        ({}, "rank0/swiglu/expert1/tile0", 0),
        ({}, "rank1/combine/expert2/to0/tile0", 10 * 5 * 2 * 2),
        ({"element_size": 4}, "rank1/combine/expert2/to0/tile0", 10 * 5 * 4 * 2),
    ],
)
def test_rows_follow_the_experts_popularity(changes, task, work):
    plan = costed_plan(tiny(**SMALL, **changes), costs=UNIT, popularity=[6, 0, 5, 1])
    assert plan.task(task).cost == pytest.approx(1 + work)


@pytest.mark.parametrize(
    ("popularity", "message"),
    [
        ([1, 1], "must be 4 finite numbers"),
        ([1, 1, 1, -1], "must be 4 finite numbers"),
        ([1, 1, 1, math.nan], "must be 4 finite numbers"),
        ("even", "must be 4 finite numbers"),
        ([0, 0, 0, 0], "above 0 for some expert"),
        ([1, 9, 1, 1], "gives expert 1 18 rows from each rank, but a rank has 12 tokens"),
    ],
)
def test_an_impossible_popularity_is_refused(popularity, message):
    with pytest.raises(InputError, match=message):
        costed_plan(tiny(**SMALL), popularity=popularity)
