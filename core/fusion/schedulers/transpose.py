"""The transpose scheduler: a block moves one tile, and turns it in shared memory.

The arguments fall into groups by the dimension along which their memory runs. Each of the two
largest groups walks the tile in its own order, so that neighbouring threads touch neighbours.
"""

from __future__ import annotations

from schedproof.core.fusion.directives import inline_most, parallelize_like, transform_like
from schedproof.core.fusion.schedulers import steps
from schedproof.core.fusion.schedulers.dimensions import Dimensions, SampleSizes, Unsuited
from schedproof.core.fusion.schedulers.parameters import MAX_GRID_Y, DeviceProfile, TransposeParams
from schedproof.core.fusion.schedulers.steps import LoopCutter
from schedproof.specs.fusion.tensors import Axis, FusionTensor, MemoryType, ParallelType

_TILE = 1024


def find_references(dimensions: Dimensions) -> list[FusionTensor]:
    """One argument of each of the two groups."""
    dimensions.check_no_reduction()
    dimensions.check_broadcasts()
    groups: dict[Axis, list[FusionTensor]] = {}
    for tensor in dimensions.outputs + dimensions.inputs:
        if inner := dimensions.innermost(tensor):
            groups.setdefault(inner, []).append(tensor)
    largest = sorted(groups.values(), key=len, reverse=True)[:2]
    valid = [list(filter(dimensions.is_reference, group)) for group in largest]
    if len(valid) < 2 or not all(valid):
        raise Unsuited(
            "no_two_groups: no two arguments have all dimensions and differ in their innermost"
        )
    dimensions.check_outputs(valid[0][0].logical)
    return [group[0] for group in valid]


def heuristics(
    dimensions: Dimensions, sizes: SampleSizes, device: DeviceProfile
) -> TransposeParams:
    first, second = find_references(dimensions)
    own = dimensions.of(first.logical)
    count, least = sizes.count(own), device.multiprocessors * _TILE
    if count < least:
        raise Unsuited(f"too_small: {count} elements are fewer than the {least} that fill the GPU")
    if (span := sizes.count(own[own.index(dimensions.of(second.logical)[-1]) :])) < _TILE:
        raise Unsuited(f"too_small: the transposed axes span {span} elements, less than a tile")
    params = TransposeParams(tag="transpose")
    params.flatten_grid = sizes.count(own[-1:]) > MAX_GRID_Y * params.tile_size1
    return params


def apply(dimensions: Dimensions, params: TransposeParams) -> None:
    first, second = find_references(dimensions)
    inner1, inner2 = (dimensions.of(each.logical)[-1] for each in (first, second))
    at1, at2 = (
        [dimensions.of([axis]) for axis in first.logical].index([inner])
        for inner in (inner1, inner2)
    )
    turned = [
        each
        for each in dimensions.inputs + dimensions.outputs
        if dimensions.innermost(each) is inner2 and inner1 in dimensions.of(each.logical)
    ]
    copies = steps.cache_arguments(dimensions)
    for each in turned:
        tile = each.producers[0] if each.definition else copies[each]
        steps.view(tile).set_memory_type(MemoryType.shared)

    reference = copies[first]
    axis1, axis2 = reference.loop[at1], reference.loop[at2]
    others = [axis for axis in reference.loop if axis not in (axis1, axis2)]
    outer1, tile1 = _tile(reference, axis1, params.tile_size1)
    outer2, tile2 = _tile(reference, axis2, params.tile_size2)
    steps.order(reference, [*others, outer2, outer1, tile2, tile1])
    if params.flatten_grid:
        LoopCutter(reference, [*others, outer2, outer1]).bind(ParallelType.grid_x)
    else:
        LoopCutter(reference, [*others, outer2]).bind(ParallelType.grid_x)
        LoopCutter(reference, [outer1]).bind(ParallelType.grid_y)
    grid = len(reference.loop) - 2
    transform_like(reference)

    movers = [copies[each] for each in turned]
    for mover in movers:
        slow, fast = mover.loop[grid : grid + 2]
        LoopCutter(mover, [fast, slow]).cut(params.lparams.bdimx, ParallelType.block_x)
    LoopCutter(reference, [tile2, tile1]).cut(params.lparams.bdimx, ParallelType.block_x)
    rest = [steps.view(each) for each in dimensions.fusion.tensors() if each not in movers]
    transform_like(reference, rest)
    parallelize_like(reference, grid)
    parallelize_like(reference, -1, rest)
    inline_most([*rest, *movers])


def _tile(tensor: FusionTensor, axis: Axis, size: int) -> list[Axis]:
    at = tensor.loop.index(axis)
    steps.view(tensor).split(at, size)
    return tensor.loop[at : at + 2]
