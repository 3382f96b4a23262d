from dataclasses import replace

import numpy as np
import pytest

from schedproof.core.fusion import FusionError, MemoryType, ParallelType
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ring import with_rings
from schedproof.core.fusion.ring_options import request_ring
from schedproof.specs.fusion.expr import ZERO, const, evaluate, var
from schedproof.specs.fusion.interpreter import run, seeded_inputs
from schedproof.specs.fusion.loops import Alloc, AllReduce, ElementAt, LoopBuffer, walk
from tests.support.ring_kernels import pipelined, scheduled, sizes, specialized, two_levels

X, Y, Z = ParallelType.block_x, ParallelType.block_y, ParallelType.block_z


def assert_multiplies(kernel, *shape):
    launch = sizes(kernel, *shape)
    assert all(evaluate(check.condition, launch) for check in kernel.checks)
    a, b = seeded_inputs(kernel, launch)
    for seed in range(2):
        np.testing.assert_allclose(run(kernel, launch, seed=seed)[0], a * b, rtol=1e-6)


def test_a_kernel_without_rings_is_returned_as_it_is():
    kernel = lower(scheduled()[0].fusion)
    assert with_rings(kernel) is kernel


@pytest.mark.parametrize(("stages", "prefetch"), [(2, 0), (2, 1), (5, 2), (5, 4)])
@pytest.mark.parametrize(
    "options", [{}, {"memory": MemoryType.local}, {"tma": True, "cached": 2}, {"unroll": 2}]
)
def test_a_pipelined_ring_computes_the_product(stages, prefetch, options):
    assert_multiplies(with_rings(pipelined(stages, prefetch, **options)), 53)
    assert_multiplies(with_rings(pipelined(stages, prefetch, shape=(-1, -1), **options)), 3, 41)


def test_a_ring_may_feed_another():
    kernel = with_rings(two_levels())
    (data,) = seeded_inputs(kernel, launch := sizes(kernel, 7))
    np.testing.assert_array_equal(run(kernel, launch)[0], -data)


def test_a_pipelined_loop_must_be_as_long_as_its_stages():
    kernel = with_rings(pipelined(9, 8))
    failed = [c.sentence for c in kernel.checks if not evaluate(c.condition, sizes(kernel, 32))]
    assert failed == ["the ring loop of T3 has at least as many iterations as its 9 stages"]
    assert_multiplies(kernel, 33)
    with pytest.raises(FusionError, match="is 8 long, less than its 9 stages"):
        with_rings(pipelined(9, 8, shape=(32,)))


@pytest.mark.parametrize(("stages", "prefetch"), [(2, 0), (2, 1), (4, 1), (4, 3)])
@pytest.mark.parametrize("shape", [(1, 1), (5, 300)])
def test_a_specialised_ring_counts_on_across_nested_loops(stages, prefetch, shape):
    assert_multiplies(with_rings(specialized(stages, prefetch, shape=(-1, -1), cached=2)), *shape)


@pytest.mark.parametrize(
    ("on", "tile", "block"), [(Y, 128, [128, 2, 1]), (X, 256, [384, 1, 1]), (Z, 128, [128, 1, 2])]
)
def test_the_block_gains_128_loaders(on, tile, block):
    kernel = with_rings(specialized(on=on, tile=tile))
    assert [kernel.dimensions.get(each, const(1)).value for each in (X, Y, Z)] == block
    assert [s.buffer.size.value for s, _ in walk(kernel.body) if isinstance(s, Alloc)] == [4 * tile]
    assert_multiplies(kernel, 1500)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"tma": False}, "TMA must load it"),
        ({"tile": 48}, "48, which does not divide 128"),
        ({"tile": 32}, "160 threads, and needs a multiple of 128"),
        ({"tile": 1024, "on": X}, "at most 1024 threads"),
        ({"tile": 256, "on": X, "registers": (64, 160)}, "starts with 168 registers"),
        ({"tile": 256, "on": X, "registers": (64, 224)}, "65536 registers of the block's 64512"),
    ],
)
def test_a_block_that_cannot_be_specialised_is_refused(options, reason):
    with pytest.raises(FusionError, match=reason):
        with_rings(specialized(**options))


def test_the_other_block_dimensions_must_be_constants():
    plain = specialized(on=X)
    with pytest.raises(FusionError, match="block_z has a symbolic extent"):
        with_rings(replace(plain, dimensions={**plain.dimensions, Z: var("T0_size0")}))


def test_rings_on_one_loop_must_agree():
    fd, (a, b), _ = scheduled(cached=2)
    a.circular_buffer(2)
    b.circular_buffer(3)
    with pytest.raises(FusionError, match="one loop, with different options"):
        with_rings(lower(fd.fusion))


def test_a_block_barrier_inside_one_role_is_refused():
    fd, (a, _), _ = scheduled(tile=128, tma=True, cached=2)
    request_ring(a, 2, 1, Y)
    with pytest.raises(FusionError, match="T4 may need a block barrier"):
        with_rings(lower(fd.fusion))


def test_a_reduction_over_the_specialised_dimension_is_refused():
    plain, total = specialized(on=X), LoopBuffer("total", "float32", MemoryType.local, const(1))
    body = (*plain.body, Alloc(total), AllReduce(ElementAt(total, ZERO, ()), "sum", (X,)))
    with pytest.raises(FusionError, match="total is reduced over block_x"):
        with_rings(replace(plain, body=body))
