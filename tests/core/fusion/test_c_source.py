"""Threads that a guard keeps out of a whole loop do not walk through it."""

import torch

from schedproof.core.fusion import FusionDefinition, LoadStoreOpType, MemoryType, ParallelType
from schedproof.core.fusion.c_source import _needed
from schedproof.core.fusion.launch import execute
from schedproof.core.fusion.lowering import lower
from schedproof.specs.fusion.loops import For, walk


def test_only_the_thread_that_makes_a_bulk_copy_enters_its_loop():
    with FusionDefinition() as fd:
        fd.add_output(y := fd.ops.neg(x := fd.define_tensor([-1])))
    tile = x.cache_after(LoadStoreOpType.tma)
    tile.set_memory_type(MemoryType.shared)
    for each, inner in ((tile, ParallelType.tma), (y, ParallelType.block_x)):
        each.split(0, 4).axis(1).parallelize(inner)
    fd.sched.inline_at(y, 1)
    loops = [each for each, _ in walk(lower(fd.fusion).body) if isinstance(each, For)]
    assert [list(map(str, _needed(loop))) for loop in loops] == [[], ["block_x == 0"]]
    data = torch.randn(10)
    assert torch.equal(execute(fd.fusion, [data], backend="c")[0], -data)
