"""Parameters that no plan lists are summed, so the dry run must find where that would be wrong."""

import pytest
import torch

from schedproof.core.inline.probe import check_regions
from schedproof.core.inline.regions import check_ties, find_steps, left_whole
from schedproof.core.inline.stock import meta_model
from schedproof.core.inline.version1.rendering import render as render_version1
from schedproof.specs.errors import InputError
from tests.support.inline import render_tiny, tiny


def check(attention):
    config = tiny("llama", num_hidden_layers=1, num_attention_heads=2)
    model = meta_model(config)
    module = model.model.layers[0].self_attn
    module.gains = torch.nn.Parameter(torch.empty(2, 1, device="meta"))
    module.__class__ = type("Attention", (type(module),), {"forward": attention})
    check_regions(model, find_steps(model, tp=2, ep=1, cp=1, overrides={}))


def test_a_ranks_only_head_may_not_meet_a_parameter_of_all_heads():
    def attention(self, hidden_states, **_):
        heads = self.q_proj(hidden_states).unflatten(-1, (-1, self.head_dim))
        mixed = (heads * self.gains).sum(-2, keepdim=True)
        return self.o_proj((heads + mixed).flatten(-2)), None

    with pytest.raises(InputError, match="self_attn: mul works across"):
        check(attention)


def test_a_whole_value_with_a_gradient_may_not_leave_beside_the_output():
    def attention(self, hidden_states, **_):
        return self.o_proj(self.q_proj(hidden_states)), self.gains.sum()

    with pytest.raises(InputError, match="returns a second value with a gradient"):
        check(attention)


def with_idle(part):
    """A Llama with a second attention or MLP, which it never calls."""
    model = meta_model(tiny("llama", num_hidden_layers=2))
    model.idle = getattr(model.model.layers.pop(1), part)
    return model


def kept(model, *, tp=1, cp=1, **overrides):
    steps = find_steps(model, tp=tp, ep=1, cp=cp, overrides={"tp": overrides})
    unreached = check_regions(model, steps)
    assert unreached == ("idle",)
    steps = left_whole(model, steps, unreached, {"tp": overrides})
    return [path for region in steps.regions for path in region.modules]


def test_a_module_that_the_dry_run_does_not_reach_is_not_split_by_tp():
    model = with_idle("mlp")
    wrong = {"idle.gate_proj": "packed_colwise", "idle.down_proj": "rowwise"}
    with pytest.raises(InputError, match="idle cannot be split: a dry run on token ids"):
        kept(model, tp=2, **wrong)
    model._tp_plan |= wrong
    assert [path for path in kept(model, tp=2) if "mlp" in path or path == "idle"] == [
        "model.layers.0.mlp"
    ]


def test_an_attention_that_the_dry_run_does_not_reach_is_left_alone_unless_it_is_the_texts():
    model = with_idle("self_attn")
    with pytest.raises(InputError, match="idle cannot be split"):
        kept(model, cp=2)
    model.idle.is_causal = False
    assert kept(model, cp=2) == ["model.layers.0.self_attn", ""]


@pytest.mark.nightly
def test_cp_gathers_no_keys_in_the_towers_for_images_and_sound():
    rendered = render_tiny("phi4_multimodal", cp=2)
    names = [region.class_name for region in rendered.steps.regions]
    assert names == ["Phi4MultimodalAttention", "Phi4MultimodalForCausalLM"]
    old = render_version1(rendered.config, tp=1, ep=1, cp=2, overrides={}, trust_remote_code=False)
    assert ["embed_tokens_extend" in path for path in old.unchecked] == [True] * 3


def test_both_ends_of_a_tie_between_layers_are_split_alike():
    model = meta_model(tiny("llama"))
    first, second = (layer.mlp.up_proj for layer in model.model.layers)
    second.weight = first.weight
    check_ties(model, find_steps(model, tp=2, ep=1, cp=1, overrides={}))
    steps = find_steps(model, tp=2, ep=1, cp=1, overrides={"tp": {"*.*.1": "replicated"}})
    with pytest.raises(InputError, match=r"1\.mlp\.up_proj\.weight is tied to model\.layers\.0"):
        check_ties(model, steps)
