"""Puts evidence in an algorithm's own terms: gpu, tb, step, depid and slots."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from schedproof.proofs.plan.wording import Wording, Words, held_up
from schedproof.specs.msccl.lowering import Lowering, Need, Piece
from schedproof.specs.text.prose import counted

if TYPE_CHECKING:  # `evidence_base` says why
    from schedproof.specs.evidence import (
        Link,
        Overtaking,
        Starvation,
        Stop,
        UnlikePosts,
        WaitCycle,
    )


class AlgorithmWording(Wording):
    signal = "step"

    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering

    def starvation(self, seen: Starvation) -> Words:
        hint = "the two tbs of this connection do not have as many sends as receives"
        if Need.DEPENDENCY in map(self._need, seen.stops):
            hint = 'depid or deps is wrong, or the step that is meant lacks hasdep="1"'
        return super().starvation(seen)._replace(hint=hint)

    def starved(self, stop: Stop) -> str:
        return f"{self._waiting(stop)}: {_never(self._need(stop))}"

    def cycle(self, seen: WaitCycle) -> Words:
        needs = set(map(self._need, seen.links))
        hint = "an awaited step stands behind the step that blocks its tb"
        if Need.SLOT in needs:
            hint = (
                f"a tb can be only {counted(self._lowering.slots, 'send')} ahead of its peer, "
                "and here the receives stand behind more sends than that"
            )
        elif Need.DEPENDENCY in needs:
            hint += ", or a depid is wrong"
        return super().cycle(seen)._replace(hint=hint)

    def link(self, link: Link) -> str:
        return f"{self._waiting(link)}: that takes {link.owed_by}, which {held_up(link)}"

    def since(self, seen: Overtaking) -> str:
        """The plan's counters are nothing that the file shows."""
        return ""

    def why_unordered(self, seen: Overtaking) -> str:
        if seen.held.queue == seen.other.queue:
            return "a tb runs its steps in order"
        return f"no depid or message makes {seen.other.task} wait for {seen.held.task}"

    def unlike_posts(self, seen: UnlikePosts) -> Words:
        hint = "send n of a connection meets its receive n, so both tbs need the same list of cnt"
        return super().unlike_posts(seen)._replace(hint=hint)

    @cached_property
    def _pieces(self) -> dict[str, Piece]:
        return {piece.name: piece for piece in self._lowering.pieces}

    def _need(self, stop: Stop) -> Need:
        """Which of its needs a step is stopped at. No piece meets that of a starved step."""
        from schedproof.specs.evidence import Link

        giver = self._pieces[stop.owed_by] if isinstance(stop, Link) else None
        return next(need for need, by in self._pieces[stop.task].waits.items() if by is giver)

    def _waiting(self, stop: Stop) -> str:
        piece = self._pieces[stop.task]
        return f"{piece.name} ({piece.step.type}) waits for {_awaited(piece, self._need(stop))}"


def _awaited(piece: Piece, need: Need) -> str:
    if need is Need.MESSAGE:
        return f"a message on {piece.block.incoming}"
    if need is Need.SLOT:
        return f"a free slot on {piece.block.outgoing}"
    return "depid={} deps={}".format(*piece.step.dependency or ())


def _never(need: Need) -> str:
    if need is Need.DEPENDENCY:
        return 'that tb has no step from there on that has hasdep="1" and is no nop'
    return f"the peer has no {'send' if need is Need.MESSAGE else 'receive'} left"
