from dataclasses import replace

import pytest
import torch

from schedproof import InputError
from schedproof.core.megakernel import plan_moe
from schedproof.core.megakernel.executor import execute
from tests.support.executor import SMALL_MOE, differing, even_moe_case, moe_case

OPTIONS = {
    "clamp": {"swiglu_limit": 0.7},
    "clamp after SiLU": {"swiglu_limit": 0.7, "clamp_after_silu": True},
    "EOI": {"weight_layout": "EOI"},
    "FP32 weight gradients": {"fp32_weight_grad": True},
    "4 bytes": {"element_size": 4},
    "polling": {"poll_interval": 5},
    "ragged tiles": {"dispatch_tile": 3, "combine_tile": 7},
}
OPTIONS["all"] = {name: value for each in OPTIONS.values() for name, value in each.items()}


def cast(inputs, dtype):
    return {k: v.detach().to(dtype) if v.is_floating_point() else v for k, v in inputs.items()}


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("backward", [False, True])
def test_each_option_equals_autograd_when_two_experts_take_every_token(name, backward):
    layer = replace(SMALL_MOE, backward=backward, **OPTIONS[name])
    inputs, expected = moe_case(layer, torch.tensor([1, 2]).expand(2, 4, 2))
    assert not differing(execute(plan_moe(layer), inputs), expected)


@pytest.mark.parametrize("other", [{"swiglu_limit": None}, {"clamp_after_silu": True}])
def test_the_inputs_tell_the_clamps_apart(other):
    layer = replace(SMALL_MOE, backward=True, swiglu_limit=0.7)
    inputs, expected = even_moe_case(layer)
    assert "d_w1" in differing(execute(plan_moe(replace(layer, **other)), inputs), expected)


def test_fp32_weight_gradients_keep_what_bf16_rounds_away():
    layer = replace(SMALL_MOE, backward=True)
    inputs = cast(even_moe_case(layer)[0], torch.bfloat16)
    narrow, wide = (
        execute(plan_moe(replace(layer, fp32_weight_grad=on)), inputs) for on in (False, True)
    )
    assert [wide[name].dtype for name in ("d_tokens", "d_w1")] == [torch.bfloat16, torch.float32]
    rows = inputs["routing"] == 0
    exact = inputs["saved_hidden"][rows].double().T @ inputs["d_output"][rows].double()
    assert torch.allclose(wide["d_w2"][0].double(), exact, 1e-5, 1e-5)
    assert not torch.allclose(narrow["d_w2"][0].double(), exact, 1e-5, 1e-5)


def test_a_limit_past_the_inputs_type_clamps_nothing():
    inputs = cast(even_moe_case(SMALL_MOE)[0], torch.float16)
    clamped = execute(plan_moe(replace(SMALL_MOE, swiglu_limit=1e30)), inputs)
    assert torch.equal(clamped["output"], execute(plan_moe(SMALL_MOE), inputs)["output"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"element_size": 4}, "for floats of 32 bits, but w1 is torch.bfloat16"),
        ({"weight_layout": "EOI"}, r"w1 has the shape \[4, 6, 8\], not \[4, 8, 6\]"),
    ],
)
def test_inputs_for_other_options_are_refused(options, cause):
    inputs = cast(even_moe_case(SMALL_MOE)[0], torch.bfloat16)
    with pytest.raises(InputError, match=cause):
        execute(plan_moe(replace(SMALL_MOE, **options)), inputs)


def test_ragged_tiles_make_no_room_for_more_tokens():
    inputs, _ = moe_case(SMALL_MOE, torch.tensor([1, 2]).expand(2, 5, 2))
    with pytest.raises(InputError, match="5 tokens, but was planned for 4"):
        execute(plan_moe(replace(SMALL_MOE, **OPTIONS["ragged tiles"])), inputs)
