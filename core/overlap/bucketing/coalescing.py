"""Replaces adjacent launches with one of PyTorch's coalesced collectives.

These take a list of tensors and return a list. So nothing is packed or unpacked, each result keeps
its layout and a storage of its own, and the graph does not come to depend on the rank.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from schedproof.core.overlap.bucketing.collectives import ALL_REDUCE, arguments, operator_of
from schedproof.core.overlap.step import Step
from schedproof.specs.ranks.transports import GLOO

aten, c10d = torch.ops.aten, torch.ops._c10d_functional
#: Where tracers keep a node's value.
_VALUES = ("val", "example_value")
#: What in a node's `meta` describes its value.
_OF_THE_VALUE = (*_VALUES, "tensor_meta", "eager_input_vals")


def copied_bytes(launch: fx.Node, values: Mapping[fx.Node, Any]) -> int:
    """What `coalesce` allocates for this member, beyond its result."""
    source, result = values[arguments(launch)[0]], values[launch]
    if _is_flattened(launch, values) and not _is_contiguous(source):
        return int(result.numel() * result.element_size())
    return 0


def coalesce(step: Step, members: Sequence[int]) -> None:
    """The members' launches must stand next to each other in the graph, and so must their waits."""
    launches, values = [step.nodes[member] for member in members], step.values
    first, graph = launches[0], launches[0].graph
    with graph.inserting_before(first):
        sources = [_source(launch, values) for launch in launches]
        target = getattr(c10d, f"{operator_of(first)}_coalesced").default
        bucket = _call(first, target, sources, *arguments(first)[1:])
        items = [_call(each, operator.getitem, bucket, at) for at, each in enumerate(launches)]
    for launch, item in zip(launches, items, strict=True):
        if _is_flattened(launch, values):
            _unflatten(launch, item, list(values[launch].shape))
        else:
            _derive(item, launch)
            launch.replace_all_uses_with(item)
        graph.erase_node(launch)
    for key in _VALUES:
        if all(key in item.meta for item in items):
            bucket.meta[key] = [item.meta[key] for item in items]
    _settle(step, members, items)


def _settle(step: Step, members: Sequence[int], items: Sequence[fx.Node]) -> None:
    """On gloo, the first wait on each result of a reduce-scatter writes all the results again.

    Autograd refuses what an earlier wait returned, and a wait by the caller would undo changes.
    Where either can happen, every result gets a wait of its own before any is taken. The members'
    waits then end nothing, so they give way to new nodes: a check takes a node that keeps its name
    for one that must keep its order with the users of the other results.
    """
    effects = [step.footprints[member].effects for member in members]
    waits = [step.wait_of[member] for member in members if member in step.wait_of]
    if not waits or f"{effects[0].collective}_coalesced" not in GLOO.copied_by_waits:
        return
    if len(waits) < len(members) or any(each.differentiable for each in effects):
        first = step.nodes[min(waits)]
        with first.graph.inserting_before(first):
            for item in items:
                _derive(_call(item, c10d.wait_tensor.default, item), item)
        for wait in (step.nodes[index] for index in waits):
            with wait.graph.inserting_before(wait):
                wait.replace_all_uses_with(wait.graph.node_copy(wait))
            wait.graph.erase_node(wait)


def _is_flattened(launch: fx.Node, values: Mapping[fx.Node, Any]) -> bool:
    """Inductor makes a lone all-reduce contiguous, but lays a coalesced one out as it likes.

    Ranks could then add up different elements. A vector has only one layout.
    """
    return operator_of(launch) == ALL_REDUCE and values[launch].dim() > 1


def _is_contiguous(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_contiguous()


def _source(launch: fx.Node, values: Mapping[fx.Node, Any]) -> fx.Node:
    source: fx.Node = arguments(launch)[0]
    if not _is_flattened(launch, values):
        return source
    if copied_bytes(launch, values):
        dense = _call(launch, aten.clone.default, source, memory_format=torch.contiguous_format)
        _derive(dense, source, lambda value: value.clone(memory_format=torch.contiguous_format))
        source = dense
    flat = _call(launch, aten.view.default, source, [-1])
    _derive(flat, source, _flat)
    return flat


def _unflatten(launch: fx.Node, item: fx.Node, shape: list[int]) -> None:
    """The view follows the wait, since Inductor may lose track of a wait on a view."""
    _derive(item, launch, _flat)
    for wait in [user for user in launch.users if "wait_tensor" in str(user.target)]:
        with launch.graph.inserting_after(wait):
            view = _call(wait, aten.view.default, wait, shape)
        _derive(view, wait)
        wait.replace_all_uses_with(view)
        view.update_arg(0, wait)
        wait.replace_input_with(launch, item)
        wait.meta = _origin(wait)
        _derive(wait, view, _flat)
    if launch.users:
        with launch.graph.inserting_before(launch):
            view = _call(launch, aten.view.default, item, shape)
        _derive(view, launch)
        launch.replace_all_uses_with(view)


def _flat(value: torch.Tensor) -> torch.Tensor:
    return value.reshape(-1)


def _call(origin: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    node = origin.graph.call_function(target, args, kwargs)
    node.meta = _origin(origin)
    return node


def _origin(node: fx.Node) -> dict[str, Any]:
    return {key: value for key, value in node.meta.items() if key not in _OF_THE_VALUE}


def _derive(
    node: fx.Node, source: fx.Node, how: Callable[[Any], Any] = lambda value: value
) -> None:
    node.meta.update({key: how(source.meta[key]) for key in _VALUES if key in source.meta})
