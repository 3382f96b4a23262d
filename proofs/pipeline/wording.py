"""Puts evidence in the terms of a pipeline: ranks, stages, microbatches and messages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from schedproof.proofs.plan.wording import Wording, Words, and_more, held_up
from schedproof.specs.evidence_base import Misfit
from schedproof.specs.pipeline.actions import COMPUTE, RECEIVES, SENDS, TRAINING
from schedproof.specs.pipeline.lowering import TRANSFER, Lowering
from schedproof.specs.text.prose import counted, listed

if TYPE_CHECKING:  # `evidence_base` says why
    from schedproof.specs.evidence import Link, Misfits, Overtaking, UnlikePosts, WaitCycle

_PLACES_SHOWN = 4
_MEANINGS = {
    "F": "forward",
    "B": "backward",
    "I": "input gradient",
    "W": "weight gradient",
    "SEND_F": "send of activations",
    "RECV_F": "receive of activations",
    "SEND_B": "send of gradients",
    "RECV_B": "receive of gradients",
    "UNSHARD": "gathering of parameters",
    "RESHARD": "release of parameters",
    "REDUCE_GRAD": "reduction of gradients",
}


class BaselineWording(Wording):
    """For the comparison of a schedule's work with its baseline's."""

    def misfits(self, seen: Misfits) -> Words:
        hint = "the baseline has other stages, microbatches or FSDP actions"
        return super().misfits(seen)._replace(hint=hint)


class PipelineWording(Wording):
    def __init__(self, lowering: Lowering) -> None:
        self._lowering, self._layout = lowering, lowering.layout

    def misfits(self, seen: Misfits) -> Words:
        subject = f"{listed(seen.tasks, total=seen.count)} {'is' if seen.count == 1 else 'are'}"
        examples = [each.task for each in seen.examples]
        if seen.how is Misfit.UNQUEUED:
            return self._lost(subject, examples)
        if seen.how is Misfit.REPEATED:
            return Words(
                f"{subject} in the schedule more than once",
                [self._stands(name) for name in examples],
                "an action was copied, or has a wrong number",
            )
        places = {name: self._layout.where(*self._lowering.cells[name][0]) for name in seen.tasks}
        hint = f"{examples[0]} has a wrong number, or what it belongs with is missing"
        if self._layout.inference and self._layout.has_backward:
            hint = "--inference is for forwards alone: check a training schedule without it"
        return Words(
            f"{subject} not part of this pipeline",
            [f"{name}: {self._why_stray(name)}" for name in examples],
            hint,
            where={name: place for name, place in places.items() if place},
        )

    def cycle(self, seen: WaitCycle) -> Words:
        hint = "an action that is waited for stands behind one that waits"
        if all(link.task.endswith(TRANSFER) for link in seen.links):
            hint = "the ranks launch the sends and receives that they share in different orders"
        return super().cycle(seen)._replace(hint=hint)

    def link(self, link: Link) -> str:
        """Each event is signalled once, and is named after the task that it tells of."""
        awaited = link.event
        if link.owed_by != awaited:
            awaited += f" to finish its overlap with {link.owed_by}"
        return f"{link.queue} stops at {link.task}: it waits for {awaited}, which {held_up(link)}"

    def dependency(self, seen: Overtaking) -> Words:
        needed, early = seen.held.task, seen.other.task
        rank, more = self._rank(early), and_more(seen.count, "pairs")
        return Words(
            f"rank {rank} runs {early} before {needed}, which it needs{more}",
            [self._meaning(early), self._meaning(needed)],
            "a rank runs its row in order",
        )

    def unlike_posts(self, seen: UnlikePosts) -> Words:
        if seen.sides[0].match is None:  # a batch on one side, and none on the other
            return super().unlike_posts(seen)
        actions, messages = self._lowering.actions, self._lowering.messages
        send, receive = (
            next(name for name in seen.tasks if actions[name].kind in kinds)
            for kinds in (SENDS, RECEIVES)
        )
        sent, wanted = messages[send], messages[receive]
        return Words(
            f"rank {sent.receiver} receives in another order than rank {sent.sender} sends, "
            f"so {receive} gets the message of {send}",
            [f"{send} sends {sent.tag}", f"{receive} expects {wanted.tag}"],
            "messages carry no label and meet by position",
        )

    def _lost(self, subject: str, examples: list[str]) -> Words:
        rank = self._rank(examples[0])
        hint = f"{examples[0]} belongs in the row of rank {rank}"
        if not self._layout.inference and not self._layout.has_backward:
            hint = (
                "no stage has a backward: the file is cut, or is for inference, "
                "which --inference checks (inference=True in Python)"
            )
        row = self._layout.where(rank, 0)
        witness = [self._meaning(name) for name in examples]
        return Words(
            f"{subject} missing", witness, hint, {f"the row of rank {rank}": row} if row else {}
        )

    def _stands(self, name: str) -> str:
        cells = self._lowering.cells[name]
        places = [self._layout.place(*at) for at in cells[:_PLACES_SHOWN]]
        return f"{name} stands at {listed(places, total=len(cells))}"

    def _why_stray(self, name: str) -> str:
        layout, (stage, kind, microbatch) = self._layout, self._lowering.actions[name]
        if layout.inference and kind in TRAINING:
            return "inference has no backwards and no gradients"
        if (microbatch or 0) >= layout.microbatches:
            return f"the pipeline has {counted(layout.microbatches, 'microbatch', 'microbatches')}"
        if kind in COMPUTE:
            return f"{stage}B{microbatch} already computes the whole backward"
        peer = stage + 1 if kind in ("SEND_F", "RECV_B") else stage - 1
        if peer not in layout.rank_of:
            return f"there is no stage {'after' if peer > stage else 'before'} stage {stage}"
        return f"stages {stage} and {peer} share a rank, and exchange no message"

    def _rank(self, name: str) -> int:
        return self._layout.rank_of[self._lowering.actions[name].stage]

    def _meaning(self, name: str) -> str:
        stage, kind, microbatch = self._lowering.actions[name]
        batch = "" if microbatch is None else f" for microbatch {microbatch}"
        return f"{name} is stage {stage}'s {_MEANINGS[kind]}{batch}"
