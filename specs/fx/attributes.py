"""What the nodes of a live graph name in its module."""

from functools import reduce
from typing import Any

import torch
from torch import fx
from torch.nn.parameter import is_lazy

from schedproof.specs.errors import InputError


def attribute(module: torch.nn.Module, node: fx.Node) -> Any:
    """What a `get_attr` or `call_module` node names."""
    try:
        return reduce(getattr, str(node.target).split("."), module)
    except AttributeError:
        raise InputError(f"node {node.name}: the module has no {node.target!r}") from None


def tensors_of(module: torch.nn.Module, path: str) -> dict[str, torch.Tensor | None]:
    """None for one that a lazy module has yet to make. A graph has those that its nodes name."""
    if isinstance(module, fx.GraphModule):
        found: dict[str, torch.Tensor | None] = {}
        for node in module.graph.nodes:
            held = attribute(module, node) if node.op in ("get_attr", "call_module") else None
            if isinstance(held, torch.nn.Module):
                found |= tensors_of(held, f"{path}.{node.target}")
            elif isinstance(held, torch.Tensor):
                found[f"{path}.{node.target}"] = held
        return {name: found[name] for name in sorted(found)}
    parameters = module.named_parameters(path, remove_duplicate=False)
    buffers = module.named_buffers(path, remove_duplicate=False)
    return {name: None if is_lazy(tensor) else tensor for name, tensor in (*parameters, *buffers)}
