"""A swizzle reorders a tile's points, and the kernel is still right and proved."""

import pytest
import torch

from schedproof import verify
from schedproof.core.fusion import FusionDefinition, FusionError, MemoryType, ParallelType
from schedproof.core.fusion.spans import Base, Swizzled
from schedproof.specs.fusion.expr import const


def tiled_transpose(width=4):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        y = fd.ops.permute(x, [1, 0])
        fd.add_output(y)
    tile = x.cache_after()
    tile.set_memory_type(MemoryType.shared)
    y.split(1, width).split(0, width).reorder({2: 1})
    fd.sched.transform_like(y)
    return fd, tile, y


def swizzled_tile():
    fd, tile, y = tiled_transpose()
    tile.swizzle(2, 3)
    tile.set_allocation_domain(tile.get_loop_domain(), new_contiguity=True)
    for each in (tile, y):
        each.axis(0).parallelize(ParallelType.grid_x)
        each.axis(1).parallelize(ParallelType.grid_y)
        each.axis(3).parallelize(ParallelType.block_x)
    return fd


def test_the_arithmetic_is_xor():
    span = Swizzled(Base(0, const(8)), Base(1, const(8)), const(8))
    found = [span.xor(const(a), const(b)).value for a in range(8) for b in range(8)]
    assert found == [a ^ b for a in range(8) for b in range(8)]


def test_a_swizzled_shared_tile_is_right_and_proved():
    fd, data = swizzled_tile(), torch.randn(7, 9)
    assert "% 2 * 2" in fd.fusion.print_kernel()
    assert torch.equal(fd.manual_execute([data])[0], data.T)
    assert verify(fd).verdict == "proved"


def test_a_swizzle_that_is_no_permutation_is_refuted(monkeypatch):
    monkeypatch.setattr(Swizzled, "xor", lambda self, a, b: (a + b * 2) % 4)
    assert verify(swizzled_tile()).verdict == "refuted"


def test_a_swizzle_is_propagated_copied_and_inlined():
    fd, tile, y = tiled_transpose(2)
    y.swizzle(2, 3).merge(2, 3)
    fd.sched.transform_like(y)
    y.cache_before()
    fd.sched.inline_most()
    assert tile.compute_at == 3
    data = torch.randn(5, 3)
    assert torch.equal(fd.manual_execute([data])[0], data.T)


def test_a_swizzle_does_not_spread_to_a_tensor_that_broadcasts_one_of_its_axes():
    with FusionDefinition() as fd:
        y = fd.ops.add(fd.define_tensor([4, 4]), fd.ops.neg(fd.define_tensor([4])))
        fd.add_output(y)
        fd.sched.transform_like(y.swizzle(0, 1))
        fd.sched.inline_most()
    a, b = torch.randn(4, 4), torch.randn(4)
    assert torch.equal(fd.manual_execute([a, b])[0], a - b)


@pytest.mark.parametrize(
    ("width", "axes", "cause"),
    [(3, (2, 3), "power of two"), (4, (0, 3), "one extent"), (4, (2, 2), "two iteration axes")],
)
def test_axes_that_xor_would_not_permute_are_refused(width, axes, cause):
    _, tile, _ = tiled_transpose(width)
    before = tile.get_loop_domain()
    with pytest.raises(FusionError, match=cause):
        tile.swizzle(*axes)
    assert tile.loop == before


def test_an_axis_can_be_swizzled_that_only_a_launch_check_makes_constant():
    fd = FusionDefinition()
    square = fd.ops.reshape(fd.define_tensor([-1]), [4, -1])
    fd.add_output(y := fd.ops.sub(fd.define_tensor([4, 4]), square))
    y.swizzle(0, 1)
    a, b = torch.arange(16.0), torch.randn(4, 4)
    fd.manual_validate([a, b], [b - a.reshape(4, 4)])
    assert verify(fd).verdict == "proved"
