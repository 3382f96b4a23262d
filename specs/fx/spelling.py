"""Texts for a live graph's callees, constants and attributes, by which two graphs are compared."""

import enum
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from schedproof.specs.fx.freed import is_freed
from schedproof.specs.fx.metas import PLAIN, SYMBOLIC
from schedproof.specs.fx.records import NodeRecord, digest, graph_digest
from schedproof.specs.fx.sources import subclass_name

_SPELT_OUT = (torch.dtype, torch.device, torch.layout, torch.memory_format, enum.Enum, np.generic)
_MODULE_PLUMBING = frozenset(vars(torch.nn.Module())) - {
    *("training", "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
}
_Read = Callable[[fx.GraphModule], list[NodeRecord]]


def target_name(target: Any) -> str:
    if type(target) is OpOverload:
        return _operator_name(target)
    return target if isinstance(target, str) else function_name(target)


def function_name(function: Any) -> str:
    if isinstance(function, OpOverload | OpOverloadPacket):
        return _operator_name(function)
    if isinstance(function, HigherOrderOperator):
        return f"torch.ops.higher_order.{function.name()}"
    home, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if getattr(sys.modules.get(home or ""), name, None) is function:
        return f"{home}.{name}"
    if name and getattr(torch.Tensor, name, None) is function:
        return f"torch.Tensor.{name}"
    # Two lambdas or closures may share a name, and differ.
    return f"{name or type(function).__name__} at {id(function):#x}"


@lru_cache(maxsize=4096)
def _operator_name(operator: Any) -> str:
    return f"torch.ops.{operator}"


def packing(graph: fx.Graph) -> str:
    """The tuples and dicts that a flat graph's caller gives and gets, if the graph has any."""
    trees = getattr(graph._codegen, "pytree_info", None)
    if trees is None:
        return ""
    inputs, results = (digest(str(spec).encode()) for spec in (trees.in_spec, trees.out_spec))
    return f"inputs packed as {inputs}, results packed as {results}"


def spelling(value: Any, read: _Read) -> str:
    """A text that differs for different values. What cannot be read is known by its identity.

    `read` gives the records of a graph that the value holds.
    """
    if type(value) in PLAIN or isinstance(value, _SPELT_OUT + SYMBOLIC):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return _tensor_spelling(value, read)
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)} {digest(value.tobytes())}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(spelling(item, read) for item in value)}]"
    if isinstance(value, dict):
        return spelling(list(value.items()), read)
    if isinstance(value, fx.GraphModule):
        return graph_digest(read(value))
    if isinstance(value, torch.nn.Module):
        state = {key: item for key, item in vars(value).items() if key not in _MODULE_PLUMBING}
        return f"{function_name(type(value))} {digest(spelling(state, read).encode())}"
    return function_name(value)


def _tensor_spelling(tensor: torch.Tensor, read: _Read) -> str:
    layout = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)} on {tensor.device}"
    if tensor.requires_grad:
        layout += ", requires_grad"
    if subclass := subclass_name(type(tensor)):
        layout = f"{subclass} {layout}"
    if is_traceable_wrapper_subclass(tensor):
        parts, context = tensor.__tensor_flatten__()
        held = [getattr(tensor, part) for part in parts]
        return f"{layout} {context} {spelling(held, read)}"
    if is_fake(tensor) or tensor.is_meta:
        return layout
    if is_freed(tensor):
        return f"{layout}, freed"
    with _disable_current_modes():
        dense = tensor.detach().cpu()
        dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
        # A version counter would be cheaper, but misses writes through `.data` and NumPy.
        # A contiguous tensor is hashed where it lies.
        flat = dense.resolve_conj().resolve_neg().contiguous()
        flat = flat.as_strided([flat.numel()], [1])
        strides = list(dense.stride())
        return f"{layout}, strides {strides}, {digest(flat.view(torch.uint8).numpy().data)}"
