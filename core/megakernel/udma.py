"""UDMA queues: the MoE layer's tasks placed on the workers of architecture 3510.

A rank talks to a peer over one queue pair, so all its transfers to that peer go to one odd vector
core. The activations go to the even ones, where no transfer stands behind them.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from schedproof.specs.megakernel.config import Core, RuntimeConfigC, WaitMode, WorkerQueue
from schedproof.specs.megakernel.kernel import KernelLayout
from schedproof.specs.megakernel.moe_stages import Activation, Matmul, Transfer
from schedproof.specs.megakernel.udma import UDMA_POLL_INTERVAL
from schedproof.specs.megakernel.workers import set_worker_queues
from schedproof.specs.plan.columns import Ints

#: Upstream's names: the cube queue pipelined expert by expert, or left stage by stage.
UdmaPolicy = Literal["two_expert_pipeline", "builder_order"]
ReadyDepth = Literal[0, 1, 8]
_RESCAN_INTERVAL = 10
#: The vector core that waits for the end of the launch.
_LEADER = 1


def set_transfer_polling(config: RuntimeConfigC, layout: KernelLayout) -> None:
    for stage, rows in layout.spans():
        if isinstance(stage, Transfer):
            config.tasks["dependency_poll_interval_us"][rows] = UDMA_POLL_INTERVAL


def placed(config: RuntimeConfigC, layout: KernelLayout, rank: int, depth: int) -> RuntimeConfigC:
    """A layout 0 config on UDMA queues. Each core keeps the order that its tasks had, and only
    the cores that compute get a window of `depth`. The task table is shared with `config`."""
    cores, core_of = layout.cube_cores, _cores(layout, rank)
    queues, records = {}, []
    for kind, depths in ((Core.CUBE, [depth] * cores), (Core.VECTOR, [depth, 0] * cores)):
        ids = config.queue(kind)
        queues[kind] = ids[np.argsort(core_of[ids], kind="stable")]
        ends = np.cumsum(np.bincount(core_of[ids], minlength=len(depths))).tolist()
        records += [
            WorkerQueue(begin, end, window, 1, WaitMode.RESCAN, _RESCAN_INTERVAL)
            for begin, end, window in zip([0, *ends[:-1]], ends, depths, strict=True)
        ]
    result = replace(
        config,
        thresholds=config.thresholds.copy(),
        cube_task_indices=queues[Core.CUBE],
        vector_task_indices=queues[Core.VECTOR],
    )
    set_worker_queues(result, records)
    return result


def unplaced(config: RuntimeConfigC) -> RuntimeConfigC:
    """The layout 0 config that the builder made: its queues are in the order of the ids."""
    return replace(
        config,
        queue_layout=0,
        worker_queues=None,
        cube_task_indices=np.sort(config.cube_task_indices),
        vector_task_indices=np.sort(config.vector_task_indices),
    )


def _cores(layout: KernelLayout, rank: int) -> Ints:
    """Each task's core, numbered within its kind."""
    cores = layout.cube_cores
    core_of = np.full(layout.task_count, _LEADER)
    for stage, rows in layout.spans():
        if isinstance(stage, Transfer):
            core_of[rows] = 2 * _transfer_lanes(stage, rank, cores) + 1
        elif isinstance(stage, Matmul | Activation):
            lane = np.arange(stage.count) % (stage.count // stage.local_experts) % cores
            core_of[rows] = lane if stage.queue is Core.CUBE else 2 * lane
    return core_of


def _transfer_lanes(stage: Transfer, rank: int, lanes: int) -> Ints:
    """A peer's lane is its distance from this rank. The copies that stay on the rank are spread
    over the lanes that have no peer, or over all if there are none."""
    distance = (stage.peers() - rank) % stage.ranks
    free = np.setdiff1d(np.arange(lanes), np.arange(1, stage.ranks) % lanes)
    own = free if len(free) else np.arange(lanes)
    entry, tile = np.divmod(np.arange(stage.count), stage.group)
    spread = own[(entry % stage.local_experts + tile) % len(own)]
    return np.where(distance > 0, distance % lanes, spread)
