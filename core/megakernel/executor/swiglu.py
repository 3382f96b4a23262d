"""SwiGLU and its gradient, with the clamps that an activation's descriptor asks for.

The gate is clamped from above, before or after SiLU, and the other half from both sides. As on the
device, a value that equals the limit still passes its gradient on.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from schedproof.specs.megakernel.moe_options import CLAMP_AFTER_SILU, limit_in


def swiglu(descriptor: Any, rows: Tensor) -> Tensor:
    before, after, limit = _limits(descriptor, rows.dtype)
    gate, up = rows.chunk(2, dim=1)
    return silu(gate.clamp(max=before)).clamp(max=after) * up.clamp(-limit, limit)


def swiglu_grad(descriptor: Any, grad: Tensor, rows: Tensor) -> Tensor:
    before, after, limit = _limits(descriptor, rows.dtype)
    gate, up = rows.chunk(2, dim=1)
    activated = silu(gate.clamp(max=before))
    slope = gate.sigmoid() * (1 + gate - activated) * ~((gate > before) | (activated > after))
    d_gate = grad * up.clamp(-limit, limit) * slope
    d_up = grad * activated.clamp(max=after) * ~(up.abs() > limit)
    return torch.cat([d_gate, d_up], dim=1)


def _limits(descriptor: Any, dtype: torch.dtype) -> tuple[float, float, float]:
    """Those of the gate before and after SiLU, and that of the other half."""
    limit = limit_in(descriptor["extra_0"]) or math.inf
    if limit > torch.finfo(dtype).max:  # torch refuses such a bound
        limit = math.inf
    if descriptor["extra_1"] & CLAMP_AFTER_SILU:
        return math.inf, limit, limit
    return limit, math.inf, limit
