"""Defining a fusion, and transforming its tensors one at a time."""

import pytest
import torch

from schedproof.core.fusion import (
    DataType,
    FusionDefinition,
    FusionError,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
)


def spelt(axes):
    return " ".join(map(repr, axes))


def row_sums():
    """T1 copies T0, T2 sums its rows, and T3 is the output."""
    fd = FusionDefinition()
    x = fd.define_tensor([6, 10, -1])
    copy = fd.ops.set(x)
    total = fd.ops.sum(copy, [1])
    fd.add_output(out := fd.ops.neg(total))
    return fd, x, copy, total, out


def test_split_merge_and_reorder_change_only_the_loops():
    tv = FusionDefinition().define_tensor([3, 1, 7])
    assert spelt(tv.split(-1, 2).loop) == "i3 b1 i4 i2"
    assert spelt(tv.outer_split(0, 2).loop) == "i2 i2 b1 i4 i2"
    assert spelt(tv.merge(3, 2).loop) == "i2 i2 i4 i2"
    assert tv.axis(2).definition.inner is tv.logical[1]
    assert spelt(tv.merge(0).reorder({-1: 0}).loop) == "i2 i4 i4"
    assert spelt(tv.logical) == "i3 b1 i7"


def test_an_rfactor_can_be_repeated_and_keeps_parallel_types():
    fd = FusionDefinition()
    fd.add_output(total := fd.ops.sum(fd.define_tensor([3, 50]), [1]))
    total.split(1, 4).split(1, 2).axis(-1).parallelize(ParallelType.block_x)
    first = total.rfactor([1])
    second = total.rfactor([1])
    assert (spelt(first.root), spelt(first.logical)) == ("i3 r50", "i3 r7 i2 i4:block_x")
    assert (spelt(second.loop), spelt(total.loop)) == ("i3 r2 i4:block_x", "i3 r4:block_x")
    fd.manual_validate([x := torch.randn(3, 50)], [x.sum(1)])


def test_caches_take_over_uses_and_definitions():
    fd, _, copy, total, out = row_sums()
    total.split(0, 2)
    after, before = total.cache_after(), total.cache_before(LoadStoreOpType.tma)
    assert [t.producers for t in (before, total, after, out)] == [
        [copy],
        [before],
        [total],
        [after],
    ]
    assert spelt(before.loop) == "i3 i2 r10 i{T0_size2}"
    assert spelt(total.loop) == spelt(after.loop) == "i3 i2 i{T0_size2}"
    assert (total.definition.bulk, after.definition.bulk) == (True, False)
    total.set_op_type(LoadStoreOpType.set)
    fd.manual_validate([x := torch.randn(6, 10, 3)], [-x.sum(1)])


def test_a_partial_result_and_its_caches_are_only_for_their_reduction():
    fd, _, _, total, _ = row_sums()
    lanes = total.split(1, 4).rfactor([1])
    for each in (lanes.cache_after(), lanes.cache_before(), lanes):
        for use in (fd.add_output, fd.ops.neg):
            with pytest.raises(FusionError, match=f"{each.name} is a partial result"):
                use(each)
    fd.add_output(total.cache_after())
    fd.manual_validate([x := torch.randn(6, 10, 3)], [-x.sum(1), x.sum(1)])


