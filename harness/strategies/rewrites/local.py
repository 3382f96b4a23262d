"""Computation on one rank, as it is written before a pass and after it.

A sound form leaves its results sharing memory with earlier tensors exactly as the original does,
and with the same strides, so that it stays sound whatever later steps write or draw.
"""

import torch
from torch.fx import Node

from schedproof.strategies.rewrites.tracer import GROUP, Tracer, aten, c10d, numel, shape


def matmul(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    if form == "layout":
        return [g(aten.mm.default, a, g.reshape(a, *shape(a)[::-1]))]
    left = g(aten.t.default, g(aten.t.default, a)) if form == "transposed-twice" else a
    return [g(aten.mm.default, left, g(aten.t.default, a))]


def transpose(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    if form == "layout":
        return [g.reshape(a, *shape(a)[::-1])]
    return [g(aten.permute.default, a, [1, 0]) if form == "permuted" else g(aten.t.default, a)]


def half_of_the_rows(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    rows = (shape(a)[0] + 1) // 2
    if form == "split":
        return g.items(g(aten.split.Tensor, a, rows))[:1]
    start = shape(a)[0] - rows if form == "offset" else 0
    return [g(aten.slice.Tensor, a, 0, start, start + rows)]


def write(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    """To the first column, which is no run of adjacent elements."""
    column = g(aten.select.int, a, 1, -1 if form == "offset" else 0)
    if form == "functional":
        g(aten.copy_.default, column, g(aten.mul.Tensor, column, 3.0))
    elif form != "lost-write":
        g(aten.mul_.Tensor, column, 3.0)
    return []


def write_to_a_copy(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    a = g.dense(a)
    if form == "functional":
        return [g(aten.add.Tensor, a, 1.0)]
    return [g(aten.add_.Tensor, a if form == "lost-copy" else g(aten.clone.default, a), 1.0)]


def scatter(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    a = g(aten.neg.default, g.dense(a))
    row = g(aten.sin.default, g(aten.slice.Tensor, a, 0, 0, 1))
    if form == "original":
        return [g(aten.slice_scatter.default, a, row, 0, 0, 1)]
    start = shape(a)[0] - 1 if form == "offset" else 0
    if form != "lost-copy":
        g(aten.copy_.default, g(aten.slice.Tensor, a, 0, start, start + 1), row)
    return [a]


def padding(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    flat = g.reshape(a, -1)
    if form == "original":
        return [g.reshape(g(aten.clone.default, g.dense(flat)), *shape(a))]
    start = 1 if form == "offset" else 2
    padded = g(aten.constant_pad_nd.default, flat, [2, 1])
    return [g.reshape(g(aten.slice.Tensor, padded, 0, start, start + numel(a)), *shape(a))]


def repeated_call(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    first = g(aten.sin.default, a)
    if form == "merged":
        return [g(aten.add.Tensor, first, first)]
    source = g.cast(g.cast(a, torch.float16), torch.float32) if form == "dtype" else a
    return [g(aten.add.Tensor, first, g(aten.sin.default, source))]


def reads_around_a_write(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    first = g(aten.sin.default, a)
    g(aten.add_.Tensor, a, 1.0)
    return [g(aten.sub.Tensor, first, first if form == "stale-read" else g(aten.sin.default, a))]


def draws(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    early = g(aten.neg.default, a) if form == "moved" else None
    first = g(aten.rand.default, list(shape(a)))
    second = first if form == "merged-draws" else g(aten.rand.default, list(shape(a)))
    if form == "order":
        first, second = second, first
    return [g(aten.addcmul.default, first, second, early or g(aten.neg.default, a))]


def dead_code(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    """An unused draw still moves the generator."""
    if form == "original":
        g(aten.cos.default, b)
    if form != "lost-draw":
        g(aten.rand_like.default, a)
    return []


def exchange(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    a, size = g.dense(a), g.world_size
    if form == "flat":
        source, splits = g.reshape(a, -1), [numel(a) // size] * size
    else:
        source, splits = a, [shape(a)[0] // size] * size
    if form == "lost-collective":
        return [g(aten.clone.default, a)]
    launch = g(c10d.all_to_all_single.default, source, splits, splits, GROUP)
    return [g.reshape(g.wait(launch), *shape(a))]


def broadcast(g: Tracer, a: Node, b: Node, form: str) -> list[Node]:
    a = g.dense(a)
    if form == "in-place":
        return [g.collective(c10d.broadcast_.default, g(aten.clone.default, a), 0)]
    return [g.collective(c10d.broadcast.default, a, g.world_size - 1 if form == "root" else 0)]
