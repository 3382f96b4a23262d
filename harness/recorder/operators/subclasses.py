"""Tensor subclasses such as DTensor, which turn an operator into others on plain tensors."""

from functools import cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Unmodelled

_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


def take_over(operator: Any, types: tuple[type, ...]) -> bool:
    """One of these classes handles the operator. The mode then sees what it does."""
    for kind in types:
        if not _dispatches(kind):
            continue
        if not hasattr(kind, "__tensor_flatten__"):
            # Nothing says where its data lies, and it may reach that behind the mode's back.
            trace.add(Unmodelled(f"the tensor subclass {kind.__name__}", site()))
        elif operator is _ATTENTION:
            _shard_attention()
        return True
    return False


@cache
def _dispatches(kind: Any) -> bool:
    plain = kind.__torch_dispatch__ is torch._C._disabled_torch_dispatch_impl
    return not plain and kind is not FakeTensor


@cache
def _shard_attention() -> None:
    """DTensor has rules only for CUDA's attention. Like those, these split batches or heads."""
    # DTensor is slow to import, and a program that has come here has usually done so.
    from torch.distributed.tensor import Replicate, Shard
    from torch.distributed.tensor.experimental import register_sharding

    def rules(results: int) -> Any:
        def ways(*args: Any, attn_mask: Any = None, **_: Any) -> list[Any]:
            found = []
            for way in (Replicate(), Shard(0), Shard(1)):
                given = [way if hasattr(arg, "placements") else None for arg in args]
                if attn_mask is not None:
                    axis = getattr(way, "dim", 0) - 4
                    split = attn_mask.ndim == 4 and attn_mask.shape[axis] > 1
                    given.append(way if split else Replicate())
                found.append(([way] * results, given))
            return found

        return ways

    register_sharding(_ATTENTION)(rules(2))
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    register_sharding(backward)(rules(3))
