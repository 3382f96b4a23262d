"""How long a node takes, in microseconds, from its FLOPs and bytes. It needs no GPU.

The rates are round figures for a data-centre GPU, and are not measured. Only their ratios matter.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.utils.flop_counter import flop_registry

from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.sizes import UNKNOWN, Sizes, call_of
from schedproof.specs.fx.sources import tensors_in

#: Per microsecond.
FLOPS, MEMORY_BYTES, NETWORK_BYTES = 400e6, 2e6, 100e3
#: The least that a kernel and a transfer take.
KERNEL, LATENCY = 2.0, 20.0

#: The position of the left factor.
_PRODUCTS = {"mm": 0, "bmm": 0, "matmul": 0, "linear": 0, "addmm": 1, "baddbmm": 1}


def estimate(node: fx.Node, footprint: Footprint, sizes: Sizes) -> float:
    """For a launch, the time of its transfer."""
    if is_free(footprint):
        return 0.0
    results = tensors_in(sizes.values[node])
    inputs = tensors_in([sizes.values[source] for source in node.all_input_nodes])
    read, written = (sum(map(sizes.element_bytes, tensors)) for tensors in (inputs, results))
    if footprint.effects.launch is not None:
        return transfer_time(footprint, max(read, written))
    if not results and sizes.values[node] is not UNKNOWN:
        return 0.0
    target, given, named = call_of(node)
    flops = 0.0
    if results and inputs and has_flops(target):
        args, kwargs = fx.map_arg((given, named), sizes.values.__getitem__)
        flops = count_flops(target, args, kwargs, sizes.values[node], sizes.number)
    return kernel_time(flops, read + written)


def is_free(footprint: Footprint) -> bool:
    """It touches no data, as a view does."""
    effects = footprint.effects
    return effects.launch is None and not (
        effects.reads or effects.writes or not footprint.node.args
    )


def transfer_time(launch: Footprint, size: int) -> float:
    # A ring all-reduce is a reduce-scatter and an all-gather.
    trips = 2 if "all_reduce" in launch.node.target else 1
    return LATENCY + trips * size / NETWORK_BYTES


def kernel_time(flops: float, touched: int) -> float:
    return KERNEL + max(flops / FLOPS, touched / MEMORY_BYTES)


def has_flops(target: Any) -> bool:
    packet = getattr(target, "overloadpacket", target)
    name = getattr(packet, "__name__", "")
    return name in _PRODUCTS or "scaled_dot_product" in name or packet in flop_registry


def count_flops(
    target: Any, args: Any, kwargs: Any, result: Any, number: Callable[[Any], Any] = int
) -> float:
    """Of a call on hollow tensors. `number` says what a symbolic size is taken to be."""
    packet = getattr(target, "overloadpacket", target)
    name = packet.__name__

    def elements(tensor: torch.Tensor) -> int:
        return math.prod(map(number, tensor.shape))

    try:
        if name in _PRODUCTS:
            depth = number(args[_PRODUCTS[name]].shape[-1])
            return float(2 * elements(tensors_in(result)[0]) * depth)
        if "scaled_dot_product" in name:
            backward = "backward" in name
            query, key = args[backward], args[backward + 1]
            return float((10 if backward else 4) * elements(query) * number(key.shape[-2]))
        return float(number(flop_registry[packet](*args, **kwargs, out_val=result)))
    except (TypeError, IndexError, AssertionError, AttributeError):  # A shape is not known.
        return 0
