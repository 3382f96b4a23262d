"""Plans the MoE layer compactly: a task for each vector worker, and not one for each tile.

Tiles must cover the worst routing, so with many experts nearly all of them are empty. A compact
task takes a share of the rows that the routing really gives.
"""

from dataclasses import replace

import numpy as np

from schedproof.core.megakernel.compact_maps import activation_tasks, first_position, transfer_tasks
from schedproof.core.megakernel.topology import TaskSplitValue
from schedproof.specs.megakernel.compact import CompactActivation, CompactTransfer, is_compact
from schedproof.specs.megakernel.config import Core, RuntimeConfigC, TaskType, WaitMode, WorkerQueue
from schedproof.specs.megakernel.moe import MoeSizes
from schedproof.specs.megakernel.moe_tiling import Tiling
from schedproof.specs.megakernel.workers import MAX_DEPTH, set_worker_queues
from schedproof.specs.plan.timing import Times

#: Upstream keeps to tiles from this intermediate size up, and where they are not many times more.
WIDE_INTERMEDIATE, LEAST_SAVING = 2048, 4
_POLL_INTERVAL_US = 5


def compact_sizes(dense: MoeSizes, tokens: int) -> MoeSizes:
    """The same layer with compact tasks, where a rank has `tokens`."""
    ranks, workers, options = dense.ranks, 2 * dense.cube_cores, dense.options
    dispatch, swiglu, combine = (t.height for t in (dense.dispatch, dense.swiglu, dense.combine))
    return replace(
        dense,
        compact=True,
        dispatch=Tiling(transfer_tasks(tokens, dispatch, ranks, workers), dispatch),
        swiglu=Tiling(activation_tasks(ranks * tokens, swiglu, workers), swiglu),
        combine=Tiling(transfer_tasks(tokens, combine, ranks, workers), combine),
        options=replace(options, poll_interval=options.poll_interval or _POLL_INTERVAL_US),
    )


def is_worthwhile(dense: MoeSizes, tokens: int) -> bool:
    """Upstream's rule. On both sides it counts only whole tiles, of which a range may have none."""
    compact, tiles, tasks = compact_sizes(dense, tokens), 0, 0
    for ranges, rows, tiling in (
        (dense.ranks, tokens, compact.dispatch),
        (1, dense.ranks * tokens, compact.swiglu),
        (dense.ranks, tokens, compact.combine),
    ):
        whole = rows // tiling.height
        tiles += ranges * whole
        tasks += ranges * min(tiling.tiles, whole)
    return dense.intermediate < WIDE_INTERMEDIATE and tiles >= LEAST_SAVING * tasks


def deal_to_all_workers(config: RuntimeConfigC) -> None:
    """Deals both queues round-robin, in place. Only vector workers may pass a waiting task."""
    records = []
    cubes = config.num_cube_cores
    for core, count, depth in ((Core.CUBE, cubes, 0), (Core.VECTOR, 2 * cubes, MAX_DEPTH)):
        end = len(config.queue(core))
        records += [
            WorkerQueue(first_position(k, end), end, depth, count, WaitMode.HEAD, _POLL_INTERVAL_US)
            for k in range(count)
        ]
    set_worker_queues(config, records)


def compact_counts(
    config: RuntimeConfigC, tsv: TaskSplitValue, counts: tuple[int, int, int]
) -> tuple[int, int, int]:
    """The tasks of dispatch, SwiGLU and combine, where `counts` are a compact config's tiles.

    A caller who works the counts out from the sizes need not know which lowering was chosen.
    Any other `counts` come back as they are.
    """
    kinds = config.tasks["task_type"]
    transfers = np.flatnonzero(kinds == TaskType.PUT)
    activations = np.flatnonzero(np.isin(kinds, (TaskType.SWIGLU, TaskType.SWIGLU_GRAD)))
    if not len(transfers) or not len(activations):
        return counts
    tasks = config.tasks[[transfers[0], activations[0], transfers[-1]]]
    rows = tsv.all_expert_num * tsv.per_expert_seq_to_other  # for each of the three stages
    heights = tasks["task_split_value"].tolist()
    if is_compact(tasks[:1]) and all(n * h == rows for n, h in zip(counts, heights, strict=True)):
        dispatch, swiglu, combine = tasks["task_split_num"].tolist()
        return dispatch, swiglu, combine
    return counts


def shared_rows(stage: CompactTransfer | CompactActivation, tasks: int, rows: Times) -> Times:
    """How many of its entry of `rows` fall to each task, where `tasks` in a row share them.

    The rows are averages, and need not be whole.
    """
    task = np.arange(stage.count) % tasks
    if isinstance(stage, CompactTransfer):
        piece = np.ceil(rows / tasks)
        return np.clip(rows - task * piece, 0, piece)
    height = stage.split_value
    rounds, rest = np.divmod(rows, tasks * height)
    shares: Times = rounds * height + np.clip(rest - task * height, 0, height)
    return shares
