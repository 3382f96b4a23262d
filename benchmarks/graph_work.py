"""Work on large graphs, for a child process under either version. Each prints CPU seconds."""

import gc
import json
import time

import torch
import torch.distributed._functional_collectives
from torch import fx

from benchmarks.ranges import in_queues
from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.groups import record_groups

aten, c10d = torch.ops.aten, torch.ops._c10d_functional
_WIDTH = 64


class _Builder:
    """Gives each node the meta that a trace would, far sooner than tracing."""

    def __init__(self):
        self.graph = fx.Graph()

    def input(self, name, *shape):
        node = self.graph.placeholder(name)
        node.meta["val"] = torch.empty(shape, device="meta")
        return node

    def call(self, target, *args, like=None):
        node = self.graph.call_function(target, args)
        values = fx.map_arg(args, lambda source: source.meta["val"])
        node.meta["val"] = like.meta["val"] if like else target(*values)
        return node

    def all_reduce_(self, tensor):
        launch = self.call(c10d.all_reduce_.default, tensor, "sum", "0", like=tensor)
        return self.call(c10d.wait_tensor.default, launch, like=tensor)

    def module(self, result):
        self.graph.output(result)
        return fx.GraphModule({}, self.graph)


def kv_cache(steps):
    """Step i reduces a token, writes it to slot i of each head, and reads slots 0 to i."""
    b = _Builder()
    cache, token = b.input("cache", 4, steps, _WIDTH), b.input("token", 4, _WIDTH)
    for step in range(steps):
        slot = b.call(aten.select.int, cache, 1, step)
        b.call(aten.copy_.default, slot, b.all_reduce_(token), like=slot)
        prefix = b.call(aten.slice.Tensor, cache, 1, 0, step + 1)
        token = b.call(aten.sum.dim_IntList, prefix, [1])
    return b.module(token)


def buckets(steps):
    """Each bucket of one flat buffer is filled, reduced in place and scaled."""
    b = _Builder()
    flat, gradient = b.input("flat", steps * _WIDTH), b.input("gradient", _WIDTH)
    for step in range(steps):
        bucket = b.call(aten.slice.Tensor, flat, 0, step * _WIDTH, (step + 1) * _WIDTH)
        gradient = b.call(aten.clone.default, gradient)
        b.call(aten.copy_.default, bucket, gradient, like=bucket)
        b.call(aten.div_.Scalar, b.all_reduce_(bucket), 2, like=bucket)
    return b.module(b.call(aten.sum.default, flat))


def overlap(shape, steps):
    before = {"kv_cache": kv_cache, "buckets": buckets}[shape](int(steps))
    verify(in_queues(100_000, "buckets"))  # loads the compiled kernels
    verify(buckets(2))  # pays for the imports
    passed, proved = [], []
    while len(passed) < 5 and sum(proved) < 5:
        after = snapshot(before)
        passed.append(_timed(AutoOverlapPass().reorder, after, PassConfig())[0])
        seconds, report = _timed(verify, after, before, "graph")
        proved.append(seconds)
    print(json.dumps([len(after.graph.nodes), min(passed), min(proved), report.verdict]))


def all_ranks(world_size):
    """Each rank has a graph of its own, with a record of its group, as from `trace_ranks`."""
    from examples import models

    world_size = models.VOCABULARY = int(world_size)  # so that every rank has a row of each weight
    traced = models.fsdp_graph("llama", layers=1, world_size=world_size, hidden=world_size).gm
    sides = []
    for module in (AutoOverlapPass().run(snapshot(traced), PassConfig()), traced):
        sides.append([snapshot(module) for _ in range(world_size)])
        for rank, graph in enumerate(sides[-1]):
            record_groups(graph, rank, world_size, {"0": range(world_size)})
    verify(in_queues(100_000, "buckets"))  # loads the compiled kernels
    verify(traced)  # pays for the imports
    alone, first = _timed(verify, sides[0])
    against, second = _timed(verify, *sides)
    assert first and second
    print(json.dumps([len(traced.graph.nodes), alone, against]))


def _timed(action, *args):
    # Otherwise full collections of the graphs themselves land on one size by chance.
    gc.freeze()
    start = time.process_time()
    result = action(*args)
    return time.process_time() - start, result
