"""Allocation domains: what they lay out, and that a wrong layout is refuted."""

from dataclasses import replace

import pytest
import torch

from schedproof import verify
from schedproof.core.fusion import FusionDefinition, FusionError, MemoryType, ParallelType, storage
from schedproof.core.fusion.launch import execute
from schedproof.core.fusion.lowering import lower
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.settings import Settings
from schedproof.specs.fusion.expr import evaluate
from schedproof.specs.fusion.loops import Store
from tests.support.kernels import edited, statements

DATA = torch.arange(30.0).reshape(5, 6)


def copy():
    fd = FusionDefinition()
    x = fd.define_tensor([-1, -1])
    fd.add_output(out := fd.ops.set(x))
    return fd, x, out


def tiled():
    """A block's tile of 2 by 4 lies in columns, and its loops are merged afterwards."""
    fd, x, out = copy()
    tile = x.cache_after()
    tile.set_memory_type(MemoryType.shared)
    for tv in (tile, out):
        tv.split(1, 4).split(0, 2).reorder({1: 2})
    *blocks, rows, columns = tile.get_loop_domain()
    tile.set_allocation_domain([*blocks, columns, rows], new_contiguity=True)
    for tv in (tile, out):
        tv.merge(2, 3)
        for at, kind in enumerate(("grid_x", "grid_y", "block_x")):
            tv.axis(at).parallelize(ParallelType[kind])
    return fd


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_a_tile_is_laid_out_as_asked_and_holds_one_blocks_share(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fd = tiled()
    target = statements(lower(fd.fusion), Store)[0].target
    assert target.buffer.size.value == 8
    assert [evaluate(target.address, {"block_x": n}) for n in range(8)] == [0, 2, 4, 6, 1, 3, 5, 7]
    assert torch.equal(execute(fd.fusion, [DATA], backend=backend)[0], DATA)
    assert verify(fd).verdict == "proved"


def test_a_tile_that_is_read_in_another_layout_or_is_too_small_is_refuted(monkeypatch):
    fusion = tiled().fusion
    kernel = lower(fusion)
    fusion.made[2].allocation = None
    reader, in_rows = (statements(each, Store)[1] for each in (kernel, lower(fusion)))
    mixed = edited(kernel, reader, replace(reader, sources=in_rows.sources))
    assert check_kernel(mixed, Settings()).claim("reads").verdict == "refuted"
    monkeypatch.setattr(storage, "_allocated", lambda asked, *_: asked[-1:])
    assert verify(tiled()).verdict == "refuted"


@pytest.mark.parametrize("side", [0, 1])
def test_an_argument_has_the_strides_of_its_allocation_domain(side):
    fd, *arguments = copy()
    in_rows = lower(fd.fusion)
    arguments[side].set_allocation_domain(arguments[side].get_logical_domain()[::-1], True)
    arguments[1].cache_before()
    (result,) = fd.manual_execute([DATA if side else DATA.T.contiguous().T])
    assert torch.equal(result, DATA)
    assert result.stride() == ((1, 5) if side else (6, 1))
    assert verify(fd).verdict == "proved"
    assert "is laid out as" in check_kernel(in_rows, Settings(), fd.fusion).findings[0].message


def test_an_allocation_domain_covers_the_tensor_exactly_once():
    fd, x, out = copy()
    tile = x.cache_after().split(1, 4)
    rows, columns = tile.get_logical_domain()
    for axes in ([rows], [rows, rows, columns], [columns, *tile.loop], tile.loop[:2], out.loop):
        with pytest.raises(FusionError, match="exactly once"):
            tile.set_allocation_domain(axes, True)
    with pytest.raises(FusionError, match="a bool or 3 of them"):
        tile.set_allocation_domain(tile.loop, [True])
    with pytest.raises(FusionError, match="can only reorder"):
        out.set_allocation_domain(out.split(0, 2).loop, True)
    assert tile.get_allocation_domain() == [rows, columns]
    tile.set_allocation_domain(tile.loop, True)
    tile.set_memory_type(MemoryType.global_)
    with pytest.raises(FusionError, match="can only reorder"):
        lower(fd.fusion)


@pytest.mark.parametrize("access", ["write", "read"])
@pytest.mark.parametrize("layout", ["rows", "allocation", "loops"])
def test_a_vector_must_be_contiguous_in_shared_memory(access, layout):
    fd = FusionDefinition()
    fd.add_output(out := fd.ops.set(x := fd.define_tensor([4, 4])))
    tile = x.cache_after()
    tile.set_memory_type(MemoryType.shared)
    (tile if access == "write" else out).axis(1).parallelize(ParallelType.vectorize)
    if layout == "allocation":
        tile.set_allocation_domain(tile.get_loop_domain()[::-1], True)
    elif layout == "loops" and access == "read":
        tile.reorder({0: 1})
    else:
        assert verify(fd).verdict == "proved"
        return
    report = verify(fd)
    assert report.verdict == "refuted"
    assert f"a vector of {tile.name} is contiguous" in str(report)


def test_an_axis_of_size_one_may_have_any_stride_wherever_it_lies_in_memory():
    fd, x, _ = copy()
    x.set_allocation_domain(x.get_logical_domain()[::-1], [True, False])
    row = DATA[:1, ::2]
    assert torch.equal(fd.manual_execute([row])[0], row)


def test_a_contiguity_flag_is_not_guessed_from_another_type():
    _, x, _ = copy()
    with pytest.raises(FusionError, match="a bool or None, not 'no'"):
        x.set_allocation_domain(x.get_logical_domain(), ["no", True])
