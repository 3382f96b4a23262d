"""Propagation, inlining and ring requests."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof.core.fusion import FusionDefinition, FusionError, MemoryType, ParallelType, schedule
from schedproof.core.fusion.correspondence import axis_groups, match
from schedproof.specs.fusion.tensors import Ring
from tests.support.fusion_cases import unmappable_axes


def chain(*shape, length=3):
    fd = FusionDefinition()
    tensors = [fd.define_tensor(list(shape))]
    for _ in range(length):
        tensors.append(fd.ops.set(tensors[-1]))
    fd.add_output(tensors[-1])
    return fd, *tensors


def loops(*tensors):
    return [" ".join(map(repr, tensor.loop)) for tensor in tensors]


def bias_add():
    fd = FusionDefinition()
    x, bias = fd.define_tensor([6, 10]), fd.define_tensor([10])
    row = fd.ops.broadcast(bias, [True, False])
    fd.add_output(out := fd.ops.add(x, row))
    return fd, x, bias, row, out


def test_transforms_reach_inputs_and_forward_past_a_broadcast():
    fd, x, bias, row, out = bias_add()
    out.merge(0).split(0, 4).axis(1).parallelize(ParallelType.block_x)
    fd.sched.transform_like(out)
    assert loops(x, row, bias) == ["i15 i4", "i3 i4", "i3 i4"]
    groups = axis_groups(fd.fusion)
    assert groups[bias.axis(1)] is groups[x.axis(1)] is not groups[x.axis(0)]
    fd.sched.parallelize_like(out)
    assert loops(x, row) == ["i15 i4", "i3 i4:block_x"]


def test_the_walk_does_not_cross_an_unselected_tensor():
    fd, a, b, c, d = chain(12)
    fd.sched.transform_like(d.split(0, 4), [a, c])
    assert loops(a, b, c) == ["i12", "i12", "i3 i4"]


def test_a_replay_keeps_the_later_loops_that_can_still_be_made():
    fd, a, b, c, d = chain(12, 10)
    c.split(1, 5).axis(2).parallelize(ParallelType.block_x)
    d.split(0, 4).split(2, 2)
    fd.sched.bounded_transform_backward(d, 2, [b])
    assert loops(a, b, c) == ["i12 i10", "i12 i10", "i3 i4 i2 i5:block_x"]


def test_a_bounded_replay_copies_parallel_types_but_not_vectorize():
    fd, a, b, _, d = chain(12)
    d.split(0, 4).axis(0).parallelize(ParallelType.grid_x)
    d.axis(1).parallelize(ParallelType.vectorize)
    fd.sched.bounded_transform_backward(d, -1, [], propagate_parallel_type=True)
    assert loops(a, b) == ["i12", "i3:grid_x i4"]
    with pytest.raises(FusionError, match="is an ancestor of T1"):
        fd.sched.bounded_transform_backward(b, -1, [d])


def test_a_refused_propagation_is_undone():
    fd, _, b, _, _, e = chain(12, length=4)
    fd.sched.inline_most([b])
    e.split(0, 4)
    before = repr(fd)
    with pytest.raises(FusionError, match="a loop of T2 that is inlined"):
        fd.sched.transform_like(e)
    assert repr(fd) == before


def test_an_rfactor_propagates_to_both_sides():
    fd = FusionDefinition()
    x = fd.define_tensor([5, 18])
    total = fd.ops.sum(x, [1])
    fd.add_output(out := fd.ops.neg(total))
    part = total.split(1, 4).rfactor([1])
    fd.sched.transform_like(part.split(0, 2))
    assert loops(x, total, out) == ["i3 i2 i5 i4", "i3 i2 r4", "i3 i2"]
    fd.sched.transform_like(x.reorder({3: 2}))
    assert loops(part) == ["i3 i2 i4 r5"]


def test_parallel_types_can_be_selected_by_position_and_by_type():
    fd, _, b, c, d = chain(2, 3, 4)
    for n, name in enumerate(["grid_x", "block_y", "block_x"]):
        d.axis(n).parallelize(ParallelType[name])
    fd.sched.parallelize_like(d, 1, [b])
    fd.sched.parallelize_like(d, -1, [c], {ParallelType.block_x})
    assert loops(b, c) == ["i2:grid_x i3 i4", "i2 i3 i4:block_x"]
    with pytest.raises(FusionError, match="position 4 is out of range"):
        fd.sched.parallelize_like(d, 4)


def test_only_the_tensors_needed_again_after_a_reduction_are_persistent():
    fd = FusionDefinition()
    x = fd.ops.set(fd.define_tensor([-1, -1]))
    gated = fd.ops.mul(x, fd.ops.sigmoid(x))
    fd.add_output(fd.ops.softmax(gated, 1))
    fd.sched.inline_most()
    held = [t for t in fd.fusion.tensors() if unmappable_axes(fd.fusion, t)]
    assert [t.definition.name for t in held] == ["mul", "exp"]
    assert unmappable_axes(fd.fusion, gated) == [gated.logical[1]]
    assert (x.compute_at, gated.compute_at) == (2, 1)


def test_a_position_never_recovers_from_a_transpose():
    fd = FusionDefinition()
    a = fd.ops.sin(fd.define_tensor([2, 3, 4]))
    b = fd.ops.cos(a)
    fd.add_output(c := fd.ops.permute(b, [0, 2, 1]))
    fd.sched.inline_at(c)
    assert [t.compute_at for t in (a, b, c)] == [1, 1, 3]
    fd.sched.inline_most()
    assert [t.compute_at for t in (a, b, c)] == [3, 1, 3]


@pytest.mark.parametrize(("mark", "strict"), [("vectorize", None), ("unroll", 2)])
def test_inlining_stops_at_a_vector_and_under_best_effort_at_an_unroll(mark, strict):
    fd, a, b, c, d = chain(3, 4)
    b.axis(1).parallelize(ParallelType[mark])
    if strict:
        fd.sched.inline_at(d, selected_tensors=[c])
    else:
        with pytest.raises(FusionError, match="T1 cannot be inlined at 2, only at 1"):
            fd.sched.inline_at(d)
    assert [t.compute_at for t in (b, c, d)] == [0, strict or 0, 0]
    fd.sched.inline_at(d, best_effort=True)
    assert [t.compute_at for t in (a, b, c, d)] == [0, 1, 2, 2]


def test_a_bare_inline_most_knows_its_fusion():
    first, _, b, *_ = chain(4)
    second, _, other, *_ = chain(4)
    with pytest.raises(FusionError, match="name the tensors"):
        schedule.inline_most()
    with second:
        first.sched.inline_most()
        assert (b.compute_at, other.compute_at) == (1, 0)
        schedule.inline_most()
    assert other.compute_at == 1
    with pytest.raises(FusionError, match="belongs to another fusion"):
        schedule.transform_like(b, [other])


def test_a_ring_is_recorded_with_its_prefetch_wrapped():
    fd, _, b, _, d = chain(8, 4)
    with pytest.raises(FusionError, match="it is not inlined"):
        b.circular_buffer(2)
    fd.sched.inline_at(d, 1)
    b.circular_buffer(4, -1)
    assert b.ring == Ring(4, 3)
    fd.sched.warp_specialize(b, 4, 1, ParallelType.block_y, (64, 192))
    assert b.ring == Ring(4, 1, ParallelType.block_y, (64, 192))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((1, 0, ParallelType.block_y), "at least 2 stages"),
        ((4, 4, ParallelType.block_y), "prefetch 4 is not in -4..3"),
        ((4, -5, ParallelType.block_y), "prefetch -5"),
        ((4, 1, ParallelType.grid_x), "is not block_x"),
        ((4, 1, ParallelType.block_y, (60, 192)), "multiples of 8"),
        ((4, 1, ParallelType.block_y, (192, 64)), "loaders get more"),
    ],
)
def test_bad_ring_options_are_refused(arguments, cause):
    fd, _, b, _, d = chain(8, 4)
    fd.sched.inline_at(d, 1)
    with pytest.raises(FusionError, match=cause):
        fd.sched.warp_specialize(b, *arguments)
    assert b.ring is None


def test_a_ring_needs_a_route_a_serial_loop_and_a_finished_source():
    fd, _, b, c, d = chain(8, 4)
    fd.sched.inline_at(d, 1)
    with pytest.raises(FusionError, match="must copy global to shared"):
        c.circular_buffer(2)
    b.set_memory_type(MemoryType.shared)
    with pytest.raises(FusionError, match="T1 is inlined past the ring axis"):
        c.circular_buffer(2)
    b.axis(0).parallelize(ParallelType.grid_x)
    with pytest.raises(FusionError, match="shares no serial loop"):
        b.circular_buffer(2)


def test_a_split_of_a_merge_of_a_split_and_a_whole_axis_is_replayed():
    fd, x, _, _, out = bias_add()
    out.split(0, 3).merge(0, 2).split(0, 4)
    fd.sched.transform_like(out)
    assert loops(x) == loops(out) == ["i5 i4 i3"]


STEP = st.tuples(st.sampled_from(["split", "merge", "reorder"]), *[st.integers(0, 5)] * 2)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 4), STEP), max_size=12))
def test_after_propagation_every_edge_matches_whatever_was_there(steps):
    fd, *tensors = bias_add()
    tensors.append(out := tensors[-1])
    for which, (do, a, b) in steps:
        tensor = tensors[which]
        first, second = a % len(tensor.loop), b % len(tensor.loop)
        if do == "split":
            tensor.split(first, b + 1, inner_split=a % 2 == 0)
        elif do == "reorder":
            tensor.reorder({first: second})
        elif first != second:
            tensor.merge(first, second)
    fd.sched.transform_like(out)
    x, bias, row = tensors[:3]
    assert loops(x) == loops(out)
    assert match(x, out, len(x.loop)) == match(row, out, len(row.loop)) == len(out.loop)
    assert match(row, bias, len(row.loop)) == len(bias.loop)


def test_a_loop_is_shared_with_its_merge_with_a_new_broadcast():
    fd = FusionDefinition()
    a = fd.ops.sin(fd.define_tensor([2, 3, 4]))
    b = fd.ops.broadcast(a, [False, True] * 3)
    fd.add_output(c := fd.ops.cos(b))
    for tensor in (b, c):
        tensor.merge(0).merge(1).merge(2)
    fd.sched.inline_most()
    assert [t.compute_at for t in (a, b, c)] == [3, 3, 3]
