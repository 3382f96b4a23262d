"""How long a node takes, in microseconds, from its FLOPs and bytes. It needs no GPU.

The rates are round figures for a data-centre GPU, and are not measured. Only their ratios matter.
"""

import math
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
    effects = footprint.effects
    if effects.launch is None and not (effects.reads or effects.writes or not node.args):
        return 0.0
    results = tensors_in(sizes.values[node])
    inputs = tensors_in([sizes.values[source] for source in node.all_input_nodes])
    read, written = (sum(map(sizes.element_bytes, tensors)) for tensors in (inputs, results))
    if effects.launch is not None:
        # A ring all-reduce is a reduce-scatter and an all-gather.
        trips = 2 if "all_reduce" in footprint.node.target else 1
        return LATENCY + trips * max(read, written) / NETWORK_BYTES
    if not results and sizes.values[node] is not UNKNOWN:
        return 0.0
    flops = _flops(node, results, sizes) if results and inputs else 0
    return KERNEL + max(flops / FLOPS, (read + written) / MEMORY_BYTES)


def _flops(node: fx.Node, results: list[torch.Tensor], sizes: Sizes) -> float:
    target, given, named = call_of(node)
    packet = getattr(target, "overloadpacket", target)
    name = getattr(packet, "__name__", "")
    if not (name in _PRODUCTS or "scaled_dot_product" in name or packet in flop_registry):
        return 0

    def shape(source: fx.Node) -> Any:
        value = sizes.values[source]
        return sizes.shape(value) if isinstance(value, torch.Tensor) else sizes.number(value)

    args: Any = fx.map_arg(given, shape)
    try:
        if name in _PRODUCTS:
            return float(2 * math.prod(sizes.shape(results[0])) * args[_PRODUCTS[name]][-1])
        if "scaled_dot_product" in name:
            backward = "backward" in name
            query, key = args[backward], args[backward + 1]
            return float((10 if backward else 4) * math.prod(query) * key[-2])
        values: Any = fx.map_arg((given, named), sizes.values.__getitem__)
        count = flop_registry[packet](*values[0], **values[1], out_val=sizes.values[node])
        return float(sizes.number(count))
    except (TypeError, IndexError, AssertionError):  # An operand has no known shape.
        return 0
