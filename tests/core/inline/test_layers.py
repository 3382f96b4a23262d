"""Vocabularies, single split layers and packed projections, against the stock model on gloo."""

import tempfile

import pytest
import torch
from msgspec.structs import replace

from schedproof.core.inline.regions import find_steps
from schedproof.core.inline.rendering import render
from schedproof.core.inline.sharding import shard
from schedproof.core.inline.stock import meta_model, read_config
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s
from tests.support.gloo import on_gloo
from tests.support.inline import (
    BATCH,
    LENGTH,
    compare_all,
    imported,
    matches,
    render_tiny,
    stock_model,
    tiny,
)

EMBEDDING, HEAD = "model.embed_tokens", "lm_head"
PACKED = {"*.*.*.mlp.gate_up_proj": "packed_colwise", "*.*.*.mlp.down_proj": "rowwise"}
#: A token that `compare` uses, and that the second rank holds.
PADDING = int(
    torch.randint(3, 64, (BATCH, LENGTH), generator=torch.Generator().manual_seed(1)).max()
)
ONE_LAYER = {"num_hidden_layers": 1}


def split_alone(model, **overrides):
    steps = find_steps(model, tp=2, ep=1, cp=1, overrides={"tp": overrides}, split_vocabulary=True)
    layers = [region for region in steps.regions if isinstance(region, s.LayerRegion)]
    return {path: region.split for region in layers for path in region.modules}


def llama(**config):
    return meta_model(tiny("llama", **ONE_LAYER | config))


def without(rendered, step):
    regions = tuple(
        replace(region, steps=tuple(each for each in region.steps if each != step))
        for region in rendered.steps.regions
    )
    return render(rendered.config, steps=replace(rendered.steps, regions=regions))


def on_a_rank(rank, renderings):
    rendered = renderings["tied"]
    state = stock_model(read_config(rendered.config)).state_dict()
    with tempfile.TemporaryDirectory() as folder:
        model = shard(imported(rendered, folder), rendered.config, rendered.steps, state_dict=state)
    for outside in (-1, 64):
        with pytest.raises(IndexError):
            model(torch.tensor([[3, outside]]))
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert torch.equal(model.lm_head.weight, state["lm_head.weight"].chunk(2)[rank])
    return compare_all(rank, renderings)


def test_a_tied_scaled_vocabulary_and_packed_and_gathered_linears_match():
    renderings = {
        "tied": render_tiny("gemma", tp=2, config=ONE_LAYER | {"pad_token_id": PADDING}),
        "packed": render_tiny(
            "phi3",
            tp=2,
            config=ONE_LAYER,
            overrides={"tp": PACKED | {EMBEDDING: "embedding_colwise"}},
        ),
    }
    for found in on_gloo(on_a_rank, 2, renderings):
        assert [name for name in found if not matches(found[name])] == []


@pytest.mark.nightly
def test_steps_that_are_refuted_give_wrong_numbers():
    rendered = render_tiny("olmo2", tp=2, config=ONE_LAYER)
    steps = (s.MaskOutput(), s.SumOutput(), s.AddBias(), s.SumInputGradient())
    renderings = {"right": rendered} | {repr(step): without(rendered, step) for step in steps}
    ranks = on_gloo(compare_all, 2, renderings)
    assert [name for name in renderings if all(matches(at[name]) for at in ranks)] == ["right"]


@pytest.mark.parametrize(
    ("config", "overrides", "wanted"),
    [
        ({}, {}, {EMBEDDING: "rows", HEAD: "outputs"}),
        ({"vocab_size": 63}, {}, {}),
        ({}, {HEAD: "replicated"}, {EMBEDDING: "rows"}),
        ({"tie_word_embeddings": True}, {}, {EMBEDDING: "rows", HEAD: "outputs"}),
        ({"tie_word_embeddings": True}, {HEAD: "replicated"}, {}),
    ],
)
def test_the_vocabulary_is_split_where_it_can_be(config, overrides, wanted):
    assert split_alone(llama(**config), **overrides) == wanted


@pytest.mark.parametrize(
    ("config", "overrides", "words"),
    [
        ({"vocab_size": 63}, {EMBEDDING: "embedding_rowwise"}, "does not divide the 63 rows"),
        ({"tie_word_embeddings": True}, {HEAD: "rowwise_split_input"}, "not split alike"),
        ({}, {"model.norm": "colwise_gather_output"}, "no plain Linear"),
        ({}, {HEAD: "embedding_rowwise"}, "no Embedding"),
        ({}, {"*.*.0.mlp.up_proj": "packed_rowwise"}, "only stacked experts"),
        ({}, {"*.*.0": "replicated"}, "no tp plan that splits any of its layers"),
    ],
)
def test_an_override_that_cannot_be_honoured_is_refused(config, overrides, words):
    with pytest.raises(InputError, match=words):
        split_alone(llama(**config), **overrides)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, []),
        ({"split_vocabulary": True}, [EMBEDDING, HEAD]),
        ({"overrides": {"tp": {HEAD: "colwise_gather_output"}}}, [HEAD]),
    ],
)
def test_the_vocabulary_stays_whole_unless_it_is_asked_for(options, wanted):
    regions = render(tiny("llama", **ONE_LAYER), tp=2, **options).steps.regions
    assert [
        p for each in regions if isinstance(each, s.LayerRegion) for p in each.modules
    ] == wanted


def test_the_vocabulary_is_not_split_without_tp():
    with pytest.raises(InputError, match="split only under tp"):
        render(tiny("llama", **ONE_LAYER), cp=2, split_vocabulary=True)


class OwnLookUp(torch.nn.Embedding):
    def forward(self, ids):
        return self.weight[ids]


class ReadsTheWeight(torch.nn.Module):
    def forward(self, ids):
        return self.words.weight[ids]


def test_an_embedding_whose_weight_other_code_reads_is_not_split():
    model = llama()
    model.model.embed_tokens.__class__ = OwnLookUp
    assert split_alone(model) == {HEAD: "outputs"}
    model.extra = ReadsTheWeight()
    model.extra.words = torch.nn.Embedding(4, 4)
    with pytest.raises(InputError, match=r"reads self\.words\.weight, which a rank has in part"):
        split_alone(model, **{"extra.words": "embedding_rowwise"})


@pytest.mark.parametrize(
    ("family", "overrides", "words"),
    [
        ("phi3", PACKED | {"*.*.*.mlp.gate_up_proj": "colwise"}, "mlp: split works across"),
        ("llama", {"*.*.*.mlp.up_proj": "packed_colwise"}, "does not split its result into 2"),
    ],
)
def test_a_projection_is_packed_only_if_the_code_unpacks_it(family, overrides, words):
    with pytest.raises(InputError, match=words):
        render_tiny(family, tp=2, config=ONE_LAYER, overrides={"tp": overrides})


def test_steps_that_cut_one_end_of_a_tie_do_not_fit():
    config = tiny("llama", tie_word_embeddings=True, **ONE_LAYER)
    steps = find_steps(meta_model(config), tp=2, ep=1, cp=1, overrides={}, split_vocabulary=True)
    with pytest.raises(InputError, match="embed_tokens is tied to another module"):
        render(config, steps=replace(steps, regions=steps.regions[:-1]))
