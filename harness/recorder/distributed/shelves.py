"""The tensors that a work keeps alive until its first wait.

As in torch, it keeps tensors and not their memory, which `resize_` or `set_` can take from them.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from schedproof.recorder.blocks import block_of

_WeakTensor: Any = torch._C._WeakTensorRef  # type: ignore[attr-defined]


class Shelf:
    """If it is dropped before a wait, the lowering keeps the blocks until the work's end."""

    def __init__(self, work: int, tensors: Sequence[Tensor]) -> None:
        self._work, self._tensors = work, list(tensors)
        self._blocks = [weakref.ref(block_of(tensor)) for tensor in tensors]
        for tensor in tensors:
            block = block_of(tensor)
            block.shelved = block.shelved or {}
            block.shelved.setdefault(work, []).append(_WeakTensor(tensor))

    def buffers(self) -> list[int]:
        """Those that have not been freed."""
        return [block.number for kept in self._blocks if (block := kept())]

    def clear(self) -> None:
        for kept in self._blocks:
            if (block := kept()) and block.shelved:
                block.shelved.pop(self._work, None)
        self._blocks.clear()
        self._tensors.clear()
