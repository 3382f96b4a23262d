"""The MoE kernel's options that change its descriptors, but no event, queue or row touched."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

#: The axes of a weight: (expert, input, output), or (expert, output, input) as in `nn.Linear`.
WeightLayout = Literal["EIO", "EOI"]
ElementSize = Literal[2, 4]
#: The bit of an activation's `extra_1` that moves the gate's clamp behind SiLU.
CLAMP_AFTER_SILU = 1

_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True, kw_only=True)
class MoeOptions:
    swiglu_limit: float | None = None
    clamp_after_silu: bool = False
    weight_layout: WeightLayout = "EIO"
    fp32_weight_grad: bool = False
    element_size: ElementSize = 2
    poll_interval: int = 0
    udma_flag: bool = False

    @property
    def limit_bits(self) -> int:
        """An activation's `extra_0`."""
        return int(np.float32(self.swiglu_limit or 0).view(np.uint32))


def is_limit(value: object) -> bool:
    """Whether `value` is still positive and finite as a float32. The device takes 0 for none."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        return False
    number = value.item() if isinstance(value, np.generic) else value
    return bool(float(_FLOAT32.smallest_subnormal) <= number <= float(_FLOAT32.max))


def limit_in(bits: int) -> float | None:
    """The limit that an activation's `extra_0` holds, if it holds one."""
    value = float(np.uint32(bits).view(np.float32))
    return value if is_limit(value) else None
