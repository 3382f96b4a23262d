"""The reduction and inner persistent schedulers. No reduction spans more than one block.

Each thread first combines its own share, and then the threads combine theirs. The recipe is the
same for both: inlining stops short of a row that is needed again, and so makes it a buffer.
"""

from __future__ import annotations

from schedproof.core.fusion.correspondence import unmappable
from schedproof.core.fusion.directives import inline_most, parallelize_like, transform_like
from schedproof.core.fusion.schedulers import steps
from schedproof.core.fusion.schedulers.dimensions import (
    Dimensions,
    SampleSizes,
    Unsuited,
    item_size,
)
from schedproof.core.fusion.schedulers.parameters import (
    DeviceProfile,
    LaunchParams,
    ReductionParams,
    SchedulerType,
)
from schedproof.core.fusion.schedulers.steps import LoopCutter
from schedproof.specs.fusion.tensors import (
    MAX_BLOCK_THREADS,
    Axis,
    AxisKind,
    FusionTensor,
    ParallelType,
)

_WARP = 32
_THREADS = 128
#: The block grows until a thread has no more vectors of a row than this.
_SHARE = 32


def persistent_buffers(dimensions: Dimensions) -> dict[FusionTensor, list[Axis]]:
    """The tensors that are needed both before and after a reduction, with the axes to keep."""
    found = unmappable(dimensions.fusion)
    kept = {t: dimensions.of(a for a in t.elements if a in found) for t in dimensions.tensors}
    return {tensor: axes for tensor, axes in kept.items() if axes}


def persistent_bytes(dimensions: Dimensions, sizes: SampleSizes) -> int:
    """The most that one row's buffers hold at a time."""
    step = {tensor: at for at, tensor in enumerate(dimensions.tensors)}
    consumers = dimensions.fusion.consumers()
    lives = [
        (
            range(step[tensor], max(step[each] for each in consumers[tensor])),
            sizes.count(axes) * item_size(tensor),
        )
        for tensor, axes in persistent_buffers(dimensions).items()
    ]
    return max(sum(size for life, size in lives if now in life) for now in step.values())


def find_reference(dimensions: Dimensions, *, persistent: bool) -> FusionTensor:
    if not dimensions.reductions:
        raise Unsuited("no_reduction: the fusion has no sum or max")
    first = dimensions.reductions[0]
    if not dimensions.is_reference(first):
        raise Unsuited(f"no_reference: the reduction {first.name} lacks one of the dimensions")
    dimensions.check_broadcasts()
    reduced = dimensions.reduced(first)
    for each in dimensions.reductions:
        if persistent and dimensions.of(each.logical)[-1] not in dimensions.reduced(each):
            raise Unsuited(f"not_inner: {each.name} does not reduce its innermost axis")
        same_axes = dimensions.of(each.logical) == dimensions.of(first.logical)
        if not same_axes or dimensions.reduced(each) != reduced:
            raise Unsuited(f"different_patterns: {first.name} and {each.name} differ in their axes")
    dimensions.check_outputs(first.logical, first.elements)
    buffers = persistent_buffers(dimensions)
    if persistent and not buffers:
        raise Unsuited("no_persistent_buffer: no tensor is needed again after a reduction")
    if buffers and not persistent:
        raise Unsuited(f"needs_persistence: {next(iter(buffers)).name} is needed again")
    return first


def heuristics(
    dimensions: Dimensions, sizes: SampleSizes, device: DeviceProfile, *, persistent: bool
) -> ReductionParams:
    reference = find_reference(dimensions, persistent=persistent)
    if persistent and (size := persistent_bytes(dimensions, sizes)) > device.persistent_bytes:
        raise Unsuited(
            f"too_large: a row needs {size} bytes, and a block keeps {device.persistent_bytes}"
        )
    kind = SchedulerType.inner_persistent if persistent else SchedulerType.reduction
    params = ReductionParams(scheduler_type=kind, tag=kind.name)
    reduced, inner = dimensions.reduced(reference), dimensions.of(reference.logical)[-1]
    length, rows = sizes.count(reduced), sizes.count(reference.elements)
    params.fastest_dim = inner in reduced
    if not params.fastest_dim:
        params.multiple_reds_per_blk = True
        params.cross_block_inner_reduction = length > _SHARE
        shared = LaunchParams(bdimx=_WARP, bdimy=_THREADS // _WARP)
        params.lparams = shared if params.cross_block_inner_reduction else LaunchParams()
        return params
    if length >= _THREADS and rows * length > device.multiprocessors * _THREADS:
        width = sizes.vector_width(steps.vectorizable(dimensions, inner))
        params.vectorize_inner_reduction = width > 1
        params.unroll_factor_inner_reduction = width
    threads = _WARP
    while (
        threads < MAX_BLOCK_THREADS
        and threads * _SHARE * params.unroll_factor_inner_reduction < length
    ):
        threads *= 2
    params.multiple_reds_per_blk = threads < _THREADS and rows > device.multiprocessors * _WARP
    params.lparams = LaunchParams(
        bdimx=threads, bdimy=_THREADS // threads if params.multiple_reds_per_blk else 1
    )
    return params


def apply(dimensions: Dimensions, params: ReductionParams) -> None:
    fusion = dimensions.fusion
    first = find_reference(dimensions, persistent=params.persistent_kernel)
    width = params.unroll_factor_inner_reduction
    vectors = steps.vectorizable(dimensions, dimensions.reduced(first)[-1])
    copies = steps.cache_arguments(dimensions)
    # Caching an output hands its reduction to the cache.
    reference = steps.view(first.producers[0] if first in copies else first)

    along, across = (
        (ParallelType.block_x, params.lparams.bdimx),
        (ParallelType.block_y, params.lparams.bdimy),
    )[:: 1 if params.fastest_dim else -1]
    reduced = [axis for axis in reference.loop if axis.kind is AxisKind.REDUCTION]
    rows = LoopCutter(reference, [axis for axis in reference.loop if axis not in reduced])
    if params.multiple_reds_per_blk:
        rows.cut(across[1], across[0])
    rows.cut(params.unroll_factor_iter_dom).bind(ParallelType.grid_x)
    row = LoopCutter(reference, reduced).cut(width)
    if params.cross_block_inner_reduction:
        row.cut(along[1], along[0])
    steps.order(reference, rows.loops + row.loops)
    transform_like(reference)
    parallelize_like(reference)

    if params.cross_block_inner_reduction:
        for tensor in Dimensions(fusion).reductions:
            serial = [
                at
                for at, axis in enumerate(tensor.loop)
                if axis.kind is AxisKind.REDUCTION and axis.parallel_type is ParallelType.serial
            ]
            steps.view(tensor).rfactor(serial)
    if params.vectorize_inner_reduction:
        steps.vectorize((copies[each] for each in vectors), width)
    inline_most([steps.view(each) for each in fusion.tensors()])
