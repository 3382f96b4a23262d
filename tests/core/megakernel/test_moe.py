import gzip
import hashlib

import numpy as np
import pytest

from schedproof import InputError
from schedproof.core.megakernel import (
    MoeLayer,
    TaskSplitValue,
    build_moe_graph,
    build_runtime_config,
    plan_moe,
    validate_runtime_config,
)
from schedproof.core.megakernel.graph import SplitSpec
from schedproof.core.megakernel.moe import planned_ranks
from schedproof.specs.megakernel.config import NONE
from schedproof.specs.megakernel.image import encode_image
from tests.support.megakernel import TINY, reference_layer, tiny, unordered
from tests.support.shared import DATA, megakernel_figures


def thresholds(config):
    return {str(e): int(config.thresholds[e]) for e in np.flatnonzero(config.thresholds)}


@pytest.mark.parametrize("direction", ["fwd", "bwd"])
@pytest.mark.parametrize("name", ["tiny", "ep1", "default", "pull_asym", "ep64_e1024"])
def test_plans_equal_the_reference(direction, name):
    reference = megakernel_figures(f"moe_{direction}_{name}")
    layer = reference_layer(reference["config"])
    before, after = plan_moe(layer, reorder=False), plan_moe(layer)
    assert layer.split_value().all_event_num == reference["all_event_num"]
    for rank, expected in reference["ranks"].items():
        original, config = before[int(rank)], after[int(rank)]
        assert original.cube_task_indices.tolist() == expected["cube_queue_before"]
        assert original.vector_task_indices.tolist() == expected["vector_queue_before"]
        assert config.cube_task_indices.tolist() == expected["cube_queue"]
        assert config.vector_task_indices.tolist() == expected["vector_queue"]
        assert thresholds(config) == expected["thresholds"]
        for field, column in expected["tasks"].items():
            assert config.tasks[field][: len(column)].tolist() == column, field
        for field, value in expected["header"].items():
            assert getattr(config, field, 0) == value, field
        assert hashlib.sha256(encode_image(config)).hexdigest() == expected["image_sha256"]


def test_the_image_of_a_config_is_the_reference_image():
    expected = gzip.decompress((DATA / "megakernel/moe_fwd_tiny_rank1.bin.gz").read_bytes())
    assert encode_image(plan_moe(TINY)[1]) == expected


def test_a_tiny_forward_layer():
    first, second = plan_moe(TINY)
    assert first.vector_task_indices.tolist() == [0, 2, 1, 3, 8, 9, 10, 11, 16, 18, 17, 19, 20]
    assert second.vector_task_indices.tolist() == [2, 0, 3, 1, 8, 9, 10, 11, 18, 16, 19, 17, 20]
    assert (first.task_num, first.ready_event, first.completion_event) == (20, 14, 0)
    digest = "ab548bda3a240268a0975c7d8d6fc911d043d287766bfbaf19e2e7206d766851"
    assert hashlib.sha256(encode_image(plan_moe(TINY)[1])).hexdigest() == digest


def test_a_tiny_backward_layer():
    config = plan_moe(tiny(backward=True))[1]
    assert config.cube_task_indices.tolist()[:9] == [8, 9, 4, 5, 10, 11, 6, 7, 16]
    assert config.tasks["dependent_event"][:13].tolist() == [0] * 4 + [3, 3, 4, 4] * 2 + [5]
    assert config.tasks["trigger_event"][:12].tolist() == [1, 2, 3, 4, 5, 5, 6, 6] + [11] * 4
    expected = {str(event): 2 for event in range(1, 11)} | {"11": 12, "12": 1, "14": 1, "22": 4}
    assert thresholds(config) == expected
    digest = "1684e0574abe4954f9f73d9243d8d8c305b4a755dc60712b479ef6718b8e07eb"
    assert hashlib.sha256(encode_image(config)).hexdigest() == digest


def test_pull_counts_arrivals_only_for_the_ranks_own_experts():
    config = unordered(mode="pull")[1]
    assert config.thresholds[1:5].tolist() == [0, 0, 2, 2]
    assert (config.protocol_version, config.completion_event) == (1, 22)


def test_the_default_layer():
    config = plan_moe(MoeLayer(backward=True))[3]
    assert (config.task_num, config.thresholds[57], config.event_capacity) == (2305, 896, 1024)


