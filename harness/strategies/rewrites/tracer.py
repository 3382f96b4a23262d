"""Writes one rank's graph call by call, with the meta that a trace would give it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed._functional_collectives  # Registers the collectives' operators.
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from schedproof.specs.fx.groups import record_groups

aten, c10d = torch.ops.aten, torch.ops._c10d_functional
GROUP = "0"


class Tracer:
    def __init__(self, rank: int, world_size: int) -> None:
        self.rank, self.world_size = rank, world_size
        self.graph, self._mode = fx.Graph(), FakeTensorMode()
        #: Starts the names of new nodes, so that a step's nodes are named alike in both graphs.
        self.prefix = ""
        side = 2 * world_size
        #: The matrices that later steps may use. The graph returns all but its inputs.
        self.tensors = [self._input(f"x{index}", side) for index in range(3)]

    def _input(self, name: str, side: int) -> fx.Node:
        node = self.graph.placeholder(name)
        with self._mode:
            node.meta["val"] = torch.empty(side, side)
        node.meta["tensor_meta"] = _extract_tensor_metadata(node.meta["val"])
        return node

    def __call__(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        given, named = fx.map_arg((args, kwargs), lambda node: node.meta["val"])
        with self._mode:
            value = target(*given, **named)
        name = f"{self.prefix}_{target.__name__.partition('.')[0]}"
        node = self.graph.create_node("call_function", target, args, kwargs, name)
        node.meta["val"] = value
        return node

    def items(self, node: fx.Node) -> list[fx.Node]:
        return [self(operator.getitem, node, index) for index in range(len(node.meta["val"]))]

    def reshape(self, node: fx.Node, *sizes: int) -> fx.Node:
        return self(aten.reshape.default, node, list(sizes))

    def dense(self, node: fx.Node) -> fx.Node:
        """Back ends send only contiguous tensors."""
        if node.meta["val"].is_contiguous():
            return node
        return self(aten.clone.default, node, memory_format=torch.contiguous_format)

    def cast(self, node: fx.Node, dtype: torch.dtype) -> fx.Node:
        return self(torch.ops.prims.convert_element_type.default, node, dtype)

    def wait(self, node: fx.Node) -> fx.Node:
        return self(c10d.wait_tensor.default, node)

    def collective(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        return self.wait(self(target, *args, GROUP, **kwargs))

    def module(self) -> fx.GraphModule:
        self.graph.output(tuple(node for node in self.tensors if node.op != "placeholder"))
        module = fx.GraphModule({}, self.graph)
        record_groups(module, self.rank, self.world_size, {GROUP: range(self.world_size)})
        return module


def shape(node: fx.Node) -> Sequence[int]:
    sizes: Sequence[int] = node.meta["val"].shape
    return sizes


def numel(node: fx.Node) -> int:
    return int(node.meta["val"].numel())
