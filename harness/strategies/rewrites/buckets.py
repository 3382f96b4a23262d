"""Two collectives, written apart or as one bucket, and the mistakes of a pass that buckets."""

import torch
from torch.fx import Node

from schedproof.strategies.rewrites.tracer import GROUP, Tracer, aten, c10d, numel, shape


def all_gathers(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    size, parts = g.world_size, [g.dense(a), g.dense(b)]
    if form == "original":
        return [g.collective(c10d.all_gather_into_tensor.default, part, size) for part in parts]
    if form == "coalesced":
        launch = g(c10d.all_gather_into_tensor_coalesced.default, parts, size, GROUP)
        return list(map(g.wait, g.items(launch)))
    flat = _packed(g, [g.reshape(part, -1) for part in parts], form)
    if form in ("in-place", "lost-copy"):
        whole = g(aten.empty.memory_format, [size * numel(flat)])
        mine = g(aten.slice.Tensor, whole, 0, g.rank * numel(flat), (g.rank + 1) * numel(flat))
        if form == "in-place":
            g(aten.copy_.default, mine, flat)
        else:
            g(aten.copy_.default, g(aten.slice.Tensor, mine, 0, 0, numel(a)), g.reshape(a, -1))
        whole = g.collective(c10d.all_gather_into_tensor_out.default, mine, size, out=whole)
    else:
        whole = g.collective(c10d.all_gather_into_tensor.default, flat, size)
    counts = [numel(part) for part in parts]
    if form == "layout":  # as if each tensor's shards lay together
        pieces = _unpacked(g, whole, [size * count for count in counts], form)
    else:
        pieces = _unpacked(g, g.reshape(whole, size, -1), counts, form)
    return [g.reshape(p, -1, shape(part)[1]) for p, part in zip(pieces, parts, strict=True)]


def mixed_all_gathers(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    """Tensors of two types share a bucket as bytes."""
    size, parts = g.world_size, [g.cast(g.dense(a), torch.bfloat16), g.dense(b)]
    if form == "original":
        results = [g.collective(c10d.all_gather_into_tensor.default, p, size) for p in parts]
    else:
        raw = [g(aten.view.dtype, g.reshape(part, -1), torch.uint8) for part in parts]
        whole = g.collective(c10d.all_gather_into_tensor.default, _packed(g, raw, form), size)
        pieces = _unpacked(g, g.reshape(whole, size, -1), list(map(numel, raw)), form)
        types = [torch.float16 if form == "misread" else torch.bfloat16, torch.float32]
        results = [
            g.reshape(g(aten.view.dtype, g.dense(piece), dtype), -1, shape(part)[1])
            for piece, dtype, part in zip(pieces, types, parts, strict=True)
        ]
    return [g.cast(results[0], torch.float32), results[1]]


def reduce_scatters(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    size, parts = g.world_size, [g.dense(a), g.dense(b)]
    scatter = c10d.reduce_scatter_tensor.default
    if form == "original":
        return [g.collective(scatter, part, "sum", size) for part in parts]
    if form == "coalesced":
        launch = g(c10d.reduce_scatter_tensor_coalesced.default, parts, "sum", size, GROUP)
        return list(map(g.wait, g.items(launch)))
    rows = 1 if form == "layout" else size
    flat = g.reshape(_packed(g, [g.reshape(part, rows, -1) for part in parts], form), -1)
    mine = g.collective(scatter, flat, "max" if form == "reduction" else "sum", size)
    pieces = _unpacked(g, mine, [numel(part) // size for part in parts], form)
    return [g.reshape(p, -1, shape(part)[1]) for p, part in zip(pieces, parts, strict=True)]


def all_reduces(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    parts = [g.dense(a), g.dense(b)]
    if form == "original":
        return [g.collective(c10d.all_reduce.default, part, "sum") for part in parts]
    if form == "coalesced":
        launch = g(c10d.all_reduce_coalesced.default, parts, "sum", GROUP)
        return list(map(g.wait, g.items(launch)))
    if form == "lost-copy":
        return [g.collective(c10d.all_reduce_.default, part, "sum") for part in parts]
    whole = _packed(g, [g.reshape(part, -1) for part in parts], form)
    if form != "lost-collective":
        target = c10d.all_reduce_.default if form == "in-place" else c10d.all_reduce.default
        whole = g.collective(target, whole, "max" if form == "reduction" else "sum")
    pieces = _unpacked(g, whole, list(map(numel, parts)), form)
    return [g.reshape(p, *shape(part)) for p, part in zip(pieces, parts, strict=True)]


def _packed(g: Tracer, parts: list[Node], form: str) -> Node:
    bucket = g(aten.cat.default, parts[::-1] if form == "order" else parts, -1)
    return g.cast(g.cast(bucket, torch.bfloat16), torch.float32) if form == "dtype" else bucket


def _unpacked(g: Tracer, bucket: Node, counts: list[int], form: str) -> list[Node]:
    if form != "offset":
        return g.items(g(aten.split_with_sizes.default, bucket, counts, -1))
    starts = (0, counts[0] - min(4, counts[0]))
    return [g(aten.slice.Tensor, bucket, -1, s, s + n) for s, n in zip(starts, counts, strict=True)]
