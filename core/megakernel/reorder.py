"""The queue reorders. The public ones check their preconditions before they change anything."""

import numpy as np
from numpy.typing import NDArray

from schedproof.core.megakernel.compact import compact_counts
from schedproof.core.megakernel.index_maps import (
    cube_pipeline_source,
    interleave_source,
    ratr_source,
    vector_pipeline_source,
)
from schedproof.core.megakernel.topology import TaskSplitValue, check_sizes
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.compact import is_compact
from schedproof.specs.megakernel.config import Core, RuntimeConfigC, TaskType
from schedproof.specs.megakernel.live import AnyConfig, view
from schedproof.specs.megakernel.moe import ACT_GRAD_TILING, W2_GRAD_TILING, MoeSizes
from schedproof.specs.megakernel.workers import check_dealt_in_turn

DEFAULT_CUBE_CORES = 24
#: What stands between dispatch and combine. In MXFP8 that is two stages, of different types.
_ACTIVATIONS = (
    *(TaskType.SWIGLU, TaskType.SWIGLU_GRAD, TaskType.SITU_GLU, TaskType.SITU_GLU_GRAD),
    *(TaskType.MX_QUANTISE, TaskType.MX_SWIGLU, TaskType.MX_SWIGLU_GRAD),
)


def revise_task_queue(
    cfg: AnyConfig,
    tsv: TaskSplitValue,
    dispatch_task_num: int,
    swiglu_task_num: int,
    combine_task_num: int | None = None,
) -> None:
    """RATR, the rank-aware tile reorder, in place on the vector queue.

    Dispatch and combine go from (peer, expert, tile) order to (expert, tile, peer), with each rank
    starting at itself, so that the ranks do not all address one peer at once. A compact plan that
    the planner has reordered is left as it is.
    """
    cfg, dispatch, swiglu = view(cfg), dispatch_task_num, swiglu_task_num
    combine = dispatch if combine_task_num is None else combine_task_num
    check_sizes(dispatch_task_num=dispatch, swiglu_task_num=swiglu, combine_task_num=combine)
    dispatch, swiglu, combine = compact_counts(cfg, tsv, (dispatch, swiglu, combine))
    if not 0 <= tsv.rank_id < tsv.ep:
        raise InputError(f"RATR needs a rank_id from 0 to {tsv.ep - 1}, not {tsv.rank_id}")
    transfers = (("dispatch", 0, dispatch), ("combine", dispatch + swiglu, combine))
    for name, _, count in transfers:
        if count % tsv.all_expert_num:
            raise InputError(
                f"RATR needs the number of experts ({tsv.all_expert_num}) to divide "
                f"{name}_task_num ({count})"
            )
    check_dealt_in_turn(cfg, Core.VECTOR, "RATR")
    old = cfg.queue(Core.VECTOR)
    if _is_finished_compact(cfg, tsv, dispatch, swiglu, combine):
        return
    for name, start, count, types in (
        (*transfers[0], (TaskType.PUT, TaskType.GET)),
        ("swiglu", dispatch, swiglu, _ACTIVATIONS),
        (*transfers[1], (TaskType.PUT,)),
    ):
        if not _are_stages(cfg, old[start : start + count], count, types):
            raise InputError(
                "RATR needs the vector queue to open with dispatch, SwiGLU and combine, of the "
                f"lengths given, but its {count} entries from {start} on are not the {name} "
                f"tasks: check {name}_task_num"
            )
    new = old.copy()
    for _, start, count in transfers:
        source = ratr_source(
            np.arange(count), count, tsv.ep, tsv.single_rank_expert_num, tsv.rank_id
        )
        new[start : start + count] = old[start + source]
    cfg.vector_task_indices[:] = new


