"""A copy of a graph that a pass cannot reach, to check the pass against."""

import copy
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from schedproof.specs.fx.attributes import attribute
from schedproof.specs.fx.freed import freed_copy, is_freed
from schedproof.specs.fx.sources import tensors_in


def snapshot_graph(module: fx.GraphModule) -> fx.GraphModule:
    """Keeps each node's name and meta. Attributes are copied, so an edit of one in place shows."""
    return _snapshot(module, {})


def _snapshot(module: fx.GraphModule, memo: dict[int, Any]) -> fx.GraphModule:
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    attributes = {}
    for node in module.graph.nodes:
        twin = copies[node] = graph.create_node(node.op, node.target, (), {}, node.name, node.type)
        twin.name = node.name
        twin.meta = copy.copy(node.meta)
        if node.op in ("get_attr", "call_module"):
            attributes[node.target] = _copied(attribute(module, node), memo)
    # Arguments come second, since a broken graph may use a node above its definition.
    for node, twin in copies.items():
        twin.args, twin.kwargs = fx.map_arg((node.args, node.kwargs), lambda n: copies.get(n, n))
    graph.set_codegen(copy.copy(module.graph._codegen))
    snapshot = fx.GraphModule(attributes, graph)
    snapshot.meta = copy.copy(module.meta)
    return snapshot


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """One `memo` for the whole graph keeps tensors that share a storage sharing one."""
    if isinstance(value, fx.GraphModule):
        return _snapshot(value, memo)
    if isinstance(value, torch.nn.Module):
        # Objects that cannot be compared by value are known by identity, so they stay shared.
        twin = object.__new__(type(value))
        vars(twin).update({key: _copied(item, memo) for key, item in vars(value).items()})
        return twin
    if type(value) in (dict, OrderedDict):
        return type(value)((key, _copied(item, memo)) for key, item in value.items())
    if type(value) in (list, tuple):
        return type(value)(_copied(item, memo) for item in value)
    if isinstance(value, np.ndarray):
        return copy.deepcopy(value, memo)
    if not isinstance(value, torch.Tensor) or is_fake(value):
        return value
    with _disable_current_modes():
        if any(map(is_freed, tensors_in(value))):
            return freed_copy(value, memo)
        if isinstance(value, torch.nn.Parameter):
            # A parameter's own deep copy would part it from its views.
            return torch.nn.Parameter(copy.deepcopy(value.detach(), memo), value.requires_grad)
        if value.is_leaf:
            return copy.deepcopy(value, memo)
        return copy.deepcopy(value.detach(), memo).requires_grad_()
