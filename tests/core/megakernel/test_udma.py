import gzip
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import InputError, verify
from schedproof.core.megakernel import (
    MoeLayer,
    plan_moe,
    revise_gmm_task_queue_bwd,
    revise_task_queue,
)
from schedproof.core.megakernel.moe import reordered
from schedproof.specs.megakernel.image import encode_image
from schedproof.specs.megakernel.image_folder import image_name
from schedproof.specs.megakernel.workers import workers
from tests.support.cli import run
from tests.support.megakernel import UDMA, on_worker_queues, tiny
from tests.support.shared import DATA


@st.composite
def udma_layers(draw):
    ep, local = draw(st.integers(1, 5)), draw(st.integers(1, 4))
    return MoeLayer(
        **UDMA,
        backward=draw(st.booleans()),
        mode=draw(st.sampled_from(["push", "pull"])),
        tp=1,
        ep=ep,
        seq_size=6,
        experts=ep * local,
        top_k=1,
        dispatch_tile=draw(st.sampled_from([2, 3, 6])),
        combine_tile=draw(st.sampled_from([2, 3, 6])),
        swiglu_tile=draw(st.sampled_from([2, 3, 6])),
        cube_cores=draw(st.integers(2, 5)),
        ready_depth=draw(st.sampled_from([0, 1, 8])),
        udma_policy=draw(st.sampled_from(["two_expert_pipeline", "builder_order"])),
        udma_flag=draw(st.booleans()),
    )


def queues(config):
    return {worker.name: worker.tasks.tolist() for worker in workers(config, 0)}


def task_by_task(layer, rank):
    """The placement, worked out from the descriptors and queues of the layer without UDMA."""
    defaults = {"ready_depth": 0, "udma_flag": False, "udma_policy": "two_expert_pipeline"}
    config = plan_moe(replace(layer, transport="mte", **defaults))[rank]
    cores, local, tasks = layer.cube_cores, layer.experts // layer.ep, config.tasks
    found = {f"cube{k}": [] for k in range(cores)} | {f"vector{k}": [] for k in range(2 * cores)}
    cubes = config.cube_task_indices.tolist()
    if layer.udma_policy == "two_expert_pipeline":
        slots = sorted(set(tasks["tiling_slot"][cubes].tolist()))
        stages = [23, 20, 21, 22] if layer.backward else slots

        def turn(id):
            stage = stages.index(tasks["tiling_slot"][id])
            return int(tasks["task_index"][id]) // cores + (2 * stage >= len(stages)), stage

        cubes.sort(key=turn)
    for id in cubes:
        found[f"cube{tasks['task_index'][id] % cores}"].append(id)
    lane_of = {p: (p - rank) % layer.ep % cores for p in range(layer.ep) if p != rank}
    spare = [lane for lane in range(cores) if lane not in lane_of.values()] or range(cores)
    for id in config.vector_task_indices.tolist():
        kind, index, count = (
            int(tasks[n][id]) for n in ("task_type", "task_index", "task_split_num")
        )
        if kind == 0:
            core = 1
        elif kind in (102, 106):
            core = 2 * (index % (count // local) % cores)
        else:
            peer, rest = divmod(index, count // layer.ep)
            own = spare[sum(divmod(rest, count // layer.experts)) % len(spare)]
            core = 2 * lane_of.get(peer, own) + 1
        found[f"vector{core}"].append(id)
    return found


def test_the_command_writes_the_reference_images(tmp_path):
    sizes = "--tp 1 --ep 2 --seq-size 512 --experts 4 --top-k 2 --cube-cores 20"
    udma = "--architecture 3510 --transport udma"
    done = run("plan", "moe", *sizes.split(), *udma.split(), "--images", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    for name in map(image_name, range(2)):
        reference = gzip.decompress((DATA / f"upstream/moe_fwd_udma/{name}.gz").read_bytes())
        assert (tmp_path / name).read_bytes() == reference


def test_a_tiny_backward_layer():
    config = plan_moe(tiny(**UDMA, backward=True, ready_depth=8))[1]
    assert queues(config) == {
        "cube0": [8, 4, 10, 6, 16, 24, 18, 26],
        "cube1": [9, 5, 11, 7, 17, 25, 19, 27],
        "vector0": [12, 14],
        "vector1": [2, 3, 22, 23, 28],
        "vector2": [13, 15],
        "vector3": [0, 1, 20, 21],
    }
    assert [record.depth for record in config.worker_queues] == [8, 8, 8, 0, 8, 0]


@settings(max_examples=12)
@given(udma_layers(), st.data())
def test_any_layer_is_placed_by_the_rule_and_proved(layer, data):
    configs, rank = plan_moe(layer), data.draw(st.integers(0, layer.ep - 1))
    assert queues(configs[rank]) == task_by_task(layer, rank)
    report = verify(configs, engine="graph")
    assert report.verdict == report.claim("peer-owner").verdict == "proved"


def test_the_flag_is_set_on_transfers_and_on_nothing_else():
    plain, flagged = (plan_moe(tiny(**UDMA, udma_flag=flag))[0] for flag in (False, True))
    transfers = np.flatnonzero(flagged.tasks["extra_1"])
    assert transfers.tolist() == [0, 1, 2, 3, 16, 17, 18, 19]
    flagged.tasks["extra_1"][transfers] -= 16
    assert encode_image(flagged) == encode_image(plain)


def test_an_unordered_layer_is_on_udma_queues_too_and_can_be_reordered():
    layer = tiny(**UDMA, backward=True, mode="pull")
    before = plan_moe(layer, reorder=False)
    assert queues(before[0])["cube0"] == [4, 6, 8, 10, 16, 18, 24, 26]
    after = reordered(before, layer)
    assert list(map(encode_image, after)) == list(map(encode_image, plan_moe(layer)))
    assert verify(after, against=before, engine="graph").verdict == "proved"


@pytest.mark.parametrize(
    ("reorder", "counts"), [(revise_task_queue, (4, 4)), (revise_gmm_task_queue_bwd, (4, 2))]
)
def test_a_reorder_refuses_placed_tasks_and_takes_queues_that_are_dealt_in_turn(reorder, counts):
    layer = tiny(backward=True)
    placed = plan_moe(replace(layer, **UDMA), reorder=False)[1]
    before = encode_image(placed)
    with pytest.raises(InputError, match=r"in turn, .* reorder before placing"):
        reorder(placed, layer.split_value(1), *counts)
    assert encode_image(placed) == before
    plain, dealt = plan_moe(layer, reorder=False), on_worker_queues(plan_moe(layer, reorder=False))
    for configs in (plain, dealt):
        reorder(configs[1], layer.split_value(1), *counts)
    assert encode_image(dealt[1]) == encode_image(on_worker_queues(plain)[1])


def test_architecture_3510_without_udma_keeps_layout_0():
    assert encode_image(plan_moe(tiny(architecture=3510))[0]) == encode_image(plan_moe(tiny())[0])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"transport": "udma"}, "needs the architecture 3510"),
        ({"ready_depth": 8}, "ready_depth needs the transport udma"),
        ({"udma_flag": True}, "udma_flag needs the transport udma"),
        ({"udma_policy": "builder_order"}, "udma_policy needs the transport udma"),
        (UDMA | {"ready_depth": 2}, "ready_depth must be"),
        (UDMA | {"order": "pipeline"}, "udma_policy sets the order"),
        (UDMA | {"lowering": "compact"}, "2201"),
    ],
)
def test_options_that_do_not_go_together_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        tiny(**changes)
