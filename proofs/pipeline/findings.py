"""Puts a plan's findings in the terms of a pipeline: ranks, stages, microbatches and messages."""

import re
from dataclasses import replace

from schedproof.proofs.replay.finding import and_more
from schedproof.specs.pipeline.actions import COMPUTE, RECEIVES, SENDS
from schedproof.specs.pipeline.lowering import TRANSFER, Lowering
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import counted, listed

_EXPLAINED = 3
#: Every event of a pipeline is signalled once, so its count says nothing.
_COUNTER = re.compile(r": (\S+) is at 0 of 1; (\S+) would signal it, but ")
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


def reworded(finding: Finding, lowering: Lowering) -> Finding:
    return {
        "lost-task": _lost,
        "repeated-task": _repeated,
        "extra-task": _stray,
        "deadlock": _deadlock,
        "broken-dependency": _too_early,
        "mismatched-message": _crossed,
    }[finding.code](finding, lowering)


def compared(finding: Finding) -> Finding:
    hint = "the baseline has other stages, microbatches, splits of the backward, or FSDP actions"
    return replace(finding, hint=hint)


def _lost(finding: Finding, lowering: Lowering) -> Finding:
    layout, name = lowering.layout, finding.tasks[0]
    rank = _rank(name, lowering)
    hint = f"add {name} to the row of rank {rank}"
    if not any(action.kind in ("B", "I", "W") for action in layout.present):
        hint = "no stage has a backward: the file is cut, or is for inference, which is not checked"
    row = layout.where(rank, 0)
    return replace(
        finding,
        message=f"{_subject(finding)} missing",
        witness=[f"{task} is {_meaning(task, lowering)}" for task in finding.tasks[:_EXPLAINED]],
        where={f"the row of rank {rank}": row} if row else {},
        hint=hint,
    )


def _repeated(finding: Finding, lowering: Lowering) -> Finding:
    witness = []
    for name in finding.tasks[:_EXPLAINED]:
        cells = lowering.cells[name]
        places = [lowering.layout.place(*at) for at in cells[:4]]
        witness.append(f"{name} stands at {listed(places, total=len(cells))}")
    message = f"{_subject(finding)} in the schedule more than once"
    return replace(finding, message=message, witness=witness, hint="keep one, or renumber the rest")


def _stray(finding: Finding, lowering: Lowering) -> Finding:
    places = {name: lowering.layout.where(*lowering.cells[name][0]) for name in finding.tasks}
    return replace(
        finding,
        message=f"{_subject(finding)} not part of this pipeline",
        witness=[f"{name}: {_why_stray(name, lowering)}" for name in finding.tasks[:_EXPLAINED]],
        where={name: place for name, place in places.items() if place},
        hint=f"remove or renumber {finding.tasks[0]}, or add what it belongs with",
    )


def _why_stray(name: str, lowering: Lowering) -> str:
    layout, (stage, kind, microbatch) = lowering.layout, lowering.actions[name]
    if (microbatch or 0) >= layout.microbatches:
        return f"the pipeline has {counted(layout.microbatches, 'microbatch', 'microbatches')}"
    if kind in COMPUTE:
        return f"{stage}B{microbatch} already computes the whole backward"
    peer = stage + 1 if kind in ("SEND_F", "RECV_B") else stage - 1
    if peer not in layout.rank_of:
        return f"there is no stage {'after' if peer > stage else 'before'} stage {stage}"
    return f"stages {stage} and {peer} share a rank, and exchange no message"


def _deadlock(finding: Finding, lowering: Lowering) -> Finding:
    hint = "move an action that is waited for ahead of the action that it stands behind"
    if all(name.endswith(TRANSFER) for name in finding.tasks):
        hint = "launch these sends and receives in the same order on the ranks that share them"
    witness = [_COUNTER.sub(_awaited, line) for line in finding.witness]
    return replace(finding, witness=witness, hint=hint)


def _awaited(match: re.Match[str]) -> str:
    event, signaller = match.groups()
    overlap = "" if event == signaller else f" to finish its overlap with {signaller}"
    return f": it waits for {event}{overlap}, which "


def _too_early(finding: Finding, lowering: Lowering) -> Finding:
    needed, early = finding.tasks
    rank = _rank(early, lowering)
    return replace(
        finding,
        message=f"rank {rank} runs {early} before {needed}, which it needs"
        + and_more(finding.count, "pairs"),
        witness=[f"{name} is {_meaning(name, lowering)}" for name in (early, needed)],
        hint=f"move {needed} ahead of {early} in the row of rank {rank}",
    )


def _crossed(finding: Finding, lowering: Lowering) -> Finding:
    send, receive = (
        next(name for name in finding.tasks if lowering.actions[name].kind in kinds)
        for kinds in (SENDS, RECEIVES)
    )
    sent, wanted = lowering.messages[send], lowering.messages[receive]
    twin = next(name for name, it in lowering.messages.items() if it == sent and name != send)
    return replace(
        finding,
        message=f"rank {sent.receiver} receives in another order than rank {sent.sender} sends, "
        f"so {receive} gets the message of {send}",
        witness=[f"{send} sends {sent.tag}", f"{receive} expects {wanted.tag}"],
        hint=f"messages carry no label and meet by position: move {twin} ahead of {receive}",
    )


def _subject(finding: Finding) -> str:
    return f"{listed(finding.tasks, total=finding.count)} {'is' if finding.count == 1 else 'are'}"


def _rank(name: str, lowering: Lowering) -> int:
    return lowering.layout.rank_of[lowering.actions[name].stage]


def _meaning(name: str, lowering: Lowering) -> str:
    stage, kind, microbatch = lowering.actions[name]
    batch = "" if microbatch is None else f" for microbatch {microbatch}"
    return f"stage {stage}'s {_MEANINGS[kind]}{batch}"
