"""`one_hot`, whose C++ checks its operand's values, but only if that lies on the CPU.

C++ takes every tensor of a recording for the CPU's. Its `item` would pass for a sync that CUDA
does not make, and hide a race. So this takes its place, and does what it does on CUDA.
"""

import torch
from torch import Tensor

from schedproof.recorder.blocks import on_device

ONE_HOT = torch.ops.aten.one_hot.default
#: A kernel is registered for as long as its library lives.
_libraries: list[torch.library.Library] = []


def one_hot(indices: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 1 or indices.dtype != torch.int64 or not on_device(indices):
        key = torch._C.DispatchKey.CompositeImplicitAutograd
        return ONE_HOT._op_dk(key, indices, num_classes)  # type: ignore[no-any-return]
    return indices.new_zeros(*indices.shape, num_classes).scatter_(-1, indices.unsqueeze(-1), 1)


def install() -> None:
    """Autograd would take it apart before the dispatch mode sees it."""
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    library.impl(ONE_HOT, one_hot, "AutogradCPU")