REFUSED = {
    "factor 0 is not in": lambda fd, x, copy, total, out: copy.split(1, 0),
    "must be an integer": lambda fd, x, copy, total, out: copy.split(1, 2.0),
    "axis 3 is out of range": lambda fd, x, copy, total, out: copy.axis(3),
    "is not serial": lambda fd, x, copy, total, out: out.split(1, 2),
    "neither": lambda fd, x, copy, total, out: out.merge(0),
    "with itself": lambda fd, x, copy, total, out: x.merge(1, -2),
    "only one is a reduction": lambda fd, x, copy, total, out: total.merge(1),
    "a position twice": lambda fd, x, copy, total, out: x.reorder({0: 1, 2: 1}),
    "first 1 loops of T1": lambda fd, x, copy, total, out: copy.split(0, 2),
    "first 1 loops of T2": lambda fd, x, copy, total, out: total.reorder({0: 1}),
    "constant extent": lambda fd, x, copy, total, out: x.axis(2).parallelize(ParallelType.unroll),
    "mma is not": lambda fd, x, copy, total, out: x.axis(0).parallelize(ParallelType.mma),
    "stays in global": lambda fd, x, copy, total, out: out.set_memory_type(MemoryType.shared),
    "tensor is not": lambda fd, x, copy, total, out: copy.set_memory_type(MemoryType.tensor),
    "nothing uses it": lambda fd, x, copy, total, out: out.cache_after(),
    "cache_after: T1 is already inlined": lambda fd, x, copy, total, out: x.cache_after(),
    "cache_before: T1 is already inlined": lambda fd, x, copy, total, out: total.cache_before(),
    "it is an input": lambda fd, x, copy, total, out: x.cache_before(),
    "it is not a reduction": lambda fd, x, copy, total, out: copy.rfactor([0]),
    "i6 is not a reduction axis": lambda fd, x, copy, total, out: total.rfactor([0]),
    "would remain": lambda fd, x, copy, total, out: total.rfactor([1]),
    "not a plain copy": lambda fd, x, copy, total, out: out.set_op_type(LoadStoreOpType.tma),
    "ops.pad is not": lambda fd, x, copy, total, out: fd.ops.pad(x, [-1]),
    "sched.compute_at is not": lambda fd, x, copy, total, out: fd.sched.compute_at(x),
    "has the extents": lambda fd, x, copy, total, out: fd.ops.add(x, total),
    "takes 2 operands": lambda fd, x, copy, total, out: fd.ops.add(x),
    "not str": lambda fd, x, copy, total, out: fd.ops.add(x, "1"),
    "another fusion": lambda fd, x, copy, total, out: FusionDefinition().ops.neg(x),
    "is not a broadcast": lambda fd, x, copy, total, out: fd.ops.squeeze(x, [0]),
    "all 3 dimensions": lambda fd, x, copy, total, out: fd.ops.permute(x, [1, 0]),
    "with 3 False": lambda fd, x, copy, total, out: fd.ops.broadcast(x, [True, False]),
    "dimension twice": lambda fd, x, copy, total, out: fd.ops.sum(x, [0, -3]),
    "'complex64' is not": lambda fd, x, copy, total, out: fd.ops.cast(x, torch.complex64),
    "neither a size": lambda fd, x, copy, total, out: fd.define_tensor([-2]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_gives_its_cause_and_changes_nothing(cause):
    fd, x, copy, total, out = row_sums()
    fd.sched.inline_at(copy, 1, selected_tensors=[copy])
    out.axis(0).parallelize(ParallelType.grid_x)
    out.axis(1).parallelize(ParallelType.block_x)
    before = list(map(repr, fd.fusion.made))
    with pytest.raises(FusionError, match=cause):
        REFUSED[cause](fd, x, copy, total, out)
    assert list(map(repr, fd.fusion.made)) == before


@pytest.mark.parametrize(
    ("call", "dtype", "other", "result"),
    [
        ("add", DataType.Half, 1, "float32"),
        ("add", DataType.Int32, 1, "int32"),
        ("add", DataType.Int32, 1.0, "float32"),
        ("add", DataType.Bool, 1, "int64"),
        ("add", DataType.Byte, DataType.Char, "int16"),
        ("mul", DataType.Int, DataType.Double, "float64"),
        ("div", DataType.Int, 2, "float32"),
        ("lt", DataType.Float, 0, "bool"),
        ("sum", DataType.Bool, 0, "int64"),
    ],
)
def test_dtypes_are_promoted(call, dtype, other, result):
    fd = FusionDefinition()
    other = fd.define_tensor([4], dtype=other) if isinstance(other, DataType) else other
    assert getattr(fd.ops, call)(fd.define_tensor([4], dtype=dtype), other).dtype == result


def test_from_pytorch_reads_broadcasts_and_strides():
    sliced = torch.zeros(4, 1, 3, 8, dtype=torch.float64)[..., :5]
    tv = FusionDefinition().from_pytorch(sliced)
    assert (tv.dtype, tv.contiguity) == ("float64", (True, True, False, True))
    assert spelt(tv.loop) == "i{T0_size0} b1 i{T0_size2} i{T0_size3}"
    assert spelt(FusionDefinition().from_pytorch(sliced, static_sizes=True).loop) == "i4 b1 i3 i5"


def test_operators_equal_torch():
    x, bias = torch.randn(3, 1, 5), torch.randn(5)
    with FusionDefinition() as fd:
        a, b, scale = fd.from_pytorch(x), fd.from_pytorch(bias), fd.define_scalar(DataType.Float)
        shifted = fd.ops.mul(fd.ops.sub(a, b), scale)
        fd.add_output(fd.ops.softmax(shifted, -1))
        fd.add_output(fd.ops.sum(shifted, [0, 1], keepdim=True))
        fd.add_output(fd.ops.permute(fd.ops.squeeze(a, [1]), [1, 0]))
        fd.add_output(fd.ops.cast(fd.ops.where(fd.ops.gt(b, 0), b, 7), DataType.Int))
        fd.add_output(fd.ops.max(a))
        fd.add_output(b)
    y, chosen = (x - bias) * 2, torch.where(bias > 0, bias, 7).long()
    expected = [y.softmax(-1), y.sum((0, 1), keepdim=True), x[:, 0].T, chosen, x.max(), bias]
    fd.manual_validate([x, bias, 2.0], expected)
    fd.manual_validate([x, bias, 2.0])
    with pytest.raises(FusionError, match="differs from its reference"):
        fd.manual_validate([x, bias, 2.1], expected)


def test_a_name_that_is_left_out_can_be_asked_for():
    fd, _, copy, _, _ = row_sums()
    for owner, name in ((fd.sched, "split"), (fd.ops, "pad"), (copy, "set_loop_domain")):
        assert not hasattr(owner, name)
        with pytest.raises(FusionError, match=f"{name} is not supported"):
            getattr(owner, name)
    assert hasattr(fd.sched, "inline_at")
