"""Shards that a program wraps, extends or builds from the generated file alone, on gloo ranks."""

import tempfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils.parametrize import register_parametrization

from schedproof.core.inline import clip_grad_norm_
from tests.core.inline.test_training import (
    ONE_LAYER,
    PACKED,
    adam,
    backward,
    build,
    gap,
    stock_clip,
    training_state,
    warned,
)
from tests.support.gloo import on_gloo
from tests.support.inline import imported, render_tiny, stock_model, tiny


def wrap(model):
    mlp = model.model.layers[0].mlp
    register_parametrization(mlp.gate_up_proj, "weight", torch.nn.Identity())
    model.model.layers[0] = checkpoint_wrapper(model.model.layers[0])
    model.model.embed_tokens.requires_grad_(False)
    backward(model)
    return model


def changed(rank, rendered, folder):
    found = {}
    stock, model, _ = build(rendered)
    with warned(found, "other calls"):
        model.model.added = torch.nn.Linear(1, 1)
        dcp.save(training_state(model, adam(model)), checkpoint_id=folder / "marked")
        dcp.save(stock.state_dict(), checkpoint_id=folder / "stock")
        found["norms"] = (
            clip_grad_norm_(wrap(model), 1e9).item(),
            stock_clip(wrap(stock).parameters(), 1e9).item(),
        )
        adam(model).step()
    with warned(found, "clip_grad_norm_(model, max_norm)"):
        stock_clip(model.model.layers.parameters(), 1.0)

    _, model, module = build(rendered)
    with warned(found, "keys of its own"):
        own = model.state_dict()
        plain = {name: tensor.as_subclass(torch.Tensor) for name, tensor in own.items()}
        for way, state in (("marked by rank", own), ("plain by rank", plain)):
            dcp.save({f"rank{rank}": state}, checkpoint_id=folder / way)
            read = {name: torch.zeros_like(tensor) for name, tensor in own.items()}
            dcp.load({f"rank{rank}": read}, checkpoint_id=folder / way)
            found[way] = gap(read, plain)
    with warned(found, "model.state_dict()"):
        dcp.save({"model": dict(model.named_parameters())}, checkpoint_id=folder / "plain")
    with pytest.raises(dcp.CheckpointException) as refusal:
        writer = dcp.HuggingFaceStorageWriter(str(folder / "packed"), save_distributed=True)
        dcp.save(model.state_dict(), storage_writer=writer)
    found["refusal"] = str(refusal.value)
    with warned(found, "replicated in the overrides"):
        model.model.layers[0].mlp.down_proj.adapter = torch.nn.Linear(1, 1)
        adam(model)
    with warned(found, "after parallelize"):
        model = module.Phi3ForCausalLM(model.config)
        early = adam(model)
        module.parallelize(model, tp=dist.group.WORLD)
        early.step(), early.step()
    return found


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    rendered = render_tiny("phi3", tp=2, config=ONE_LAYER, overrides=PACKED)
    return on_gloo(changed, 2, rendered, tmp_path_factory.mktemp("changed"))


def test_wrapped_and_frozen_layers_keep_the_whole_models_norm(ranks):
    for rank in ranks:
        ours, stock = rank["norms"]
        assert ours == pytest.approx(stock, rel=1e-5)
        assert rank["other calls"] == []


@pytest.mark.parametrize(
    "advice",
    [
        "clip_grad_norm_(model, max_norm)",
        "model.state_dict()",
        "replicated in the overrides",
        "after parallelize",
    ],
)
def test_what_would_go_wrong_warns_once(ranks, advice):
    for (message,) in (rank[advice] for rank in ranks):
        assert advice in message


def test_each_rank_may_keep_its_shards_under_a_key_of_its_own(ranks):
    for rank in ranks:
        assert rank["marked by rank"] == rank["plain by rank"] == 0
        assert rank["keys of its own"] == []


def test_a_writer_that_would_lose_a_packed_block_is_refused(ranks):
    for rank in ranks:
        assert "one block of the packed model.layers.0.mlp.gate_up_proj.weight" in rank["refusal"]


def test_the_generated_class_reads_experts_that_were_saved_one_by_one(tmp_path):
    stock = stock_model(tiny("qwen3_moe", **ONE_LAYER))
    stock.save_pretrained(tmp_path)
    with tempfile.TemporaryDirectory() as folder:
        module = imported(render_tiny("qwen3_moe", ep=2, config=ONE_LAYER), folder)
        model = module.Qwen3MoeForCausalLM.from_pretrained(tmp_path)
    assert gap(model.state_dict(), stock.state_dict()) == 0
