import pytest
import torch

from schedproof import InputError, verify
from schedproof.core.fusion import FusionDefinition, FusionError, MemoryType, ParallelType
from schedproof.core.fusion.lowering import lower
from schedproof.specs.fusion.expr import conjuncts
from schedproof.specs.fusion.loops import Alloc, Barrier, If, Store, walk


def found(fd, kind):
    return [each for each, _ in walk(lower(fd.fusion).body) if isinstance(each, kind)]


def chain(rank=1):
    fd = FusionDefinition()
    middle = fd.ops.add(fd.define_tensor([-1] * rank), 1.0)
    last = fd.ops.mul(middle, 2.0)
    fd.add_output(last)
    return fd, middle, last


def assert_right(fd, inputs, expected):
    torch.testing.assert_close(fd.manual_execute(inputs)[0], expected)
    report = verify(fd)
    assert report.verdict == "proved", str(report)


@pytest.mark.parametrize(("factors", "guards"), [((5, 3), 2), ((4, 2), 1)])
def test_an_inner_split_is_guarded_only_if_it_may_not_divide(factors, guards):
    fd = FusionDefinition()
    total = fd.ops.sum(fd.define_tensor([-1]), [0])
    fd.add_output(total)
    total.split(0, factors[0])
    total.split(1, factors[1])
    (store,) = (each for each in found(fd, Store) if each.accumulate)
    assert len(conjuncts(store.guard)) == guards
    assert_right(fd, [torch.arange(23.0)], torch.tensor(253.0))


def test_inlining_shrinks_a_buffer():
    fd, _, last = chain(rank=2)
    last.merge(0, 1)
    last.split(0, 4)
    fd.sched.transform_like(last)
    fd.sched.inline_at(last, 1)
    assert [each.buffer.size.value for each in found(fd, Alloc)] == [4]
    assert_right(fd, [torch.ones(3, 5)], torch.full((3, 5), 4.0))


def test_a_producer_inlined_across_a_broadcast_takes_its_consumers_loop():
    fd = FusionDefinition()
    x, bias = fd.define_tensor([-1, -1]), fd.define_tensor([-1])
    y = fd.ops.add(x, fd.ops.broadcast(fd.ops.neg(bias), [True, False]))
    fd.add_output(y)
    y.merge(0, 1)
    y.split(0, 4)
    fd.sched.transform_like(y)
    fd.sched.inline_at(y, 1)
    inputs = [torch.rand(3, 5), torch.rand(5)]
    assert [each.buffer.size.value for each in found(fd, Alloc)] == [4, 4]
    assert_right(fd, inputs, inputs[0] - inputs[1])
    with pytest.raises(FusionError, match="are equal"):
        fd.manual_execute([inputs[0], torch.rand(4)])


def test_reading_across_threads_needs_shared_memory_and_gets_both_barriers():
    fd, middle, last = chain()
    last.split(0, 4)
    fd.sched.transform_like(last)
    fd.sched.inline_at(last, 1)
    middle.axis(1).parallelize(ParallelType.block_x)
    last.axis(1).parallelize(ParallelType.block_y)
    with pytest.raises(FusionError, match="T1 is thread-local but another thread reads it"):
        lower(fd.fusion)
    middle.set_memory_type(MemoryType.shared)
    assert found(fd, Barrier) == [Barrier(), Barrier()]
    assert_right(fd, [torch.arange(10.0)], torch.arange(2.0, 22, 2))


def test_reading_across_blocks_needs_global_memory_and_a_grid_barrier():
    fd, middle, _ = chain()
    middle.axis(0).parallelize(ParallelType.grid_x)
    middle.set_memory_type(MemoryType.shared)
    with pytest.raises(FusionError, match="another block reads it"):
        lower(fd.fusion)
    middle.set_memory_type(MemoryType.global_)
    assert found(fd, Barrier) == [Barrier(grid=True)]
    assert_right(fd, [torch.arange(3.0)], torch.tensor([2.0, 4, 6]))


def test_a_hoisted_guard_takes_the_largest_remainder():
    fd = FusionDefinition()
    total = fd.ops.sum(fd.define_tensor([-1, -1]), [0, 1])
    fd.add_output(total)
    total.split(1, 4)
    total.merge(0, 1)
    total.split(0, 4)
    total.split(0, 1)
    total.axis(1).parallelize(ParallelType.unswitch)
    assert [each.hoisted for each in found(fd, If)] == [True]
    assert_right(fd, [torch.ones(4, 10)], torch.tensor(40.0))


def test_a_vector_adds_launch_checks_and_must_be_a_copy():
    fd, middle, _ = chain()
    cache = fd.fusion.inputs[0].cache_after()
    cache.split(0, 4)
    cache.axis(1).parallelize(ParallelType.vectorize)
    assert_right(fd, [torch.zeros(8)], torch.full((8,), 2.0))
    for data, words in ((torch.zeros(6), "width 4 divides"), (torch.zeros(9)[1:], "aligned")):
        with pytest.raises(FusionError, match=words):
            fd.manual_execute([data])
    middle.split(0, 4)
    middle.axis(1).parallelize(ParallelType.vectorize)
    with pytest.raises(FusionError, match="is no copy"):
        lower(fd.fusion)


def test_two_loops_of_one_thread_type_are_refused():
    fd, middle, _ = chain(rank=2)
    for position in (0, 1):
        middle.axis(position).parallelize(ParallelType.block_x)
    with pytest.raises(FusionError, match="two loops of one parallel type"):
        lower(fd.fusion)


def test_a_fusion_takes_no_baseline():
    with pytest.raises(InputError, match="takes no baseline"):
        verify(chain()[0], against=chain()[0].fusion)


def test_threads_may_not_recompute_a_global_tensor():
    fd = FusionDefinition()
    x, bias = fd.define_tensor([-1, -1]), fd.ops.neg(fd.define_tensor([-1]))
    y = fd.ops.add(x, fd.ops.broadcast(bias, [True, False]))
    fd.add_output(y)
    bias.set_memory_type(MemoryType.global_)
    y.merge(0, 1)
    fd.sched.transform_like(y)
    fd.sched.inline_most()
    y.axis(0).parallelize(ParallelType.block_x)
    with pytest.raises(FusionError, match="several threads could write one element"):
        lower(fd.fusion)


@pytest.mark.parametrize(("dtype", "values"), [(torch.uint8, [1, 2]), (torch.int32, [-7, -5])])
def test_a_maximum_starts_from_its_types_least_value(dtype, values):
    fd, data = FusionDefinition(), torch.tensor(values, dtype=dtype)
    fd.add_output(fd.ops.max(fd.from_pytorch(data), [0]))
    assert fd.manual_execute([data])[0] == max(values)
    assert verify(fd).verdict == "proved"


def test_an_rfactor_lane_with_no_term_holds_the_identity():
    fd = FusionDefinition()
    total = fd.ops.sum(fd.define_tensor([3]), [0])
    fd.add_output(total)
    total.split(0, 4, inner_split=False)
    total.rfactor([1])
    assert_right(fd, [torch.ones(3)], torch.tensor(3.0))
