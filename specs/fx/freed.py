"""Tensors whose storage has been freed under them, as FSDP does between two uses of a weight.

Such a tensor keeps its shape, and reading its elements would crash the process.
"""

import copy
from typing import Any

import torch

from schedproof.specs.fx.sources import has_storage


def is_freed(tensor: torch.Tensor) -> bool:
    """For a plain, real tensor: whether its storage ends before its last element does."""
    return has_storage(tensor) and reach(tensor) > tensor.untyped_storage().nbytes()


def reach(tensor: torch.Tensor) -> int:
    """The bytes that its storage must have."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    whole = (tensor.storage_offset() + last + 1) * tensor.itemsize
    # Some quantized types pack several elements into a byte.
    return int(whole) if tensor.numel() and not tensor.is_quantized else 0


def freed_copy(tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
    """With one `memo`, copies share a storage where the originals do."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return tensor  # Its own way of copying might read it, so it stays shared.
    storage = copy.deepcopy(tensor.untyped_storage(), memo)
    size = storage.nbytes()
    twin = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    twin.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())  # which grows it
    storage.resize_(size)
    if type(tensor) is torch.nn.Parameter:
        twin = torch.nn.Parameter(twin, requires_grad=False)
    return twin.requires_grad_(tensor.requires_grad)
