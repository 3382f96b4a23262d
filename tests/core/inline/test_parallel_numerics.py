"""Generated shards against the stock model, on real gloo ranks."""

import tempfile

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh

from schedproof.core.inline.sharding import shard
from schedproof.core.inline.stock import read_config
from tests.support.gloo import on_gloo
from tests.support.inline import compare, imported, matches, render_tiny, stock_model

CASES = {
    "tp": ("llama", {"tp": 2}),
    "tp with q and k norms": ("qwen3_moe", {"tp": 2}),
    "tp with one layer whole": ("llama", {"tp": 2, "overrides": {"tp": {"*.*.0": "replicated"}}}),
    "tp with a covered parameter": (
        "apertus",
        {"tp": 2, "overrides": {"tp": {"*.*.*.mlp.act_fn": "replicated_with_grad_allreduce"}}},
    ),
    "ep": ("qwen3_moe", {"ep": 2}),
    "ep with one layer whole": ("mixtral", {"ep": 2, "overrides": {"ep": {"*.*.0": "replicated"}}}),
    "cp": ("llama", {"cp": 2, "config": {"tie_word_embeddings": True}}),
}


def starve_rank_1(model):
    """One feature is large and positive everywhere, and experts 0 and 1 are chosen by it."""
    model.model.embed_tokens.weight.data[:, 0] = 50
    for layer in model.model.layers:
        layer.post_attention_layernorm.weight.data[0] = 1
        layer.mlp.gate.weight.data[:, 0] = torch.tensor([1.0, 1.0, -1.0, -1.0])


def pair(rendered, **options):
    stock = stock_model(read_config(rendered.config))
    with tempfile.TemporaryDirectory() as folder:
        options = options or {"state_dict": stock.state_dict()}
        return stock, shard(imported(rendered, folder), rendered.config, rendered.steps, **options)


def refusal(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except (ValueError, RuntimeError) as error:
        return str(error)
    return "accepted"


def two_ranks(rank, renderings, saved):
    found = {name: compare(rendered) for name, rendered in renderings.items()}
    found["starved"] = compare(renderings["ep"], prepare=starve_rank_1)
    found["mesh"] = compare(renderings["tp"], mesh=init_device_mesh("cpu", (2,)))
    ids = torch.arange(3, 11)[None]

    stock, _ = pair(renderings["ep"])
    starve_rank_1(stock)
    routed = stock(ids, output_router_logits=True).router_logits
    found["experts in use"] = torch.cat(routed).topk(2).indices.unique().tolist()

    both = pair(renderings["tp with q and k norms"], pretrained=saved)
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False, "use_cache": True}
    found["tokens"] = [model.generate(ids, **options).tolist() for model in both]
    found["shape"] = both[1].model.layers[0].self_attn.k_proj.weight.shape

    stock, model = pair(renderings["cp"])
    mask = torch.ones_like(ids)
    mask[0, 0] = rank  # Only rank 0 is padded.
    found["refusals"] = {
        "cache": refusal(model, ids, use_cache=True),
        "generate": refusal(model.generate, ids, max_new_tokens=1, use_cache=False),
        "padding mask": refusal(model, ids, attention_mask=mask),
        "equal slices": refusal(model, ids[:, rank:]),
        "shift_labels": refusal(model, ids, labels=ids),
        "lacks model.embed_tokens.weight": refusal(pair, renderings["tp"], state_dict={}),
        "whole model's": refusal(
            pair, renderings["tp"], state_dict=pair(renderings["tp"])[1].state_dict()
        ),
    }
    model.train().gradient_checkpointing_enable({"use_reentrant": True})
    found["refusals"]["reentrant"] = refusal(model, ids)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model(ids.chunk(2, 1)[rank]).logits.square().sum().backward()
    stock(ids).logits.square().sum().backward()
    found["checkpointed"] = [[p.grad for p in each.parameters()] for each in (model, stock)]
    return found


def four_ranks(rank, rendered):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("tp", "cp"))
    return compare(rendered), compare(rendered, mesh=mesh)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    renderings = {name: render_tiny(family, **given) for name, (family, given) in CASES.items()}
    saved = tmp_path_factory.mktemp("weights")
    stock_model(read_config(renderings["tp with q and k norms"].config)).save_pretrained(saved)
    return on_gloo(two_ranks, 2, renderings, saved)


@pytest.mark.parametrize("case", [*CASES, "starved", "mesh"])
def test_logits_and_gradients_match(ranks, case):
    for found in ranks:
        assert matches(found[case]), found[case]


def test_the_starved_rank_really_receives_nothing(ranks):
    assert ranks[0]["experts in use"] == [0, 1]


def test_greedy_generation_with_a_cache_matches_from_saved_weights(ranks):
    for found in ranks:
        stock, ours = found["tokens"]
        assert ours == stock
        assert len(ours[0]) == 16
        assert found["shape"] == (8, 32)


def test_misuse_is_refused_by_name_on_every_rank(ranks):
    for found in ranks:
        for word, text in found["refusals"].items():
            assert word in text


def test_gradients_are_summed_under_checkpointing(ranks):
    for found in ranks:
        torch.testing.assert_close(*found["checkpointed"], rtol=1e-3, atol=1e-3)


def test_tp_with_cp_matches_on_the_default_group_and_on_a_mesh():
    for found in on_gloo(four_ranks, 4, render_tiny("qwen3", tp=2, cp=2)):
        assert all(map(matches, found)), found
