"""Plans the MoE layer compactly: a task for each vector worker, and not one for each tile.

Tiles must cover the worst routing, so with many experts nearly all of them are empty. A compact
task takes a share of the rows that the routing really gives.
"""

from dataclasses import replace

import numpy as np

from schedproof.core.megakernel.compact_maps import activation_tasks, first_position, transfer_tasks
from schedproof.specs.megakernel.compact import CompactActivation, CompactTransfer
from schedproof.specs.megakernel.config import Core, RuntimeConfigC, WaitMode, WorkerQueue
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


def shared_rows(stage: CompactTransfer | CompactActivation, tasks: int, rows: float) -> Times:
    """How many of `rows`, which may be an average, fall to each of `tasks` tasks in a row."""
    task = np.arange(stage.count, dtype=np.float64) % tasks
    height = np.ceil(rows / tasks) if isinstance(stage, CompactTransfer) else stage.split_value
    if not height:
        return np.zeros(stage.count)
    rounds, rest = divmod(rows, tasks * height)
    shares: Times = rounds * height + np.clip(rest - task * height, 0, height)
    return shares