def _is_finished_compact(
    cfg: RuntimeConfigC, tsv: TaskSplitValue, dispatch: int, swiglu: int, combine: int
) -> bool:
    """Whether a compact vector queue is as the planner leaves it: after RATR, and pipelined."""
    counts, experts = (dispatch, swiglu, combine), tsv.single_rank_expert_num
    found = cfg.queue(Core.VECTOR)[: sum(counts)]
    if len(found) < sum(counts) or swiglu % experts or not is_compact(cfg.tasks[:1]):
        return False
    ids = np.sort(found)
    for start, count in ((0, dispatch), (dispatch + swiglu, combine)):
        source = ratr_source(np.arange(count), count, tsv.ep, experts, tsv.rank_id)
        ids[start : start + count] = ids[start + source]
    source = vector_pipeline_source(np.arange(len(ids)), experts, *(n // experts for n in counts))
    return np.array_equal(found, ids[source])


def revise_gmm_task_queue_bwd(
    cfg: AnyConfig,
    tsv: TaskSplitValue,
    act_grad_task_num: int,
    num_cube_cores: int = DEFAULT_CUBE_CORES,
) -> None:
    """The GMM interleave, in place on a backward cube queue.

    Expert by expert, w2_grad comes just before act_grad, and every task stays on its core.
    """
    cfg, count, experts = view(cfg), act_grad_task_num, tsv.single_rank_expert_num
    check_sizes(act_grad_task_num=count, num_cube_cores=num_cube_cores)
    if count != experts * num_cube_cores:
        raise InputError(
            f"the GMM interleave needs act_grad_task_num ({count}) to be the local experts "
            f"({experts}) times num_cube_cores ({num_cube_cores})"
        )
    if num_cube_cores != cfg.num_cube_cores:
        raise InputError(
            f"the GMM interleave needs num_cube_cores ({num_cube_cores}) to be the config's "
            f"({cfg.num_cube_cores})"
        )
    check_dealt_in_turn(cfg, Core.CUBE, "the GMM interleave")
    old = cfg.queue(Core.CUBE)
    for name, start, slot in (("act_grad", 0, ACT_GRAD_TILING), ("w2_grad", count, W2_GRAD_TILING)):
        if not _is_stage(cfg, old[start : start + count], count, "tiling_slot", (slot,)):
            raise InputError(
                "the GMM interleave needs the cube queue to open with act_grad and then w2_grad, "
                f"but its {count} entries from {start} on are not the {name} tasks"
            )
    source = interleave_source(np.arange(2 * count), count, num_cube_cores)
    cfg.cube_task_indices[: 2 * count] = old[source]


def pipeline_vector_queue(cfg: RuntimeConfigC, sizes: MoeSizes) -> None:
    """The vector pipeline, in place on a queue that RATR has put in expert order."""
    dispatch, combine = (sizes.ranks * tiling.tiles for tiling in (sizes.dispatch, sizes.combine))
    slots = np.arange(sizes.local_experts * (dispatch + sizes.swiglu.tiles + combine))
    source = vector_pipeline_source(
        slots, sizes.local_experts, dispatch, sizes.swiglu.tiles, combine
    )
    cfg.vector_task_indices[slots] = cfg.vector_task_indices[source]


def pipeline_cube_queue(cfg: RuntimeConfigC, sizes: MoeSizes) -> None:
    """The cube pipeline, in place on a forward queue or on an interleaved backward one."""
    stages = 2 if sizes.backward else 1
    slots = np.arange(2 * sizes.local_experts * stages * sizes.cube_cores)
    source = cube_pipeline_source(slots, sizes.local_experts, stages, sizes.cube_cores)
    cfg.cube_task_indices[slots] = cfg.cube_task_indices[source]


def _are_stages(
    cfg: RuntimeConfigC, ids: NDArray[np.int32], count: int, types: tuple[int, ...]
) -> bool:
    """Whether `ids` are `count` tasks, and a whole stage of each of the `types` among them."""
    if len(ids) < count or ids.min() < 0 or ids.max() >= cfg.task_capacity:
        return False
    found = cfg.tasks["task_type"][ids]
    stages = (ids[found == each] for each in np.unique(found))
    return all(_is_stage(cfg, stage, len(stage), "task_type", types) for stage in stages)


def _is_stage(
    cfg: RuntimeConfigC, ids: NDArray[np.int32], count: int, field: str, values: tuple[int, ...]
) -> bool:
    """Whether `ids` are all the tasks of one stage, which has one of `values` in `field`."""
    if len(ids) < count or ids.min() < 0 or ids.max() >= cfg.task_capacity:
        return False
    return bool(
        np.isin(cfg.tasks[field][ids], values).all()
        and (cfg.tasks["task_split_num"][ids] == count).all()
        and np.array_equal(np.sort(ids), ids.min() + np.arange(count))
    )
