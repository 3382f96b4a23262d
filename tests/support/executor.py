"""Plain PyTorch layers under autograd, and inputs on which to compare the executor with them."""

from dataclasses import replace

import torch
from torch.nn.functional import silu

from schedproof.core.megakernel import MoeLayer, plan_moe
from schedproof.core.megakernel.executor import execute

SMALL_MOE = MoeLayer(
    tp=1,
    ep=2,
    seq_size=4,
    experts=4,
    top_k=2,
    cube_cores=2,
    dispatch_tile=2,
    swiglu_tile=4,
    combine_tile=2,
    hidden=6,
    intermediate=4,
)


def randoms(seed=0, **shapes):
    chance = torch.Generator().manual_seed(seed)
    return {k: torch.randn(s, dtype=torch.float64, generator=chance) for k, s in shapes.items()}


def differing(found, expected):
    """The names of the expected tensors that the found ones do not equal."""
    assert all(found[name].shape == tensor.shape for name, tensor in expected.items())
    return [k for k, v in expected.items() if not torch.allclose(found[k], v, 1e-9, 1e-9)]


def plain_swiglu(layer, gate, up):
    if layer.swiglu_limit is None:
        return silu(gate) * up
    limit = torch.tensor(layer.swiglu_limit, dtype=torch.float32).item()
    gate = silu(gate).clamp(max=limit) if layer.clamp_after_silu else silu(gate.clamp(max=limit))
    return gate * up.clamp(-limit, limit)


def moe_case(layer, routing):
    """The inputs of one direction, and what it should give."""
    routing, h, i = torch.as_tensor(routing), layer.hidden, layer.intermediate
    eoi = layer.weight_layout == "EOI"
    inputs = randoms(
        tokens=(*routing.shape[:2], h),
        w1=(layer.experts, 2 * i, h) if eoi else (layer.experts, h, 2 * i),
        w2=(layer.experts, h, i) if eoi else (layer.experts, i, h),
        d_output=(*routing.shape, h),
    )
    tokens, w1, w2 = (inputs[name].requires_grad_() for name in ("tokens", "w1", "w2"))
    first, second = (w1.mT, w2.mT) if eoi else (w1, w2)
    gate, up = torch.einsum("rth,rtkhi->rtki", tokens, first[routing]).chunk(2, dim=-1)
    output = torch.einsum("rtki,rtkih->rtkh", plain_swiglu(layer, gate, up), second[routing])
    inputs["routing"] = routing
    if not layer.backward:
        return inputs, {"output": output}
    output.backward(inputs["d_output"])
    inputs |= execute(plan_moe(replace(layer, backward=False)), inputs)
    return inputs, {"d_tokens": tokens.grad, "d_w1": w1.grad, "d_w2": w2.grad}


def even_moe_case(layer):
    """Every rank sends to every expert."""
    copies = torch.arange(layer.ep * layer.seq_size * layer.top_k)
    return moe_case(layer, copies.view(layer.ep, -1, layer.top_k) % layer.experts)


def plain_mhc(y, x, a, c, b, phi, alpha, bias, w, eps=1e-6):
    new = torch.einsum("tji,tjh->tih", b, x) + torch.einsum("ti,th->tih", c, y)
    flat = new.flatten(1)
    scale = torch.cat([alpha[0].expand(4), alpha[1].expand(4), alpha[2].expand(16)])
    q = (flat @ phi.T) / (flat.pow(2).mean(-1, keepdim=True) + eps).sqrt() * scale + bias
    mix = q[:, 8:].view(-1, 4, 4).softmax(-1) + eps
    mix = mix / (mix.sum(-2, keepdim=True) + eps)
    for _ in range(19):
        mix = mix / (mix.sum(-1, keepdim=True) + eps)
        mix = mix / (mix.sum(-2, keepdim=True) + eps)
    u = (a[..., None] * new).sum(1)
    return {
        "new_residual": new,
        "next_pre_mix": q[:, :4].sigmoid() + eps,
        "next_post_mix": 2 * q[:, 4:8].sigmoid(),
        "next_residual_mix": mix,
        "block_input": torch.nn.functional.rms_norm(u, w.shape, w, eps),
    }


def mhc_case(tokens, hidden):
    """Inputs with the outputs' gradients, the outputs, and the inputs' gradients."""
    inputs = randoms(
        previous_output=(tokens, hidden),
        residual=(tokens, 4, hidden),
        previous_pre_mix=(tokens, 4),
        previous_post_mix=(tokens, 4),
        previous_residual_mix=(tokens, 4, 4),
        phi=(24, 4 * hidden),
        alpha=(3,),
        bias=(24,),
        norm_weight=(hidden,),
    )
    outputs = plain_mhc(*(tensor.requires_grad_() for tensor in inputs.values()))
    upstream = randoms(1, **{f"d_{name}": tensor.shape for name, tensor in outputs.items()})
    torch.autograd.backward(list(outputs.values()), list(upstream.values()))
    return inputs | upstream, outputs, {f"d_{name}": x.grad for name, x in inputs.items()}
