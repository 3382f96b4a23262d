import numpy as np
import pytest
from hypothesis import given

from schedproof import InputError
from schedproof.core.megakernel import plan_moe, revise_gmm_task_queue_bwd, revise_task_queue
from schedproof.strategies.topologies import moe_topologies
from tests.support.megakernel import TINY, tiny, unchecked_interleave, unchecked_ratr, unordered


@given(moe_topologies())
def test_the_reorders_equal_plain_loops(layer):
    tokens, local = layer.seq_size // layer.tp, layer.experts // layer.ep
    dispatch, swiglu, combine = (
        layer.experts * tokens // tile
        for tile in (layer.dispatch_tile, layer.swiglu_tile, layer.combine_tile)
    )
    pairs = zip(plan_moe(layer, reorder=False), plan_moe(layer), strict=True)
    for rank, (before, after) in enumerate(pairs):
        vector, cube = before.vector_task_indices.tolist(), before.cube_task_indices.tolist()
        unchecked_ratr(vector, 0, dispatch, layer.ep, layer.experts, rank)
        unchecked_ratr(vector, dispatch + swiglu, combine, layer.ep, layer.experts, rank)
        if layer.backward:
            unchecked_interleave(cube, local * layer.cube_cores, local, layer.cube_cores)
        assert after.vector_task_indices.tolist() == vector
        assert after.cube_task_indices.tolist() == cube


def refused(reorder, config, *arguments, cause):
    before = config.copy()
    with pytest.raises(InputError, match=cause):
        reorder(config, *arguments)
    assert np.array_equal(config.vector_task_indices, before.vector_task_indices)
    assert np.array_equal(config.cube_task_indices, before.cube_task_indices)


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ((6, 16, 4), r"experts \(4\) to divide dispatch_task_num \(6\)"),
        ((16, 16), "check combine_task_num"),
        ((8, 16, 4), "check dispatch_task_num"),
        ((16, 12, 4), "check swiglu_task_num"),
        ((16, 16, 0), "combine_task_num must be"),
    ],
)
def test_ratr_refuses_wrong_lengths_and_changes_nothing(counts, cause):
    config = unordered(seq_size=512, combine_tile=512)[0]
    refused(revise_task_queue, config, TINY.split_value(), *counts, cause=cause)


def test_ratr_refuses_a_queue_in_another_order():
    config = unordered()[0]
    config.vector_task_indices[:8] = np.roll(config.vector_task_indices[:8], 4)
    refused(revise_task_queue, config, TINY.split_value(), 4, 4, cause="not the dispatch tasks")


def test_ratr_refuses_a_rank_that_does_not_exist():
    refused(revise_task_queue, unordered()[0], TINY.split_value(2), 4, 4, cause="rank_id")


def test_the_interleave_refuses_another_core_count():
    config, tsv = unordered(backward=True, cube_cores=20)[0], TINY.split_value()
    refused(revise_gmm_task_queue_bwd, config, tsv, 40, cause=r"num_cube_cores \(24\)")
    refused(revise_gmm_task_queue_bwd, config, tsv, 48, cause=r"the config's \(20\)")


@pytest.mark.parametrize("backward", [False, True])
def test_the_interleave_refuses_a_forward_or_an_interleaved_queue(backward):
    config = plan_moe(tiny(backward=backward))[0]
    refused(revise_gmm_task_queue_bwd, config, TINY.split_value(), 4, 2, cause="not the act_grad")
