import pytest
import torch

from examples.fusions import EXAMPLES
from schedproof.core.fusion import MemoryType, ParallelType
from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.schedulers import (
    LaunchParams,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
    TransposeParams,
    compute_heuristics,
    schedule,
)
from tests.support.schedulers import build, meta

SMALL = LaunchParams(bdimx=4, bdimy=2)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", EXAMPLES)
def test_one_schedule_equals_torch_at_every_size(name):
    example = EXAMPLES[name]
    fd = example.scheduled()
    for rows, columns in [(1, 1), (127, 127), (3, 4097), (4097, 3)]:
        inputs = example.inputs(rows, columns)
        fd.manual_validate(inputs, [example.reference(*inputs)])


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_aligned_sample_gives_vectors_that_equal_torch(name):
    example = EXAMPLES[name]
    fd = example.scheduled(1024, 1024)
    types = {axis.parallel_type for each in fd.fusion.tensors() for axis in each.loop}
    assert (ParallelType.vectorize in types) == (name != "transpose")
    inputs = example.inputs(3, 132)
    fd.manual_validate(inputs, [example.reference(*inputs)])


def biased(o, x, b):
    total = o.add(x, o.broadcast(b, [True, True, False]))
    return [total, o.neg(total)]


def two_sums(axes):
    return lambda o, x: [o.sum(x, axes), o.neg(o.max(x, axes))]


def with_its_scale(o, scale, x):
    scale = o.exp(scale)
    return [scale, o.mul(o.broadcast(scale, [False, True]), x)]


def turned(o, x, y):
    return o.add(o.permute(o.sin(x), [0, 2, 1]), y)


@pytest.mark.parametrize(
    ("body", "shapes", "params"),
    [
        *(
            (biased, [(3, 5, 6), (6,)], PointwiseParams(lparams=SMALL, **edits))
            for edits in [
                {},
                {"vectorization_factor": 2, "unroll_factor_inner": 3},
                {"break_point": 1, "split_block": True, "unroll_factor_outer": 2},
                {"break_point": 2, "flip_grid_binding": True, "vectorization_factor": 2},
            ]
        ),
        *(
            (two_sums(axes), [(3, 5, 6)], ReductionParams(lparams=SMALL, **edits))
            for axes in ([2], [0], [0, 2], [0, 1, 2])
            for edits in [
                {"multiple_reds_per_blk": True, "unroll_factor_inner_reduction": 2},
                {"fastest_dim": False, "unroll_factor_iter_dom": 2},
                {"cross_block_inner_reduction": False, "multiple_reds_per_blk": True},
            ]
        ),
        *(
            (turned, [(2, 5, 7), (2, 7, 5)], TransposeParams(lparams=SMALL, **edits))
            for edits in [
                {"tile_size1": 4, "tile_size2": 3},
                {"tile_size1": 2, "tile_size2": 2, "flatten_grid": True},
            ]
        ),
    ],
)
def test_edited_parameters_equal_torch(body, shapes, params):
    fd = build(body, shapes)
    assert schedule(fd.fusion, params.scheduler_type, heuristic_params=params) is None
    fd.manual_validate([torch.randn(shape) for shape in shapes])


@pytest.mark.parametrize(
    ("name", "body", "shapes"),
    [
        ("reduction", two_sums([0]), [(67, 5)]),
        ("reduction", lambda o, x, b: o.add(o.sum(x, [1]), b), [(5, 67), (5,)]),
        ("pointwise", lambda o, x, y: o.mul(x, y), [(5, 1, 3), (1, 4, 3)]),
        ("pointwise", lambda o, x: o.exp(x), [()]),
        ("pointwise", with_its_scale, [(5,), (5, 7)]),
        ("no_op", lambda o, x, y: o.add(x, y), [(), ()]),
        ("expr_eval", lambda o, x: o.permute(x, [1, 0]), [(2, 3)]),
    ],
)
def test_the_heuristics_equal_torch(name, body, shapes):
    fd, inputs = build(body, shapes), [torch.randn(shape) for shape in shapes]
    assert schedule(fd.fusion, SchedulerType[name], inputs).scheduler_type.name == name
    fd.manual_validate(inputs)


@pytest.mark.parametrize("shape", [(1, 2), (10**6, 7), (2, 10**9), (10**5, 10**5)])
def test_a_reduction_block_is_constant_and_within_the_limit(shape):
    fd = build(lambda o, x: o.sum(x, [1]), [(2, 2)])
    params = compute_heuristics(fd.fusion, SchedulerType.reduction, meta([shape]))
    schedule(fd.fusion, SchedulerType.reduction, params)
    assert params.lparams.bdimx * params.lparams.bdimy <= 1024
    assert lower(fd.fusion).dimensions[ParallelType.block_x].value == params.lparams.bdimx


def test_a_bias_breaks_the_axes_into_rows_and_columns():
    example = EXAMPLES["bias_gelu"]
    inputs = example.inputs(10**5, 1000, "meta")
    params = compute_heuristics(example.define().fusion, SchedulerType.pointwise, inputs)
    assert (params.break_point, params.flip_grid_binding) == (1, True)


def test_a_split_grid_y_stays_within_its_limit():
    fd = build(lambda o, x: o.exp(x), [(2, 2)])
    params = PointwiseParams(break_point=1, split_grid_y_dim=True)
    schedule(fd.fusion, SchedulerType.pointwise, params)
    assert lower(fd.fusion).dimensions[ParallelType.grid_y].value == 65535


def test_a_transpose_turns_one_tile_in_shared_memory():
    fusion = EXAMPLES["transpose"].scheduled().fusion
    (tile,) = (each for each in fusion.tensors() if each.memory_type is MemoryType.shared)
    assert [axis.extent.value for axis in tile.loop[tile.compute_at :]] == [8, 128]
