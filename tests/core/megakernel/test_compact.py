import gzip
import math
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel import (
    MoeCosts,
    MoeLayer,
    costed_plan,
    plan_moe,
    revise_task_queue,
)
from schedproof.core.megakernel.compact import compact_counts, shared_rows
from schedproof.core.megakernel.compact_maps import activation_tasks, turns
from schedproof.core.megakernel.moe_layer import kernel_sizes
from schedproof.specs.megakernel.compact import CompactTransfer
from schedproof.specs.megakernel.config import TaskType
from schedproof.specs.megakernel.image import encode_image
from tests.support.megakernel import tiny

REFERENCE = Path(__file__).parents[2] / "data" / "upstream" / "moe_fwd_compact"
COMMON = MoeLayer(tp=1, ep=8, seq_size=4096, experts=128, intermediate=768)
EVERY_OPTION = {
    "lowering": "compact",
    "swiglu_limit": 7.0,
    "clamp_after_silu": True,
    "weight_layout": "EOI",
    "fp32_weight_grad": True,
    "element_size": 4,
    "dispatch_tile": 384,
    "combine_tile": 1152,
}


def stages(layer):
    return {stage.name: stage for stage in kernel_sizes(layer).layout().stages}


def is_compact(layer):
    return isinstance(stages(layer)["dispatch"], CompactTransfer)


def test_the_default_plan_equals_the_reference_images():
    layer = MoeLayer(tp=1, ep=2, seq_size=4096, experts=4, top_k=2, cube_cores=2, intermediate=768)
    for rank, config in enumerate(plan_moe(layer)):
        image = (REFERENCE / f"runtime_config_input_rank_{rank}.bin.gz").read_bytes()
        assert encode_image(config) == gzip.decompress(image)


@pytest.mark.parametrize(
    ("changes", "compact"),
    [
        ({}, True),
        ({"backward": True}, True),
        ({"ep": 16, "seq_size": 2048}, True),
        ({"ep": 4, "seq_size": 8192}, True),
        ({"tp": 4, "seq_size": 16384}, True),
        ({"seq_size": 2048}, False),
        ({"intermediate": 2047}, True),
        ({"intermediate": 2048}, False),
        ({"mode": "pull"}, False),
        ({"architecture": 3510}, False),
        ({"order": "pipeline"}, False),
        ({"lowering": "dense"}, False),
        ({"lowering": "compact", "seq_size": 128, "intermediate": 4096}, True),
        ({"lowering": "compact", "order": "pipeline"}, True),
    ],
)
def test_which_layers_are_compact(changes, compact):
    assert is_compact(replace(COMMON, **changes)) == compact


def test_it_is_chosen_where_it_leaves_a_quarter_of_the_whole_tiles_or_fewer():
    seen = set()
    for ep, cores, tokens, tile in product([1, 3, 8], [2, 5], [128, 1536, 2048], [128, 384]):
        transfers, activations = [tokens // 128, tokens // tile], ep * tokens // 128
        tasks = [min(math.ceil(2 * cores / ep), tiles) for tiles in transfers]
        before, after = (
            ep * sum(transfers) + activations,
            ep * sum(tasks) + min(2 * cores, activations),
        )
        layer = replace(
            COMMON, ep=ep, experts=24, cube_cores=cores, seq_size=tokens, combine_tile=tile
        )
        assert is_compact(layer) == (before >= 4 * after)
        seen.add(np.sign(before - 4 * after))
    assert seen == {-1, 0, 1}


@pytest.mark.parametrize(
    ("ep", "tokens", "tile", "compact"),
    [(3, 896, 128, False), (1, 2688, 384, True), (8, 384, 512, True)],
    ids=["one tile short", "just a quarter", "no whole tile"],
)
def test_the_choice_is_exact_at_its_edges(ep, tokens, tile, compact):
    layer = replace(COMMON, ep=ep, experts=24, cube_cores=2, seq_size=tokens, combine_tile=tile)
    assert is_compact(layer) == compact


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mode": "pull"}, "needs the mode push"),
        ({"architecture": 3510}, "needs the architecture 2201, not 3510"),
        ({"order": "cube-pipeline"}, "cannot have the order cube-pipeline"),
        ({"order": "vector-pipeline"}, "cannot have the order vector-pipeline"),
    ],
)
def test_it_is_refused_where_it_cannot_be_had(changes, cause):
    with pytest.raises(InputError, match=f"compact lowering .*{cause}"):
        tiny(lowering="compact", **changes)


def test_the_common_layer_has_a_task_for_each_vector_core_and_expert():
    counts = {name: stage.count for name, stage in stages(COMMON).items()}
    assert [counts[name] for name in ("dispatch", "swiglu", "combine")] == [16 * 48] * 3


def test_tiles_need_not_divide_anything():
    layer = tiny(lowering="compact", seq_size=200, dispatch_tile=256, combine_tile=64)
    counts = {name: stage.count for name, stage in stages(layer).items()}
    assert [counts[name] for name in ("dispatch", "swiglu", "combine")] == [4 * 1, 2 * 3, 4 * 2]
    assert verify(plan_moe(layer), engine="graph").verdict == "proved"


