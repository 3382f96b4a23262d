"""The pointwise scheduler: every tensor takes the loops of one output."""

from __future__ import annotations

from schedproof.core.fusion.directives import (
    inline_at,
    inline_most,
    parallelize_like,
    transform_like,
)
from schedproof.core.fusion.schedulers import steps
from schedproof.core.fusion.schedulers.dimensions import (
    Dimensions,
    SampleSizes,
    Unsuited,
    item_size,
)
from schedproof.core.fusion.schedulers.parameters import MAX_GRID_Y, DeviceProfile, PointwiseParams
from schedproof.core.fusion.schedulers.steps import LoopCutter
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import FusionTensor, ParallelType

_WAVES = 8
_WARP = 32


def find_reference(dimensions: Dimensions) -> FusionTensor:
    outputs = [each for each in dimensions.outputs if dimensions.is_reference(each)]
    if not outputs:
        raise Unsuited("no_reference: no computed output has all of the fusion's dimensions")
    dimensions.check_no_reduction()
    dimensions.check_broadcasts()
    return max(outputs, key=lambda each: len(each.logical))


def heuristics(
    dimensions: Dimensions, sizes: SampleSizes, device: DeviceProfile
) -> PointwiseParams:
    reference = find_reference(dimensions)
    params = PointwiseParams(tag="pointwise")
    threads, count = params.lparams.bdimx, sizes.count(reference.logical)
    if count > device.multiprocessors * threads:
        vectors = steps.vectorizable(dimensions, dimensions.innermost(reference))
        params.vectorization_factor = sizes.vector_width(vectors)
    wave = device.multiprocessors * device.threads_per_multiprocessor * params.vectorization_factor
    params.unroll_factor_inner = 2 if count >= 2 * _WAVES * wave else 1
    params.break_point = _forced_break_point(dimensions, reference)
    if not params.break_point and count > device.multiprocessors * threads // 2:
        params.break_point = _break_point(dimensions, sizes, reference, params.vectorization_factor)
    if params.break_point:
        rows = sizes.count(reference.logical[: params.break_point])
        columns = sizes.count(reference.logical[params.break_point :])
        blocks = -(-columns // (threads * params.vectorization_factor))
        params.flip_grid_binding = rows > blocks
        params.split_grid_y_dim = min(rows, blocks) > MAX_GRID_Y
    return params


def _forced_break_point(dimensions: Dimensions, reference: FusionTensor) -> int:
    """An output that has only the leading axes makes those the rows. Otherwise 0."""
    least = min(len(dimensions.of(each.logical)) for each in dimensions.outputs)
    axes = reference.logical
    points = (at for at in range(len(axes)) if len(dimensions.of(axes[:at])) == least)
    point = next(points, 0) if least < len(dimensions.of(axes)) else 0
    dimensions.check_outputs(axes, axes[:point])
    return point


def _break_point(
    dimensions: Dimensions, sizes: SampleSizes, reference: FusionTensor, width: int
) -> int:
    """An argument that lies wholly on one side is not read again for each step on the other."""

    def traffic(sides: list[slice]) -> int:
        total = 0
        for tensor in dimensions.inputs + dimensions.outputs:
            own, moved = set(dimensions.of(tensor.logical)), item_size(tensor)
            for side in sides:
                if own.intersection(dimensions.of(reference.logical[side])):
                    moved *= sizes.count(reference.logical[side])
            total += moved
        return total

    costs = {0: 0.9 * traffic([slice(None)])}
    for at in range(1, len(reference.logical)):
        if sizes.count(reference.logical[at:]) > _WARP * width:
            costs[at] = traffic([slice(at), slice(at, None)])
    return min(costs, key=costs.__getitem__)


def apply(dimensions: Dimensions, params: PointwiseParams) -> None:
    reference = steps.view(find_reference(dimensions))
    point = params.break_point
    if point and point >= len(reference.logical):
        raise FusionError(f"break_point {point} leaves no axis of {reference.name} on its right")
    if not point and (params.split_block or params.unroll_factor_outer > 1):
        raise FusionError("split_block and unroll_factor_outer need a break_point above 0")
    if (forced := _forced_break_point(dimensions, reference)) not in (0, point):
        raise FusionError(f"break_point must be {forced}, since an output has only those axes")
    if not dimensions.of(reference.logical):
        return
    vectors = steps.vectorizable(dimensions, dimensions.innermost(reference))
    copies = steps.cache_arguments(dimensions)

    left, right = reference.loop[:point], reference.loop[point:]
    rows, columns = LoopCutter(reference, left), LoopCutter(reference, right)
    columns.cut(params.vectorization_factor).cut(params.lparams.bdimx, ParallelType.block_x)
    columns.cut(params.unroll_factor_inner).cut(1, ParallelType.unswitch)
    if params.split_block:
        rows.cut(params.lparams.bdimy, ParallelType.block_y)
    rows.cut(params.unroll_factor_outer)
    unswitch, inside = columns.loops[1], rows.loops[1:] + columns.loops[2:]
    on_x, on_y = (rows, columns) if point and params.flip_grid_binding else (columns, rows)
    on_x.bind(ParallelType.grid_x)
    if params.split_grid_y_dim:
        on_y.cut(MAX_GRID_Y, ParallelType.grid_y)
    else:
        on_y.bind(ParallelType.grid_y)
    outside = [axis for axis in rows.loops + columns.loops if axis not in (unswitch, *inside)]
    steps.order(reference, [*outside, unswitch, *inside])

    transform_like(reference)
    parallelize_like(reference)
    steps.vectorize((copies[each] for each in vectors), params.vectorization_factor)
    inline_at(reference, len(outside) + 1, best_effort=True)
    # All of a thread's loads come before its arithmetic, and all of its stores after.
    inline_most([steps.view(t) for t in dimensions.fusion.tensors() if t not in copies.values()])
