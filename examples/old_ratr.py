"""Replays a fault that RATR once had, which a bounds check accepts and `verify` refutes.

The old reorder took the combine segment to be as long as the dispatch segment. With taller
combine tiles it is shorter, so the reorder read past the end of the queue, where the image holds
zeros. Task 0 then runs three times, a combine and terminate never run, and nothing hangs: some
tokens just never come back from their expert.
"""

import numpy as np

from schedproof import Report, verify
from schedproof.core.megakernel import MoeLayer, RuntimeConfigC, plan_moe, validate_runtime_config

LAYER = MoeLayer(tp=1, ep=2, seq_size=512, experts=4, top_k=2, cube_cores=2, combine_tile=512)


def old_ratr(config: RuntimeConfigC, layer: MoeLayer, rank: int) -> None:
    """The reorder as it was: one length for both segments, and no checks."""
    tokens, local = layer.seq_size // layer.tp, layer.experts // layer.ep
    dispatch = layer.experts * tokens // layer.dispatch_tile
    swiglu = local * layer.ep * tokens // layer.swiglu_tile
    queue = config.vector_task_indices
    old = np.concatenate([queue, np.zeros(dispatch, queue.dtype)])
    new = old.copy()
    for start in (0, dispatch + swiglu):
        by_peer = old[start : start + dispatch].reshape(layer.ep, -1)
        new[start : start + dispatch] = np.roll(by_peer, -rank, axis=0).T.ravel()
    queue[:] = new[: len(queue)]


def main() -> Report:
    before = plan_moe(LAYER, reorder=False)
    after = [config.copy() for config in before]
    for rank, config in enumerate(after):
        old_ratr(config, LAYER, rank)
        validate_runtime_config(config)
    for name, configs in (("before", before), ("after", after)):
        print(f"Rank 0's vector queue ends, {name + ':':<7}", *configs[0].vector_task_indices[-5:])
    print("The bounds validator accepts every rank.\n")
    report = verify(after, against=before)
    print(report)
    return report


if __name__ == "__main__":
    main()