def test_a_backward_plan():
    """Worked out from upstream's source, as there is no reference image of this direction."""
    layer = tiny(lowering="compact", backward=True, experts=6, cube_cores=2, seq_size=256)
    config = plan_moe(layer)[1]
    dispatch, act_grad, w2_grad, swiglu, gate_grad, combine, w1_grad = 0, 12, 18, 24, 36, 42, 54
    cube, vector = [], []
    for step in range(5):
        for first, expert in (
            (w2_grad, step),
            (act_grad, step),
            (gate_grad, step - 1),
            (w1_grad, step - 1),
        ):
            cube += [first + 2 * expert + core for core in (0, 1) if 0 <= expert < 3]
        for first, expert in ((dispatch, step), (swiglu, step - 1), (combine, step - 2)):
            offsets = range(4 * expert, 4 * expert + 4)
            if first != swiglu:  # each piece for this rank, then for its peer
                offsets = [6 * peer + 2 * expert + piece for piece in (0, 1) for peer in (1, 0)]
            vector += [first + offset for offset in offsets if 0 <= expert < 3]
    assert config.cube_task_indices.tolist() == cube
    assert config.vector_task_indices.tolist() == [*vector, 60]
    assert config.worker_queues == [
        *((core, 24, 0, 2, 0, 5) for core in range(2)),
        *((core, 37, 256, 4, 0, 5) for core in range(4)),
    ]
    assert set(config.tasks["extra_1"][cube]) == {1}
    assert set(config.tasks["extra_1"][vector]) == {2}
    assert set(config.tasks["dependency_poll_interval_us"][:61]) == {5}
    assert config.thresholds[1:18].tolist() == [4] * 6 + [2] * 3 + [4] * 3 + [2] * 3 + [24, 1]


@pytest.mark.parametrize(
    ("backward", "options"),
    [
        pytest.param(False, {}, marks=pytest.mark.nightly),
        (True, EVERY_OPTION),
        pytest.param(True, {}, marks=pytest.mark.nightly),
        pytest.param(False, EVERY_OPTION, marks=pytest.mark.nightly),
    ],
)
def test_the_common_layer_is_proved_with_its_windows(backward, options):
    configs = plan_moe(replace(COMMON, backward=backward, **options))
    assert [record.depth for record in configs[0].worker_queues] == [0] * 24 + [256] * 48
    report = verify(configs, reuse_buffers=backward)
    assert report.verdict == "proved", str(report)
    assert "(compact), 8 ranks" in report.source


def test_the_reorders_keep_the_dependencies_of_the_task_order():
    layer = tiny(lowering="compact", backward=True, experts=8, seq_size=256)
    report = verify(plan_moe(layer), against=plan_moe(layer, reorder=False), engine="graph")
    assert report.verdict == "proved", str(report)


def test_ratr_takes_the_counts_of_tiles_for_a_compact_config():
    layer = tiny(seq_size=2048, combine_tile=256, lowering="compact")
    by_tiles, by_tasks, wrong = (plan_moe(layer, reorder=False)[1] for _ in range(3))
    revise_task_queue(by_tiles, layer.split_value(1), 64, 64, 32)
    revise_task_queue(by_tasks, layer.split_value(1), 8, 8, 8)
    assert by_tiles.vector_task_indices[:4].tolist() == [4, 0, 5, 1]
    assert encode_image(by_tiles) == encode_image(by_tasks)
    with pytest.raises(InputError, match="RATR needs"):
        revise_task_queue(wrong, layer.split_value(1), 64, 64, 64)


@pytest.mark.parametrize("lacking", [TaskType.PUT, TaskType.SWIGLU])
def test_counts_stay_as_they_are_for_a_config_that_lacks_a_stage(lacking):
    layer = tiny(lowering="compact")
    config = plan_moe(layer)[0]
    config.tasks["task_type"][config.tasks["task_type"] == lacking] = TaskType.GET
    assert compact_counts(config, layer.split_value(0), (4, 4, 4)) == (4, 4, 4)


@pytest.mark.parametrize("backward", [False, True])
def test_counts_are_read_from_stages_of_one_task(backward):
    sizes = {"seq_size": 512, "dispatch_tile": 128, "swiglu_tile": 256, "combine_tile": 64}
    layer = tiny(lowering="compact", ep=1, experts=1, top_k=1, backward=backward, **sizes)
    config = plan_moe(layer)[0]
    config.tasks = config.tasks[config.tasks["task_index"] == 0]
    assert compact_counts(config, layer.split_value(0), (4, 2, 8)) == (4, 2, 4)


def test_an_expert_has_one_activation_task_at_least_and_no_turn_is_idle():
    assert activation_tasks(3, 4, 8) == 1
    assert [turns(9, 2, task, 3) for task in range(3)] == [2, 2, 1]


def test_the_last_pieces_of_a_short_range_have_no_rows():
    stage = stages(tiny(lowering="compact"))["dispatch"]
    assert shared_rows(stage, 4, np.full(4, 5.0)).tolist() == [2, 2, 1, 0]


def work(layer, popularity):
    plan = costed_plan(layer, costs=MoeCosts(overhead_us=0), popularity=popularity)
    return dict(zip(plan.ids, plan.costs, strict=True))


@pytest.mark.parametrize("popularity", [None, [7, 6, 0, 2]])
def test_compact_tasks_cost_in_all_what_tiles_cost(popularity):
    def by_range(lowering):
        totals = Counter()
        for name, cost in work(tiny(seq_size=1024, lowering=lowering), popularity).items():
            totals[name.rpartition("/")[0]] += cost
        return totals

    assert by_range("compact") == pytest.approx(by_range("dense"))


def test_pieces_cost_alike_and_the_first_activation_takes_the_odd_tile():
    costs = work(tiny(seq_size=640, lowering="compact"), None)
    pieces = [costs[f"rank0/dispatch/expert2/to1/piece{k}"] for k in range(2)]
    assert pieces == pytest.approx([160 * 128 * 2 / 4e3] * 2)
    lanes = np.array([costs[f"rank0/swiglu/expert0/lane{k}"] for k in range(4)])
    assert (lanes / lanes[-1]).tolist() == pytest.approx([2, 1, 1, 1])
