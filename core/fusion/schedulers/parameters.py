"""What a scheduler decides, as data that can be edited. The names are nvFuser's."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from enum import Enum, auto

from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import MAX_BLOCK_THREADS

MAX_GRID_Y = 65535


class SchedulerType(Enum):
    """In order of priority, after `none`."""

    none = auto()
    expr_eval = auto()
    no_op = auto()
    matmul = auto()
    reduction = auto()
    resize = auto()
    transpose = auto()
    pointwise = auto()
    inner_persistent = auto()
    outer_persistent = auto()
    inner_outer_persistent = auto()


# nvFuser's enums are pybind11's, and programs list their members and docstrings by this table.
setattr(SchedulerType, "__entries", {each.name: (each, None) for each in SchedulerType})


@dataclass(frozen=True, kw_only=True)
class DeviceProfile:
    """What verdicts and heuristics know of a GPU. The defaults are those of an H100 SXM."""

    multiprocessors: int = 132
    threads_per_multiprocessor: int = 2048
    #: What one block may keep of a row: half of a multiprocessor's registers.
    persistent_bytes: int = 128 * 1024

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(kw_only=True, slots=True)
class LaunchParams:
    """The block's dimensions, for at most 1,024 threads. The grid follows from the sizes."""

    bdimx: int = 128
    bdimy: int = 1


@dataclass(kw_only=True, slots=True)
class HeuristicParams:
    """A scheduler's parameters. Setting a field that they lack raises `AttributeError`."""

    scheduler_type: SchedulerType
    tag: str = ""
    lparams: LaunchParams = field(default_factory=LaunchParams)


@dataclass(kw_only=True, slots=True)
class PointwiseParams(HeuristicParams):
    """The parameters of the `pointwise` scheduler."""

    scheduler_type: SchedulerType = SchedulerType.pointwise
    #: Above 0, the axes left of it are merged into rows on `grid_y`, and the others into columns on
    #: `grid_x`. The heuristic sets it when broadcasts make it save a tenth of the traffic.
    break_point: int = field(default=0, metadata={"least": 0})
    #: A block takes `lparams.bdimy` rows.
    split_block: bool = False
    #: A serial loop keeps `grid_y` within its limit of 65,535.
    split_grid_y_dim: bool = False
    #: Rows go on `grid_x` and columns on `grid_y`.
    flip_grid_binding: bool = False
    #: The elements in a vector, which has at most 16 bytes. The heuristic's choice divides the
    #: innermost size, strides and address of each vectorised argument, and is 1 for small inputs.
    vectorization_factor: int = 1
    #: The vectors for each thread.
    unroll_factor_inner: int = 1
    #: The rows for each thread. This and `split_block` need a break point.
    unroll_factor_outer: int = 1


@dataclass(kw_only=True, slots=True)
class ReductionParams(HeuristicParams):
    """The parameters of the `reduction` and `inner_persistent` schedulers."""

    scheduler_type: SchedulerType = SchedulerType.reduction
    #: `block_x` runs along the reduced axes and `block_y` along the others. If false, the reverse.
    fastest_dim: bool = True
    #: Threads share a reduction. If false, each makes whole ones.
    cross_block_inner_reduction: bool = True
    #: A block makes several reductions side by side.
    multiple_reds_per_blk: bool = False
    #: Whether the elements of `unroll_factor_inner_reduction` move as a vector.
    vectorize_inner_reduction: bool = False
    #: The neighbouring elements for each thread.
    unroll_factor_inner_reduction: int = 1
    #: The reductions that each thread makes, one after another.
    unroll_factor_iter_dom: int = 1

    @property
    def persistent_kernel(self) -> bool:
        """True for `inner_persistent`."""
        return self.scheduler_type is SchedulerType.inner_persistent


@dataclass(kw_only=True, slots=True)
class TransposeParams(HeuristicParams):
    """The parameters of the `transpose` scheduler, which turns tiles in shared memory."""

    scheduler_type: SchedulerType = SchedulerType.transpose
    #: The tile's size along the first group's innermost axis. `tile_size2` is along the second's.
    tile_size1: int = 32
    tile_size2: int = 32
    #: All tiles go on `grid_x`. If false, those along the first group's axis go on `grid_y`.
    flatten_grid: bool = False


def check_fields(values: HeuristicParams | LaunchParams | DeviceProfile) -> None:
    for each in fields(values):
        value, least = getattr(values, each.name), each.metadata.get("least", 1)
        if each.type == "int" and (type(value) is not int or value < least):
            raise FusionError(f"{each.name} must be an integer of {least} or more, not {value!r}")
        if each.type in ("bool", "LaunchParams") and type(value).__name__ != each.type:
            raise FusionError(f"{each.name} must be a {each.type}, not {value!r}")


def check_parameters(params: HeuristicParams) -> None:
    check_fields(params)
    check_fields(params.lparams)
    if (threads := params.lparams.bdimx * params.lparams.bdimy) > MAX_BLOCK_THREADS:
        raise FusionError(
            f"lparams asks for {threads} threads, and a block has {MAX_BLOCK_THREADS}"
        )
