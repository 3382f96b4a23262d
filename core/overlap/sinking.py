"""Sinks waits, with the views of their results, to their first real use.

The list scheduler puts a wait where its transfer should have ended. Real transfers may take longer
than their cost says, and a later wait never lengthens the step. It does keep the inputs live.
"""

from collections.abc import Sequence

from schedproof.core.overlap.step import Step


def sink_waits(step: Step, order: Sequence[int], budget: int | None) -> list[int]:
    sinking = set(step.awaited)
    for index in order:
        if step.work[index] or step.allocated[index] or sinking.isdisjoint(step.above[index]):
            continue
        effects = step.footprints[index].effects
        if effects.aliases and not (effects.reads or effects.writes or index in step.transfers):
            sinking.add(index)

    memory = step.memory
    profile, last = memory.profile(order), memory.lifetimes(order)[1].tolist()
    #: Each node will stand above the node that has this step in `order`, or is that node.
    slots = [0] * len(order)
    for position in reversed(range(len(order))):
        index = order[position]
        slots[index] = position
        if index not in sinking:
            continue
        slot = min(slots[other] for other in step.below[index])
        kept = [storage for storage in memory.uses[index] if last[storage] < slot - 1]
        if budget is not None and kept:
            start = min(last[storage] for storage in kept) + 1
            trial = profile[start:slot].copy()
            for storage in kept:
                trial[last[storage] + 1 - start :] += memory.bytes[storage]
            if len(over := (trial > budget).nonzero()[0]):
                slot = start + int(over[0])
            profile[start:slot] = trial[: slot - start]
            for storage in kept:
                last[storage] = max(last[storage], slot - 1)
        slots[index] = slot
    return sorted(order, key=slots.__getitem__)
