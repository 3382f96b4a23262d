"""The entry points: ask a scheduler, and let it schedule.

A scheduler checks the graph, then the sizes, and gives parameters. Its recipe reads only those, so
the schedule is for all sizes, whichever were sampled.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, overload

from schedproof.core.fusion.schedulers import pointwise, reduction, transpose, unscheduled
from schedproof.core.fusion.schedulers.dimensions import Dimensions, SampleSizes, Unsuited
from schedproof.core.fusion.schedulers.parameters import (
    DeviceProfile,
    HeuristicParams,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
    TransposeParams,
    check_parameters,
)
from schedproof.core.fusion.view import Graph
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import MemoryType, ParallelType

_H100 = DeviceProfile()
_PARAMETERS: dict[SchedulerType, type[HeuristicParams]] = {
    SchedulerType.pointwise: PointwiseParams,
    SchedulerType.reduction: ReductionParams,
    SchedulerType.inner_persistent: ReductionParams,
    SchedulerType.transpose: TransposeParams,
}
_MISSING = {
    SchedulerType.matmul: "no operator multiplies matrices",
    SchedulerType.resize: "no operator slices or pads",
    SchedulerType.outer_persistent: "only normalisations along the innermost axis are scheduled",
    SchedulerType.inner_outer_persistent: "it needs reductions that span the grid",
}


def can_schedule(
    fusion: Graph,
    scheduler_type: SchedulerType,
    inputs: Iterable[Any],
    *,
    device: DeviceProfile = _H100,
) -> tuple[bool, str]:
    """Whether the scheduler accepts, and its first reason not to."""
    try:
        compute_heuristics(fusion, scheduler_type, inputs, device=device)
    except Unsuited as reason:
        return False, str(reason)
    return True, ""


def find_compatible_schedulers(
    fusion: Graph, inputs: Iterable[Any], *, device: DeviceProfile = _H100
) -> list[SchedulerType]:
    """Those that accept, by priority. The fusion is never cut into segments."""
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    kinds = [kind for kind in SchedulerType if kind is not SchedulerType.none]
    return [kind for kind in kinds if can_schedule(fusion, kind, inputs, device=device)[0]]


def compute_heuristics(
    fusion: Graph,
    scheduler_type: SchedulerType,
    inputs: Iterable[Any],
    *,
    device: DeviceProfile = _H100,
) -> HeuristicParams:
    """The parameters that `schedule` would use. Nothing changes."""
    if not isinstance(device, DeviceProfile):
        raise FusionError(f"device must be a DeviceProfile, not {device!r}")
    with _asking(fusion, scheduler_type) as dimensions:
        sizes = SampleSizes(dimensions, inputs)
        match scheduler_type:
            case SchedulerType.pointwise:
                return pointwise.heuristics(dimensions, sizes, device)
            case SchedulerType.transpose:
                return transpose.heuristics(dimensions, sizes, device)
            case SchedulerType.reduction | SchedulerType.inner_persistent:
                persistent = scheduler_type is SchedulerType.inner_persistent
                return reduction.heuristics(dimensions, sizes, device, persistent=persistent)
        return HeuristicParams(scheduler_type=scheduler_type, tag=scheduler_type.name)


@overload
def schedule(
    fusion: Graph,
    scheduler_type: SchedulerType,
    inputs: Iterable[Any],
    *,
    device: DeviceProfile = ...,
) -> HeuristicParams: ...
@overload
def schedule(fusion: Graph, scheduler_type: SchedulerType, inputs: HeuristicParams) -> None: ...
@overload
def schedule(
    fusion: Graph, scheduler_type: SchedulerType, *, heuristic_params: HeuristicParams
) -> None: ...
def schedule(
    fusion: Graph,
    scheduler_type: SchedulerType,
    inputs: Iterable[Any] | HeuristicParams | None = None,
    *,
    heuristic_params: HeuristicParams | None = None,
    device: DeviceProfile = _H100,
) -> HeuristicParams | None:
    """Schedules in place. Given inputs, returns the parameters; given those, checks no sizes."""
    if (inputs is None) == (heuristic_params is None):
        raise FusionError("schedule takes either inputs or heuristic_params")
    if inputs is None or isinstance(inputs, HeuristicParams):
        _apply(fusion, scheduler_type, inputs or heuristic_params)
        return None
    params = compute_heuristics(fusion, scheduler_type, inputs, device=device)
    _apply(fusion, scheduler_type, params)
    return params


def _apply(fusion: Graph, kind: SchedulerType, params: HeuristicParams | None) -> None:
    with _asking(fusion, kind) as dimensions, fusion.atomic():
        wanted = _PARAMETERS.get(kind, HeuristicParams)
        if not isinstance(params, wanted) or params.scheduler_type is not kind:
            raise FusionError(f"these are not the {kind.name} scheduler's {wanted.__name__}")
        check_parameters(params)
        match params:
            case PointwiseParams():
                pointwise.apply(dimensions, params)
            case ReductionParams():
                reduction.apply(dimensions, params)
            case TransposeParams():
                transpose.apply(dimensions, params)
        fusion.scheduler = kind.name


@contextmanager
def _asking(fusion: Graph, kind: SchedulerType) -> Iterator[Dimensions]:
    """Makes the checks that come first, and puts the scheduler's name on any refusal."""
    if not isinstance(fusion, Graph):
        raise FusionError(f"a scheduler takes fd.fusion, not a {type(fusion).__name__}")
    if not isinstance(kind, SchedulerType) or kind is SchedulerType.none:
        raise FusionError(f"{kind!r} is not a scheduler")
    if not fusion.outputs:
        raise FusionError("the fusion has no output")
    try:
        if kind in _MISSING:
            raise Unsuited(f"not_implemented: {_MISSING[kind]}")
        _check_untouched(fusion)
        if kind is not SchedulerType.expr_eval:
            _check_no_reshape(fusion)
        dimensions = Dimensions(fusion)
        if kind is SchedulerType.expr_eval:
            unscheduled.check_views(dimensions)
        else:
            dimensions.check_one_kernel()
        if kind is SchedulerType.no_op:
            unscheduled.check_no_loops(dimensions)
        yield dimensions
    except Unsuited as reason:
        raise Unsuited(f"the {kind.name} scheduler does not accept: {reason}") from None


def _check_no_reshape(fusion: Graph) -> None:
    for tensor in fusion.tensors():
        if tensor.groups:
            raise Unsuited(f"has_reshape: {tensor.name} is a reshape, which is scheduled by hand")


def _check_untouched(fusion: Graph) -> None:
    for tensor in fusion.tensors():
        argument = tensor in fusion.inputs or tensor in fusion.outputs
        if (
            tensor.loop != tensor.logical
            or tensor.compute_at
            or tensor.allocation is not None
            or (not tensor.groups and any(axis.definition for axis in tensor.loop))
            or any(axis.parallel_type is not ParallelType.serial for axis in tensor.loop)
            or not (argument or tensor.memory_type is MemoryType.local)
        ):
            raise Unsuited(f"already_scheduled: {tensor.name} has a schedule")
