"""The operators of `SyncBatchNorm`, for which torch has only CUDA kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload


def _wide(x: Tensor) -> Tensor:
    """Statistics have at least single precision."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _others(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _along(channels: Tensor, x: Tensor) -> Tensor:
    return channels.reshape(-1, *[1] * (x.dim() - 2))


def _stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _others(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    if isinstance(counts, int):
        counts = means.new_full((len(means),), counts)
    counts = counts.to(means.dtype).unsqueeze(1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    squares = ((invstds.pow(-2) - eps + (means - mean).square()) * counts).sum(0)
    for running, new in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.mul_(1 - momentum).add_(new, alpha=momentum)
    return mean, (squares / total + eps).rsqrt()


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    y = (x - _along(mean, x)) * _along(invstd if weight is None else invstd * weight, x)
    return (y if bias is None else y + _along(bias, x)).to(x.dtype)


def _backward_reduce(
    grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total = _wide(grad).sum(_others(x))
    centred = (grad * (x - _along(mean, x))).sum(_others(x))
    dtype = total.dtype if weight is None else weight.dtype
    return total, centred, (centred * invstd).to(dtype), total.to(dtype, copy=True)


def _backward_normalize(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = _along(invstd.square() * centred / count, x)
    rest = grad - _along(total / count, x) - (x - _along(mean, x)) * slope
    return (rest * _along(invstd if weight is None else invstd * weight, x)).to(x.dtype)


_aten = torch.ops.aten
KERNELS: dict[OpOverload, Callable[..., Any]] = {
    _aten.batch_norm_stats.default: _stats,
    _aten.batch_norm_gather_stats.default: _gather_stats,
    _aten.batch_norm_gather_stats_with_counts.default: _gather_stats,
    _aten.batch_norm_elemt.default: _normalize,
    _aten.batch_norm_backward_reduce.default: _backward_reduce,
    _aten.batch_norm_backward_elemt.default: _backward_normalize,
}
