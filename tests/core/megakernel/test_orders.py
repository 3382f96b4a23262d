from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from schedproof import InputError, verify
from schedproof.core.megakernel import moe, moe_layer, plan_moe
from schedproof.specs.megakernel.lowering import lower
from schedproof.strategies import moe_topologies
from tests.support.limits import sampled_examples
from tests.support.megakernel import tiny

#: How many steps each stage lags, in the order that the stages have within a step.
VECTOR_LAGS = {"dispatch": 0, "swiglu": 1, "swiglu_grad": 1, "combine": 2}
CUBE_LAGS = {
    "up_proj": 0,
    "w2_grad": 0,
    "act_grad": 0,
    "down_proj": 1,
    "gate_grad": 1,
    "w1_grad": 1,
}


def orders_of(layer):
    few = layer.experts // layer.ep <= moe_layer.MAX_VECTOR_PIPELINE_EXPERTS
    return [order for order in moe_layer.ORDERS if few or order != "vector-pipeline"]


@sampled_examples(50, every=3)
@given(moe_topologies(max_local_experts=6))
def test_every_order_is_proved_against_the_original_queues(layer):
    original = plan_moe(layer, reorder=False)
    for order in orders_of(layer):
        configs = moe.reordered(original, replace(layer, order=order))
        report = verify(configs, against=original, engine="graph")
        assert report.verdict == "proved", f"{order}: {report}"


@settings(max_examples=50)
@given(moe_topologies(max_local_experts=6))
def test_a_pipelined_queue_is_the_staged_one_sorted_by_step(layer):
    staged = plan_moe(layer)
    names = lower(staged).plan.ids

    def by_step(queue, lags):
        def step(task):
            _, stage, *rest = names[task].split("/")
            if stage == "terminate":
                return (np.inf, 0)
            local = int(rest[0].removeprefix("expert")) % (layer.experts // layer.ep)
            return local + lags[stage], list(lags).index(stage)

        return sorted(queue.tolist(), key=step)

    for order in (order for order in orders_of(layer) if order.endswith("pipeline")):
        for old, new in zip(staged, plan_moe(replace(layer, order=order)), strict=True):
            vector, cube = old.vector_task_indices, old.cube_task_indices
            assert new.vector_task_indices.tolist() == (
                vector.tolist() if order == "cube-pipeline" else by_step(vector, VECTOR_LAGS)
            )
            assert new.cube_task_indices.tolist() == (
                cube.tolist() if order == "vector-pipeline" else by_step(cube, CUBE_LAGS)
            )


@pytest.mark.parametrize("backward", [False, True])
def test_the_vector_pipeline_alone_is_refused_where_it_deadlocks(monkeypatch, backward):
    layer = {"backward": backward, "experts": 8, "order": "vector-pipeline"}
    with pytest.raises(InputError, match=r"vector-pipeline can deadlock .* has 4: use the order"):
        tiny(**layer)
    monkeypatch.setattr(moe_layer, "MAX_VECTOR_PIPELINE_EXPERTS", 4)
    report = verify(plan_moe(tiny(**layer)), engine="graph")
    assert report.claim("deadlock-free").verdict == "refuted"


def test_an_unknown_order_is_refused():
    with pytest.raises(InputError, match=r"order must be one of stage, .* not 'fast'"):
        tiny(order="fast")


@pytest.mark.parametrize("order", moe_layer.ORDERS)
def test_every_order_keeps_reused_buffers_safe(order):
    configs = plan_moe(tiny(backward=True, experts=6, order=order))
    assert verify(configs, reuse_buffers=True, engine="graph").verdict == "proved"