def test_derived_sizes():
    tsv = TaskSplitValue()
    assert (tsv.seq_all, tsv.per_expert_seq, tsv.per_rank_seq) == (65536, 8192, 16384)
    assert (tsv.per_expert_seq_to_other, tsv.single_rank_expert_num) == (2048, 8)
    assert TaskSplitValue(ep=64, all_expert_num=1024).event_capacity == 1104


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seq_size": 200}, "SwiGLU would leave out the last 16 rows"),
        ({"combine_tile": 2**20, "hidden": 2048}, "reach row 1,048,576, .* overflows"),
        ({"clamp_after_silu": True}, "needs a swiglu_limit"),
        ({"fp32_weight_grad": "no"}, "fp32_weight_grad must be True or False"),
        ({"weight_layout": "eoi"}, "weight_layout must be one of EIO, EOI"),
        ({"element_size": 1}, "element_size must be one of 2, 4"),
        ({"element_size": 4.0}, "element_size must be an integer"),
        ({"poll_interval": -1}, "poll_interval must be an integer from 0"),
        *(
            ({"swiglu_limit": limit}, "swiglu_limit must be above 0 and fit a float32")
            for limit in (0, -7, 1e-50, 1e39, 10**400, np.nan, True, "7")
        ),
        ({"swiglu_tile": 512}, r"swiglu_tile \(512\) does not divide ep"),
        ({"tp": 3}, r"tp \(3\) does not divide"),
        ({"experts": 3}, r"ep \(2\) does not divide"),
        ({"top_k": 5}, r"top_k \(5\) exceeds"),
        ({"ep": 0}, "ep must be an integer from 1"),
        ({"swiglu_tile": 0}, "swiglu_tile must be an integer"),
        ({"hidden": 2**40}, "hidden must be an integer"),
        ({"cube_cores": 2.0}, "cube_cores must be an integer"),
        ({"backward": "no"}, "backward must be True or False"),
        ({"mode": "shove"}, "'push' or 'pull'"),
        ({"experts": 2**30}, "the limit is 16,000,000"),
    ],
)
def test_bad_sizes_are_refused_by_name(changes, cause):
    with pytest.raises(InputError, match=cause):
        tiny(**changes)


def test_the_limit_admits_384_ranks_and_they_are_planned_one_at_a_time():
    layer = MoeLayer(tp=1, ep=384, experts=384, seq_size=4096, backward=True)
    assert 384 * next(planned_ranks(layer)).task_capacity > 14_000_000


def test_numpy_sizes_plan_as_python_ints_do():
    sizes = {
        name: np.min_scalar_type(size).type(size)
        for name, size in vars(TINY).items()
        if type(size) is int
    }
    assert encode_image(plan_moe(tiny(**sizes))[1]) == encode_image(plan_moe(TINY)[1])


def test_splits_propagate_from_dispatch():
    graph = build_moe_graph(tiny(seq_size=256))
    graph.propagate_splits()
    assert [op.task_num for op in graph.topological_order()] == [8, 4, 8, 4, 8, 1]
    assert (graph.tensors[0].split_num, graph.tensors[5].split_dim) == (8, None)
    graph.operators["dispatch"].split = SplitSpec(output_dims=(1,))
    with pytest.raises(InputError, match="up_proj needs received split along dimension 0"):
        graph.propagate_splits()


def test_a_cycle_is_refused():
    graph = build_moe_graph(TINY)
    graph.add_edge("combine", "swiglu")
    with pytest.raises(InputError, match="cycle: swiglu, down_proj, combine"):
        graph.topological_order()


def test_one_rank_can_be_built_alone():
    graph, tsv = build_moe_graph(TINY), TINY.split_value()
    config = build_runtime_config(graph, tsv, rank_id=1, num_cube_cores=2)
    assert encode_image(config) == encode_image(unordered()[1])
    assert tsv.rank_id == 1
    with pytest.raises(InputError, match="rank_id is 2"):
        build_runtime_config(graph, tsv, rank_id=2)
    with pytest.raises(InputError, match="num_cube_cores is 24"):
        build_runtime_config(graph, tsv, num_cube_cores=24)
    with pytest.raises(InputError, match=r"rank_id is 0\.5"):
        build_runtime_config(graph, tsv, rank_id=0.5)
    with pytest.raises(InputError, match="event 1024, past the table of 1024"):
        build_runtime_config(build_moe_graph(tiny(experts=1024)), tsv)


@pytest.mark.parametrize(
    ("field", "event"),
    [("trigger_event", 1017), ("trigger_event", NONE), ("dependent_event", 1024)],
)
def test_the_validator_refuses_events_past_the_table(field, event):
    config = unordered()[0]
    config.tasks[field][5] = event
    with pytest.raises(InputError, match="task 5 uses an event past the table"):
        validate_runtime_config(config)


def test_the_validator_refuses_queues_past_the_table():
    config = unordered()[0]
    config.cube_task_indices[0] = 32
    with pytest.raises(InputError, match="the cube queue holds task 32"):
        validate_runtime_config(config)
    config.cube_task_indices = np.zeros(33, np.int32)
    with pytest.raises(InputError, match="33 entries"):
        validate_runtime_config(config)
