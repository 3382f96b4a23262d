"""The costs of an archive's nodes, by the model that `costs.py` applies to a live graph."""

import math
from typing import Any

import torch

from schedproof.specs.fx.costs import count_flops, has_flops, is_free, kernel_time, transfer_time
from schedproof.specs.fx.exported_sizes import ExportedSizes
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.records import Ref, TensorMeta
from schedproof.specs.fx.schemas import overloads_of
from schedproof.specs.fx.sizes import DEFAULT_SIZE


def estimate_saved(footprint: Footprint, sizes: ExportedSizes) -> float:
    """For a launch, the time of its transfer."""
    record = footprint.node
    if is_free(footprint):
        return 0.0
    results = sizes.tensors(record.name)
    inputs = [tensor for name in record.inputs for tensor in sizes.tensors(name)]
    read, written = (sum(map(_element_bytes, tensors)) for tensors in (inputs, results))
    if footprint.effects.launch is not None:
        return transfer_time(footprint, max(read, written))
    if not results:
        return 0.0
    flops = 0.0
    for target in filter(has_flops, overloads_of(record.target, tuple(record.kwargs))[:1]):
        args = _hollow(record.args, sizes)
        kwargs = {name: _hollow(value, sizes) for name, value in record.kwargs.items()}
        flops = count_flops(target, args, kwargs, _hollow(Ref(record.name), sizes))
    return kernel_time(flops, read + written)


def _shape(tensor: TensorMeta) -> list[int]:
    return [DEFAULT_SIZE if size is None else size for size in tensor.shape]


def _element_bytes(tensor: TensorMeta) -> int:
    """No real tensor is larger, and a file's numbers must not overflow a float."""
    return min(math.prod(_shape(tensor)) * tensor.itemsize, 2**62)


def _hollow(argument: Any, sizes: ExportedSizes) -> Any:
    if isinstance(argument, list | tuple):
        return [_hollow(item, sizes) for item in argument]
    if not isinstance(argument, Ref):
        return argument
    tensors = [
        torch.empty(_shape(tensor), dtype=torch.uint8, device="meta")
        for tensor in sizes.tensors(argument.name)
        if 0 < _element_bytes(tensor) < 2**62
    ]
    return tensors[0] if len(tensors) == 1 else tensors
