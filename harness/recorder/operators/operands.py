"""The plain tensors among an operator's arguments or results."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from schedproof.recorder.blocks import ATTRIBUTE, Block, renew_block
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.specs.recording.events import Unmodelled

Touched = tuple[Tensor, Block]
_SEQUENCES = (list, tuple)
_SCALARS = frozenset({int, float, bool, type(None), torch.dtype})


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found: list[Tensor] = []
    for value in values:
        kind = type(value)
        if kind is Tensor:
            found.append(value)
        elif kind in _SEQUENCES:
            if value and type(value[0]) is not int:
                found += tensors_in(value)
        elif kind not in _SCALARS and isinstance(value, Tensor):
            found.append(value)
    return found


def operands_of(tensors: Iterable[Tensor]) -> list[Touched]:
    operands = []
    for tensor in with_memory(tensors):
        storage = tensor.untyped_storage()
        operands.append((tensor, getattr(storage, ATTRIBUTE, None) or renew_block(storage, None)))
    return operands


def with_memory(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Leaves out meta tensors, and gives the parts of a sparse one."""
    found = []
    for tensor in tensors:
        if tensor.is_meta:
            continue
        if torch._C._has_storage(tensor):
            found.append(tensor)
        elif tensor.is_sparse:
            found += tensor._indices(), tensor._values()
        else:
            trace.add(Unmodelled(f"a tensor of layout {tensor.layout}", site()))
    return found
