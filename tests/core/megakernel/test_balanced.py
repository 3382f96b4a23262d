from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from schedproof import InputError, verify
from schedproof.core.megakernel import MoeLayer, costed_plan, estimate_moe, plan_moe
from schedproof.specs.megakernel.lowering import lower
from schedproof.strategies import moe_topologies
from tests.support.megakernel import tiny


@settings(max_examples=10)
@given(moe_topologies(max_local_experts=4))
def test_tasks_move_only_within_their_block_and_alike_on_every_rank(layer):
    staged = plan_moe(replace(layer, lowering="dense"))
    moves = set()
    for old, new in zip(staged, plan_moe(replace(layer, order="balanced")), strict=True):
        assert new.cube_task_indices.tolist() == old.cube_task_indices.tolist()
        before, after = old.vector_task_indices.tolist(), new.vector_task_indices.tolist()
        for field in ("task_type", "dependent_event"):
            assert old.tasks[field][after].tolist() == old.tasks[field][before].tolist()
        moves.add(tuple(map(before.index, after)))
    assert len(moves) == 1


def test_an_experts_remote_tiles_come_first_and_take_the_lanes_that_the_last_one_spared():
    sizes = {"ep": 2, "experts": 4, "top_k": 2, "seq_size": 8, "cube_cores": 4}
    plan = lower(plan_moe(tiny(**sizes, dispatch_tile=2, swiglu_tile=8, order="balanced"))).plan
    lanes = [plan.queues[f"rank0/vector{lane}"][:4] for lane in range(4)]
    dealt = [id.removeprefix("rank0/dispatch/") for ids in zip(*lanes, strict=True) for id in ids]
    assert dealt[:4] == [f"expert{e}/to{e // 2}/tile{tile}" for e in (2, 0) for tile in (0, 1)]
    assert dealt[10:12] == ["expert3/to1/tile0", "expert3/to1/tile1"]


def test_every_lane_of_the_default_layer_gets_as_many_long_transfers():
    def long_transfers(order):
        plan = costed_plan(MoeLayer(order=order))
        counts = np.bincount(plan.slots.owners(), plan.costs[plan.slots.values] > 450)
        return {n for name, n in zip(plan.queue_names, counts, strict=True) if "vector" in name}

    assert 0 in long_transfers("stage")
    assert long_transfers("balanced") == {8}


def test_the_default_layer_gains_a_tenth_on_links_of_its_own():
    stage, balanced = (estimate_moe(MoeLayer(order=order)) for order in ("stage", "balanced"))
    assert [round(time) for time in stage.own_links] == [6839, 5947]
    assert [round(time) for time in balanced.own_links] == [6131, 5947]


@settings(max_examples=8)
@given(moe_topologies())
def test_it_is_proved_with_reused_buffers(layer):
    configs = plan_moe(replace(layer, backward=True, order="balanced"))
    assert verify(configs, reuse_buffers=True, engine="graph").verdict == "proved"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lowering": "compact"}, r"compact lowering shares .* cannot have the order balanced"),
        ({"transport": "udma", "architecture": 3510}, r"udma.* order"),
    ],
)
def test_queues_that_it_cannot_balance_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        tiny(order="balanced", **options)


def test_it_keeps_the_tiles_of_a_layer_that_would_be_compact():
    layer = MoeLayer(tp=1, ep=4, seq_size=8192, experts=16, intermediate=768, cube_cores=4)
    compact, dense, balanced = (
        plan_moe(replace(layer, **options))[0].task_num
        for options in ({}, {"lowering": "dense"}, {"order": "balanced"})
    )
    assert compact < dense == balanced
