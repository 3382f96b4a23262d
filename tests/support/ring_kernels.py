"""Small plain kernels with rings: T2 = T0 * T1, over rows cut into tiles."""

from schedproof.core.fusion import FusionDefinition, LoadStoreOpType, MemoryType, ParallelType
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ring_options import request_ring


def scheduled(*, tile=4, tma=False, memory=MemoryType.shared, shape=(-1,), cached=1, unroll=0):
    """The definition, its caches and its output. Each thread has one element of a tile."""
    with FusionDefinition() as fd:
        inputs = [fd.define_tensor(list(shape), [True] * len(shape)) for _ in range(2)]
        output = fd.ops.mul(*inputs)
        fd.add_output(output)
    op_type = LoadStoreOpType.tma if tma else LoadStoreOpType.set
    caches = [each.cache_after(op_type) for each in inputs[:cached]]
    for each in (*caches, output):
        each.split(-1, tile)
        if unroll:
            each.split(-2, unroll)
            each.axis(-2).parallelize(ParallelType.unroll)
        bulk = tma and each is not output
        each.axis(-1).parallelize(ParallelType.tma if bulk else ParallelType.block_x)
    for cache in caches:
        cache.set_memory_type(memory)
        cache.compute_at = len(cache.loop) - 1
    return fd, caches, output


def pipelined(stages=4, prefetch=1, **options):
    fd, caches, _ = scheduled(**options)
    for cache in caches:
        cache.circular_buffer(stages, prefetch)
    return lower(fd.fusion)


def specialized(stages=4, prefetch=1, on=ParallelType.block_y, registers=None, **options):
    fd, caches, _ = scheduled(**{"tile": 128, "tma": True, **options})
    for cache in caches:
        request_ring(cache, stages, prefetch, on, registers)
    return lower(fd.fusion)


def two_levels():
    """A shared ring over the rows feeds a local ring over each row's tiles."""
    with FusionDefinition() as fd:
        row = fd.ops.set(fd.define_tensor([-1, 16], [True, True]))
        element = fd.ops.set(row)
        fd.add_output(output := fd.ops.neg(element))
    row.set_memory_type(MemoryType.shared)
    row.split(1, 4, inner_split=False).axis(1).parallelize(ParallelType.block_x)
    for each in (element, output):
        each.split(1, 4).axis(2).parallelize(ParallelType.block_x)
    row.compute_at, element.compute_at = 1, 2
    row.circular_buffer(3, 2)
    element.circular_buffer(2, 1)
    return lower(fd.fusion)


def sizes(kernel, *shape):
    values = {f"{each.buffer.name}_offset": 0 for each in kernel.inputs}
    for each in kernel.inputs:
        values |= {f"{each.buffer.name}_size{axis}": size for axis, size in enumerate(shape)}
    return values
