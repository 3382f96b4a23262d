"""A `KernelExecutor` runs what it compiled, and a profiler tells what ran."""

import math

import pytest
import torch

from schedproof.core.fusion import (
    CompileParams,
    DataType,
    FusionDefinition,
    FusionError,
    KernelExecutor,
    ParallelType,
    PythonProfiler,
    SchedulerType,
    schedule,
)


def negation(*, scheduled=True):
    with FusionDefinition() as fd:
        fd.add_output(y := fd.ops.neg(fd.define_tensor([-1], contiguity=False)))
    if scheduled:
        y.split(0, 4)
        y.axis(0).parallelize(ParallelType.grid_y)
        y.axis(1).parallelize(ParallelType.block_x)
    return fd, y


def test_one_compilation_serves_every_size_whatever_happens_to_the_fusion():
    (fd, y), executor = negation(), KernelExecutor()
    executor.compile(fd.fusion, [torch.ones(3)], compile_params=CompileParams(DataType.Int32))
    fd.add_output(y)
    assert executor.is_compiled()
    for size in (0, 3, 9):
        (result,) = executor.run([data := torch.randn(size)])
        assert torch.equal(result, -data)


def test_nothing_runs_before_a_compilation_succeeds():
    executor = KernelExecutor()
    with pytest.raises(FusionError, match="must have rank 1"):
        executor.compile(negation()[0].fusion, [torch.ones(2, 2)])
    with pytest.raises(FusionError, match="nothing is compiled"):
        executor.run([torch.ones(2)])


def test_32_bit_indices_refuse_a_launch_that_they_cannot_address():
    (fd, _), executor = negation(), KernelExecutor()
    huge, narrow = torch.ones(1).expand(2**31), CompileParams(index_type=DataType.Int32)
    executor.compile(fd.fusion, [huge], compile_params=CompileParams(index_type=DataType.Int))
    with pytest.raises(FusionError, match="T1 spans 2,147,483,648 elements"):
        executor.compile(fd.fusion, [huge], compile_params=narrow)
    executor.compile(fd.fusion, [huge[:5]], compile_params=narrow)
    with pytest.raises(FusionError, match="too many for the index_type Int32"):
        executor.run([huge])


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        (CompileParams(index_type=DataType.Float), "index_type is"),
        (CompileParams(maxrregcount=256), "from 1 to 255"),
        ({}, "must be a CompileParams"),
    ],
)
def test_bad_parameters_are_refused(params, cause):
    with pytest.raises(FusionError, match=cause):
        KernelExecutor().compile(negation()[0].fusion, compile_params=params)


def test_a_profile_has_the_launches_of_its_block_and_no_figure_of_a_gpu():
    fd, _ = negation()
    with PythonProfiler() as profiler:
        fd.manual_execute([torch.ones(9)])
    fd.manual_execute([torch.ones(2)])
    (launch,) = profiler.profile.kernel_profiles
    assert (launch.grid_str, launch.block_str) == ("[1, 3, 1]", "[4, 1, 1]")
    assert (launch.input_bytes, launch.output_bytes, launch.scheduler) == (36, 36, "user")
    assert launch.effective_bandwidth_gbs == pytest.approx(72e-6 / launch.time_ms)
    assert (launch.device, launch.registers) == ("cpu", None)
    assert math.isnan(launch.percentage_peak_bandwidth)


@pytest.mark.parametrize(("automatic", "name"), [(True, "pointwise"), (False, "user")])
def test_a_profile_names_the_scheduler(automatic, name):
    (fd, _), inputs = negation(scheduled=False), [torch.ones(3)]
    schedule.schedule(fd.fusion, SchedulerType.pointwise, inputs)
    profiler = PythonProfiler(auto_scheduled=automatic)
    with pytest.raises(FusionError, match="no profile yet"):
        profiler.profile  # noqa: B018
    with profiler:
        fd.manual_execute(inputs)
    assert profiler.profile.kernel_profiles[0].scheduler == name


def test_an_output_keeps_the_layout_that_it_was_compiled_with():
    fd, executor = FusionDefinition(), KernelExecutor()
    fd.add_output(y := fd.ops.neg(fd.define_tensor([-1, -1])))
    executor.compile(fd.fusion)
    y.set_allocation_domain(y.get_logical_domain()[::-1], True)
    assert executor.run([torch.ones(2, 3)])[0].stride() == (3, 1)


def test_narrow_indices_must_reach_every_point_of_an_inlined_tensor():
    with FusionDefinition() as fd:
        wide = fd.ops.broadcast_in_dim(fd.define_tensor([-1]), [2**30, -1], [1])
        fd.add_output(fd.ops.sum(wide, [0]))
        fd.sched.inline_most()
    executor, narrow = KernelExecutor(), CompileParams(DataType.Int32)
    executor.compile(fd.fusion, [torch.ones(1)], compile_params=narrow)
    with pytest.raises(FusionError, match="spans 2,147,483,648 elements"):
        executor.compile(fd.fusion, [torch.ones(2)], compile_params=narrow)
