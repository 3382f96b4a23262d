import dataclasses
import sys
from types import SimpleNamespace

import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel import build_runtime_config
from schedproof.core.megakernel.mhc import MhcLayer, plan_mhc
from schedproof.core.megakernel.mhc_grad_plan import (
    build_mega_mhc_grad_graph,
    build_mega_mhc_grad_plan,
    resolve_grad_token_tile,
)
from schedproof.specs.megakernel.image import encode_image


def test_a_plan_holds_the_resolved_tile_and_a_proved_image():
    plan = build_mega_mhc_grad_plan(16_225, 4096, "cpu", 20, 40)
    assert dataclasses.astuple(plan)[:5] == (16_225, 4096, 20, 40, 64)
    assert (plan.event_capacity, plan.runtime.device, plan.runtime.rank) == (1024, "cpu", 0)
    (config,) = plan_mhc(MhcLayer(tokens=16_225, cube_cores=20, backward=True))
    assert plan.runtime.image == encode_image(config)
    assert plan.runtime.stage_names == (
        "GradOutputInit",
        "RmsNormGrad",
        "MhcGradPrevAAndMapping",
        "MhcGradPhiRms",
        "MhcGradPrevXAndPost",
    )
    assert verify([plan.runtime.config], engine="graph").verdict == "proved"


def test_a_plan_cannot_be_changed():
    plan = build_mega_mhc_grad_plan(128, 128, "cpu", 20, 40, token_tile=64)
    plan.runtime.config.tasks["trigger_event"] = 0
    assert plan.runtime.config.tasks["trigger_event"].max() == 7
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.token_tile = 32


def test_the_runtime_names_the_rank_of_the_process_group(monkeypatch):
    group = SimpleNamespace(is_available=lambda: 1, is_initialized=lambda: 1, get_rank=lambda: 3)
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    assert build_mega_mhc_grad_plan(128, 128, "cpu", 20, 40).runtime.rank == 3


@pytest.mark.parametrize(
    ("tokens", "requested", "tile"),
    [(128, 1, 32), (128, 33, 64), (16_224, 32, 32), (16_225, 32, 64), (21_633, 32, 96)],
)
def test_the_tile_grows_until_the_events_fit(tokens, requested, tile):
    assert resolve_grad_token_tile(tokens, requested) == tile


def test_the_graph_goes_through_the_shared_builder():
    graph, topology = build_mega_mhc_grad_graph(128, 4096, num_vector_cores=40)
    assert build_runtime_config(graph, topology, rank_id=0, num_cube_cores=20).task_num == 54
    with pytest.raises(InputError, match="the graph is for 20"):
        build_runtime_config(graph, topology, num_cube_cores=24)
    with pytest.raises(InputError, match="each cube core has two"):
        build_mega_mhc_grad_graph(128, 4096, num_vector_cores=41)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 128, "cpu", 20, 40), "token_count must be"),
        ((128, 0, "cpu", 20, 40), "hidden_size must be"),
        ((128, 128, "cpu", 20, 40, 0), "token_tile must be"),
        ((128, 128, "cpu", 20, 48), "20 cube cores come with 40"),
    ],
)
def test_impossible_plans_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        build_mega_mhc_grad_plan(*arguments)
