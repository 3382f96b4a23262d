"""Whether an algorithm that deadlocks would finish if its connections had more slots."""

from bisect import bisect_left
from collections import Counter
from dataclasses import replace

from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.specs.msccl.lowering import Lowering


def slots_note(lowering: Lowering) -> str | None:
    """For a lowering that deadlocks: how many slots would let it finish, if any number would."""

    def finishes(slots: int) -> bool:
        plan = replace(lowering, slots=slots).plan
        return len(Interpreter(plan).run().started) == len(plan)

    most = max(Counter(p.block.name for p in lowering.pieces if p.step.sends).values(), default=0)
    if most <= lowering.slots or not finishes(most):
        return None
    enough = bisect_left(range(most), True, lo=lowering.slots + 1, key=finishes)
    return (
        f"the deadlock would go away with more slots: {enough:,} for each connection are enough, "
        f"and {lowering.algorithm.protocol} has {lowering.slots}"
    )
