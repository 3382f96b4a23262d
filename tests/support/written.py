"""Graphs with just the calls that a function makes, even those that a trace would refuse."""

import warnings
from contextlib import suppress

import torch
from torch import fx
from torch.utils._pytree import tree_map_only

from tests.support.values import judged

_TRACER = fx.proxy.GraphAppendingTracer(fx.Graph())


def call(target, *args, **kwargs):
    """For a callee that would otherwise run at once, such as a factory or a Python function."""
    return _TRACER.create_proxy("call_function", target, args, kwargs)


def numbered(*shape, start=1):
    return torch.arange(start, start + torch.Size(shape).numel()).float().view(shape)


def written(function, *inputs):
    """Inputs default to 4 by 4. A node has a meta if it can be run without other ranks."""
    graph = _TRACER.graph = fx.Graph()
    count = function.__code__.co_argcount
    inputs = inputs or [numbered(4, 4, start=1 + 100 * i) for i in range(count)]
    nodes = [graph.placeholder(f"x{i}") for i in range(len(inputs))]
    graph.output(_TRACER.create_arg(function(*(fx.Proxy(node, _TRACER) for node in nodes))))
    module = fx.GraphModule({}, graph)
    runner = fx.Interpreter(module)
    runner.env = dict(zip(nodes, inputs, strict=True))
    for node in graph.nodes:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            if node.op.startswith("call") and "c10d" not in str(node.target):
                runner.env[node] = runner.run_node(node)
            node.meta["val"] = tree_map_only(torch.Tensor, _as_it_is_now, runner.env[node])
    return module


def _as_it_is_now(tensor):
    return tensor.detach().requires_grad_(tensor.requires_grad)


def rewritten(before, after, *inputs, ranks=1):
    """The report on a pair of functions."""
    return judged(*([written(f, *inputs) for _ in range(ranks)] for f in (after, before)))
