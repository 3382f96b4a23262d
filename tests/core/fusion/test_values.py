"""Inspecting a fusion with nvFuser's methods, beside the attributes of 0.2.0."""

import pickle

import pytest
import torch

from schedproof import verify
from schedproof.core.fusion import (
    BroadcastOp,
    DataType,
    FusionDefinition,
    FusionError,
    Merge,
    ParallelType,
    ReshapeOp,
    SchedulerType,
    Split,
    SqueezeOp,
    schedule,
)


def scaled_sums():
    with FusionDefinition() as fd:
        x, scale = fd.define_tensor([-1, -1]), fd.define_scalar(DataType.Float)
        total = fd.ops.sum(fd.ops.mul(x, scale), [1])
        fd.add_output(mean := fd.ops.div(total, fd.define_scalar(4, dtype=DataType.Int)))
    return fd, x, scale, total, mean


def test_arguments_are_lists_and_methods():
    fd, x, scale, _, mean = scaled_sums()
    assert fd.fusion.inputs == fd.fusion.inputs() == [x, scale]
    assert fd.fusion.outputs == fd.fusion.outputs() == [mean]
    fd.fusion.outputs().clear()
    assert isinstance(fd.fusion.outputs, list)
    assert [each.name for each in pickle.loads(pickle.dumps(fd.fusion)).outputs()] == [mean.name]


def test_the_values_tell_tensors_from_scalars():
    fd, _, _, total, _ = scaled_sums()
    values = fd.fusion.vals()
    assert [each.is_tensor() for each in values] == [True, False, True, True, True, False]
    tensors = [each for each in values if each.is_tensor()]
    assert [t for t in tensors if any(a.is_reduction() for a in t.get_logical_domain())] == [total]


def test_the_math_and_the_kernel_are_printed():
    fd, *_, mean = scaled_sums()
    mean.axis(0).parallelize(ParallelType.grid_x)
    assert fd.fusion.print_math().splitlines()[-3:] == [
        "T3[i{T0_size0}, r{T0_size1}] float32 local = sum(T2)",
        "T4[i{T0_size0}:grid_x] float32 global = div(T3, 4)",
        "output T4",
    ]
    schedule.parallelize_like(mean)
    assert "# launch: grid_x < T0_size0" in fd.fusion.print_kernel()


def test_a_constant_is_no_input_and_its_kernel_is_scheduled_and_proved():
    fd, *_ = scaled_sums()
    inputs = [torch.arange(12.0).reshape(3, 4), 2.0]
    schedule.schedule(fd.fusion, SchedulerType.reduction, inputs)
    assert fd.manual_execute(inputs)[0].tolist() == [3, 11, 19]
    assert verify(fd).verdict == "proved"


@pytest.mark.parametrize(
    ("value", "dtype", "held", "result"),
    [
        (3, None, 3, "int32"),
        (True, None, True, "int32"),
        (3, DataType.Double, 3.0, "float32"),
        (0.1, DataType.Half, 0.0999755859375, "float32"),
    ],
)
def test_a_constant_is_rounded_to_its_dtype(value, dtype, held, result):
    fd = FusionDefinition()
    product = fd.ops.mul(fd.define_tensor([2], dtype="int32"), fd.define_scalar(value, dtype))
    assert (repr(product.definition().input(1)), product.dtype) == (repr(held), result)


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        (0.5, DataType.Int, "int64 cannot hold 0.5"),
        (float("nan"), DataType.Int, "int64 cannot hold nan"),
        (300, DataType.Byte, "uint8 cannot hold 300"),
        (2**63, None, "does not fit in 64 bits"),
        (1j, DataType.Float, "a constant is a bool, int or float"),
    ],
)
def test_a_constant_that_its_dtype_cannot_hold_is_refused(value, dtype, cause):
    fd = FusionDefinition()
    with pytest.raises(FusionError, match=cause):
        fd.define_scalar(value, dtype)
    assert not fd.fusion.vals()


def test_a_dtype_alone_still_makes_an_input():
    fd = FusionDefinition()
    made = [fd.define_scalar(), fd.define_scalar(torch.int8), fd.define_scalar(dtype=DataType.Half)]
    assert fd.fusion.inputs == made
    assert [each.dtype for each in made] == ["float64", "int8", "float16"]


def test_axes_lead_to_their_transforms_in_both_directions():
    _, x, *_ = scaled_sums()
    rows, columns = x.get_logical_domain()
    split = x.merge(0, 1).split(0, 8).axis(1).definition()
    assert type(split) is Split
    assert [split.outer(), split.inner()] == [split.output(0), split.output(1)] == x.loop
    merge = split.input(0).definition()
    assert type(merge) is Merge
    assert [merge.outer(), merge.inner()] == [merge.input(0), merge.input(1)] == [rows, columns]
    assert (rows.uses(), merge.output(0).uses(), x.axis(0).uses()) == ([merge], [split], [])
    assert not x.has_root()


def test_a_refused_split_is_no_use_of_its_axis():
    fd, _, _, total, _ = scaled_sums()
    fd.sched.inline_most()
    with pytest.raises(FusionError, match="inlining has fixed"):
        total.split(0, 2)
    assert total.axis(0).uses() == []


def test_an_operation_has_its_class_its_operands_and_its_result():
    fd = FusionDefinition()
    x = fd.define_tensor([1, 4])
    narrow = fd.ops.squeeze(x, [0])
    fd.add_output(wide := fd.ops.broadcast(narrow, [False, True]))
    assert (type(narrow.definition()), type(wide.definition())) == (SqueezeOp, BroadcastOp)
    assert (wide.definition().input(0), wide.definition().output(0)) == (narrow, wide)
    cache = wide.split(0, 2).cache_before()
    assert (type(cache.definition()), cache.definition().output(0)) == (BroadcastOp, cache)
    assert wide.definition().input(0) is cache
    assert wide.get_root_domain()[0].uses() == [wide.axis(0).definition()]
    assert fd.ops.permute(x, [1, 0]).has_root()
    with pytest.raises(FusionError, match="input 1 is out of range"):
        wide.definition().input(1)


def test_a_reshape_shows_how_its_root_becomes_its_logical_domain():
    fd = FusionDefinition()
    flat = fd.ops.reshape(fd.define_tensor([3, 5]), [15])
    assert (type(flat.definition()), flat.has_root()) == (ReshapeOp, True)
    assert flat.get_root_domain()[1].uses() == [flat.get_logical_domain()[0].definition()]


def test_the_schedulers_are_listed_as_pybind11_lists_them():
    assert [kind for kind, _ in SchedulerType.__entries.values()] == list(SchedulerType)


def test_an_unknown_attribute_is_an_attribute_error():
    fd, x, *_ = scaled_sums()
    for owner in (fd, fd.fusion, fd.ops, fd.sched, schedule, x, x.axis(0)):
        with pytest.raises(AttributeError, match="no_such_name"):
            owner.no_such_name  # noqa: B018
