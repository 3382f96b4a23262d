"""The real layout of an input that HyperParallel's FSDP pass has sharded.

That pass leaves the whole parameter in `meta["val"]`, and marks the input with other keys. It pads
the first axis to a multiple of the degree.
"""

import math

import torch
from torch import fx

ASSUMPTION = "an input that is marked fsdp_sharded has 1/fsdp_degree of its parameter's rows"


def shard_shape(node: fx.Node, shape: list[int], dtype: torch.dtype) -> list[int] | None:
    """None unless `shape`, as traced, is that of the whole parameter."""
    degree = node.meta.get("fsdp_degree")
    if not (node.meta.get("fsdp_sharded") and type(degree) is int and degree > 1 and shape):
        return None
    shard = [-(-shape[0] // degree), *shape[1:]]
    whole = node.meta.get("fsdp_unsharded_nbytes")
    if type(whole) is int and degree * math.prod(shard) * dtype.itemsize < whole:
        return None  # It has been refreshed, and is the shard's already.
    return None if shard == shape else shard
