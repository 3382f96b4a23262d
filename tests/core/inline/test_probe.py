"""Parameters that no plan lists are summed, so the dry run must find where that would be wrong."""

import pytest
import torch

from schedproof.core.inline.probe import check_regions
from schedproof.core.inline.regions import find_steps
from schedproof.core.inline.stock import meta_model
from schedproof.specs.errors import InputError
from tests.support.inline import tiny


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
