"""The balanced order: each expert's long vector tasks go to the lanes that have had least work.

A queue is dealt to its lanes in turn, so a task's slot decides its lane. RATR cycles over the
peers, and where their number shares a factor with the lanes', some lanes get every short local
copy and others only long remote ones.

A block holds one stage's tasks for one local expert. Those that even routing fills are sorted,
remote ones first, and the block is rotated to lay them on the least loaded lanes. A block's tasks
all wait on one event and the blocks keep their order, so no task comes to stand behind one that
waits for it.
"""

from functools import lru_cache

import numpy as np

from schedproof.core.megakernel.index_maps import remote_first_source, rotation_source
from schedproof.specs.megakernel.config import RuntimeConfigC
from schedproof.specs.megakernel.moe import MoeSizes
from schedproof.specs.megakernel.moe_tiling import Tiling
from schedproof.specs.plan.columns import Ints

#: What a row to or from another rank weighs against a local one, as in the default `MoeCosts`.
#: Whole numbers keep the order the same on every machine.
_REMOTE_WEIGHT = 10


def balance_vector_queue(cfg: RuntimeConfigC, sizes: MoeSizes) -> None:
    """The balanced order, in place on a queue that RATR has put in expert order."""
    sources = _sources(sizes)
    cfg.vector_task_indices[: len(sources)] = cfg.vector_task_indices[sources]


@lru_cache(maxsize=1)
def _sources(sizes: MoeSizes) -> Ints:
    """The old slot of each new one. RATR counts peers from each rank, so all ranks share this."""
    sent = -(-sizes.rows // (sizes.ranks * sizes.local_experts))
    received = -(-sizes.rows // sizes.local_experts)
    blocks, first = [], 0
    for tiling, peers, rows in (
        (sizes.dispatch, sizes.ranks, sent),
        (sizes.swiglu, 1, received),
        (sizes.combine, sizes.ranks, sent),
    ):
        slots = np.arange(tiling.tiles * peers)
        filled = min(-(-rows // tiling.height), tiling.tiles)
        longest_first, busy = slots.copy(), slice(filled * peers)
        if peers > 1:
            longest_first[busy] = remote_first_source(slots[busy], peers - 1, filled)
        weights = _weights(longest_first[busy], tiling, peers, rows)
        # Lanes wait for matmuls between stages, so work in one stage says little about the next.
        load = np.zeros(sizes.cube_cores, np.int64)
        for _ in range(sizes.local_experts):
            turn = _deal(weights, (first + slots) % len(load), load)
            blocks.append(first + longest_first[rotation_source(slots, len(slots), turn)])
            first += len(slots)
    return np.concatenate(blocks)


def _weights(offsets: Ints, tiling: Tiling, peers: int, rows: int) -> Ints:
    """The work of the tasks at these offsets of an old block, if each peer has `rows` rows."""
    tile, peer = np.divmod(offsets, peers)
    held: Ints = np.minimum(rows - tile * tiling.height, tiling.height)
    return held * np.where(peer == 0, 1, _REMOTE_WEIGHT)


def _deal(weights: Ints, lanes: Ints, load: Ints) -> int:
    """The turn that lays a block's first tasks on the least loaded lanes. Adds them to `load`."""

    def lanes_at(turn: int) -> Ints:
        return lanes.take(turn + np.arange(len(weights)), mode="wrap")

    turns = range(min(len(load), len(lanes)))
    best = min(turns, key=lambda turn: int(load[lanes_at(turn)] @ weights))
    np.add.at(load, lanes_at(best), weights)
    return best
