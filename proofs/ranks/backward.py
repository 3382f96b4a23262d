"""Whether a backward pass through the ranks' collectives can still end.

Autograd runs the collectives that it recorded in the reverse order of their launches, and waits for
each at once. So two ranks that launch on two groups in opposite orders hang in the backward pass,
even where the transport lets the forward pass through.
"""

from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from schedproof.specs.ranks.lowering import Lowered, prefix
from schedproof.specs.ranks.program import Launch
from schedproof.specs.text.prose import listed


def crossed_backward(new: Lowered, old: Lowered) -> str:
    """Why the new order of launches may hang a backward pass, or nothing."""
    if not (crossed := crossed_launches(new)) or _differentiable(new) == _differentiable(old):
        return ""
    return (
        f"the ranks do not agree on an order of {crossed}, so a backward pass through them "
        "hangs; keep one order on all ranks, or launch them on tensors that need no gradients"
    )


def crossed_launches(new: Lowered) -> str:
    """The differentiable launches that have no order common to all ranks, or nothing."""
    if new.meetings.in_step:
        return ""
    orders = _differentiable(new)
    sorter: TopologicalSorter[tuple[str, int]] = TopologicalSorter()
    names: dict[tuple[str, int], str] = {}
    for rank, launches in enumerate(orders):
        seats = [new.meetings.seats[rank, name] for name in launches]
        meetings = [(seat.channel, seat.turn) for seat in seats]
        for meeting, name in zip(meetings, launches, strict=True):
            names.setdefault(meeting, prefix(rank, len(orders)) + name)
        for earlier, later in pairwise(meetings):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError as error:
        return listed(sorted({names[meeting] for meeting in error.args[1]}))
    return ""


def _differentiable(lowered: Lowered) -> list[list[str]]:
    return [
        [
            each.name
            for each in rank.program.instructions
            if isinstance(each, Launch) and each.differentiable
        ]
        for rank in lowered.ranks
    ]
