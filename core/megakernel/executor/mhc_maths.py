"""The arithmetic of each mHC task, on one tile of tokens.

A function's parameters are named after the buffers that it reads, and it returns what it writes,
by name. `d_x` is the gradient of `x`. Nothing here uses autograd.
"""

import torch
from torch import Tensor, einsum

STREAMS = 4
#: The projection's values: the pre mix, the post mix and the residual mix.
GROUPS = (STREAMS, STREAMS, STREAMS * STREAMS)
#: Sinkhorn normalises the columns, and then 19 times the rows and the columns.
SINKHORN_DIMS = (1, *(2, 1) * 19)
_EPS = 1e-6

Named = dict[str, Tensor]


def post(
    previous_output: Tensor,
    residual: Tensor,
    previous_post_mix: Tensor,
    previous_residual_mix: Tensor,
) -> Named:
    added = previous_post_mix[:, :, None] * previous_output[:, None]
    return {"new_residual": previous_residual_mix.mT @ residual + added}


def norm_cast(new_residual: Tensor) -> Named:
    flat = new_residual.flatten(1)
    return {"inv_rms": _inverse_rms(flat), "ring": flat}


def projection(ring: Tensor, phi: Tensor) -> Named:
    return {"projected": ring @ phi.T}


def input_mix(new_residual: Tensor, previous_pre_mix: Tensor) -> Named:
    return {"mixed": einsum("ti,tih->th", previous_pre_mix, new_residual)}


def mapping(projected: Tensor, inv_rms: Tensor, alpha: Tensor, bias: Tensor) -> Named:
    pre, post, logits = (inv_rms * projected * _per_value(alpha) + bias).split(list(GROUPS), 1)
    states = [logits.unflatten(1, (STREAMS, STREAMS)).softmax(2) + _EPS]
    for dim in SINKHORN_DIMS:
        states.append(states[-1] / (states[-1].sum(dim, keepdim=True) + _EPS))
    return {
        "next_pre_mix": pre.sigmoid() + _EPS,
        "next_post_mix": 2 * post.sigmoid(),
        "next_residual_mix": states[-1],
        "sinkhorn": torch.stack(states[:-1], dim=1),
    }


def rms_norm(mixed: Tensor, norm_weight: Tensor) -> Named:
    rstd = _inverse_rms(mixed)
    return {"block_input": mixed * rstd * norm_weight, "rstd": rstd}


def rms_norm_grad(d_block_input: Tensor, mixed: Tensor, rstd: Tensor, norm_weight: Tensor) -> Named:
    grad = d_block_input * norm_weight
    return {
        "d_mixed": rstd * grad - rstd**3 * mixed * (grad * mixed).mean(1, keepdim=True),
        "d_norm_weight": (d_block_input * mixed * rstd).sum(0),
    }


def prev_a_and_mapping_grad(
    d_mixed: Tensor,
    d_next_pre_mix: Tensor,
    d_next_post_mix: Tensor,
    d_next_residual_mix: Tensor,
    new_residual: Tensor,
    projected: Tensor,
    inv_rms: Tensor,
    sinkhorn: Tensor,
    alpha: Tensor,
    bias: Tensor,
) -> Named:
    grad = d_next_residual_mix
    for state, dim in zip(sinkhorn.unbind(1)[::-1], SINKHORN_DIMS[::-1], strict=True):
        total = state.sum(dim, keepdim=True) + _EPS
        grad = (grad - (grad * state).sum(dim, keepdim=True) / total) / total
    softmax = sinkhorn[:, 0] - _EPS
    d_logits = softmax * (grad - (grad * softmax).sum(2, keepdim=True))
    scale = _per_value(alpha)
    gates = (inv_rms * projected * scale + bias)[:, : 2 * STREAMS].sigmoid()
    d_gates = torch.cat([d_next_pre_mix, 2 * d_next_post_mix], dim=1) * gates * (1 - gates)
    d_values = torch.cat([d_gates, d_logits.flatten(1)], dim=1)
    d_scale = (d_values * inv_rms * projected).split(list(GROUPS), 1)
    return {
        "d_previous_pre_mix": einsum("th,tih->ti", d_mixed, new_residual),
        "d_projected": inv_rms * scale * d_values,
        "d_inv_rms": (scale * d_values * projected).sum(1, keepdim=True),
        "d_alpha": torch.stack([group.sum() for group in d_scale]),
        "d_bias": d_values.sum(0),
    }


def phi_grad(d_projected: Tensor, new_residual: Tensor, phi: Tensor) -> Named:
    return {"d_cast": d_projected @ phi, "d_phi": d_projected.T @ new_residual.flatten(1)}


def prev_x_and_post_grad(
    d_new_residual: Tensor,
    d_cast: Tensor,
    d_mixed: Tensor,
    d_inv_rms: Tensor,
    new_residual: Tensor,
    inv_rms: Tensor,
    previous_pre_mix: Tensor,
    previous_output: Tensor,
    residual: Tensor,
    previous_post_mix: Tensor,
    previous_residual_mix: Tensor,
) -> Named:
    through_rms = (d_inv_rms * inv_rms**3)[:, :, None] * new_residual / d_cast.shape[1]
    through_mix = previous_pre_mix[:, :, None] * d_mixed[:, None]
    grad = d_new_residual + d_cast.view_as(new_residual) + through_mix - through_rms
    return {
        "d_previous_output": einsum("ti,tih->th", previous_post_mix, grad),
        "d_residual": previous_residual_mix @ grad,
        "d_previous_post_mix": einsum("th,tih->ti", previous_output, grad),
        "d_previous_residual_mix": residual @ grad.mT,
    }


def _inverse_rms(rows: Tensor) -> Tensor:
    return (rows.square().mean(1, keepdim=True) + _EPS).rsqrt()


def _per_value(alpha: Tensor) -> Tensor:
    return alpha.repeat_interleave(torch.tensor(GROUPS))
