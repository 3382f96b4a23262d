"""The two steps of the balanced order, on one block of the vector queue.

The pass chooses `tiles` and `turn` from its estimate of the work. The theorem holds for every
choice, so a poor estimate can cost time but never a task.
"""

from dataclasses import replace

from schedproof.core.megakernel.index_maps import remote_first_source, rotation_source
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.permutation import permutation_obligations
from schedproof.proofs.smt.symbolic import below, variables
from schedproof.proofs.smt.tracing import trace

others, tiles, size, turn = variables("others tiles size turn")


def permutation() -> list[Obligation]:
    steps = {
        "sorting": permutation_obligations(
            lambda slot: trace(remote_first_source, slot, others, tiles),
            tiles * (others + 1),
            [others >= 1, tiles >= 0],
        ),
        "rotating": permutation_obligations(
            lambda slot: trace(rotation_source, slot, size, turn), size, [below(turn, size)]
        ),
    }
    return [
        replace(each, name=f"{step}-{each.name}", sentence=f"in {step}, {each.sentence}")
        for step, obligations in steps.items()
        for each in obligations
    ]
