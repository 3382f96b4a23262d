"""The claim `activations`: no rank ever holds more units than the limit.

A rank runs its row in order, so what it holds at a cell depends on that row alone, and the count
is the same in every run. It is right only if each F stands once, ahead of its one B, or of its one
I and then W, and if the run gets that far. The claims that this one rests on say so.
"""

from collections import Counter
from typing import NamedTuple

from schedproof.proofs.plan.wording import and_more
from schedproof.specs.claims import amend, unchecked, unknown
from schedproof.specs.pipeline.actions import Action, cell_text
from schedproof.specs.pipeline.activations import holdings
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.live import LiveSchedule
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import clipped, counted, listed

_UNIT = (
    "in a training step, an activation is what one stage saves for one microbatch, from its F "
    "until its B or W ends; all count alike, and parameters, gradients, transfer buffers and "
    "outputs are not counted"
)
_INFERENCE_UNIT = (
    "an activation is one stage's input and output for one microbatch, which torch keeps until the "
    "next step; all count alike, and parameters and temporary tensors are not counted"
)
_NO_VIEW = (
    "the last stage returns no view, or step() has return_outputs=False; otherwise torch keeps "
    "part of that stage's activations after their W"
)
_STAGES_SHOWN = 4


class _FullestCell(NamedTuple):
    """The first cell at which a rank holds the most."""

    held: int
    rank: int
    cell: int


def with_memory(report: Report, layout: Layout, live: LiveSchedule | None, limit: int) -> Report:
    if skipped := unchecked("activations", report.claims):
        return amend(report, [skipped])
    if live and live.held and not live.has_loss and not layout.inference:
        reason = f"this {live.name} has no loss_fn, so torch skips the backwards that free them"
        return amend(report, [unknown("activations", reason)])
    peaks = [_peak(layout, rank) for rank in range(len(layout.rows))]
    worst = max(peaks, key=lambda peak: peak.held)
    over = sum(peak.held > limit for peak in peaks)
    claim = Claim(
        claim="activations",
        verdict=Verdict.REFUTED if over else Verdict.PROVED,
        engines=["graph"],
        covered=f"{counted(len(peaks), 'rank')}, with a peak of {worst.held:,} on rank "
        f"{worst.rank} and a limit of {limit:,}",
    )
    return amend(report, [claim], [_finding(layout, worst, limit, over)] if over else [])


def memory_assumptions(layout: Layout) -> list[str]:
    if layout.inference:
        return [_INFERENCE_UNIT]
    # An I keeps the graph, and torch lets go of it by detaching the outputs, which a view forbids.
    splits = any((stage, kind) == (layout.stages - 1, "I") for stage, kind, _ in layout.present)
    return [_UNIT, _NO_VIEW] if splits and layout.stages > 1 else [_UNIT]


def _peak(layout: Layout, rank: int) -> _FullestCell:
    peaks = (_FullestCell(len(held), rank, index) for index, held in holdings(layout.rows[rank]))
    return max(peaks, key=lambda peak: peak.held)


def _finding(layout: Layout, peak: _FullestCell, limit: int, ranks: int) -> Finding:
    row, at = layout.rows[peak.rank], (peak.rank, peak.cell)
    held = next(list(held) for index, held in holdings(row) if index == peak.cell)
    forwards = [str(action) for action in row[peak.cell] if action.kind == "F"]
    witness = _what_is_held(layout, held)
    if len(row[peak.cell]) > 1:
        witness.append("the parts of an overlap may run at once, so it frees nothing until its end")
    first = next(index for index, held in holdings(row) if len(held) > limit)
    if first < peak.cell:
        witness.append(f"the limit is first passed at {_cell(layout, peak.rank, first)}")
    return Finding(
        code="too-many-activations",
        claim="activations",
        tasks=forwards,
        message=f"rank {peak.rank} holds {peak.held:,} activations at {_cell(layout, *at)}, and "
        f"the limit is {limit:,}{and_more(ranks, 'ranks')}",
        count=ranks,
        witness=witness,
        where=layout.places(dict.fromkeys(forwards, at)),
        hint=f"this order needs a limit of {peak.held:,}; {_remedy(layout, limit)}",
    )


def _cell(layout: Layout, rank: int, index: int) -> str:
    return f"{clipped(cell_text(layout.rows[rank][index]), 60)} ({layout.place(rank, index)})"


def _what_is_held(layout: Layout, held: list[Action]) -> list[str]:
    counts = Counter(action.stage for action in held)
    lines = []
    for stage in sorted(counts)[:_STAGES_SHOWN]:
        own = [action for action in held if action.stage == stage]
        names, ends = listed(list(map(str, own))), listed([_end(layout, each) for each in own])
        until = "the next step" if layout.inference else ends
        lines.append(f"stage {stage} holds {len(own):,}: those of {names}, until {until}")
    if more := len(counts) - len(lines):
        lines.append(f"the rest belong to {counted(more, 'further stage')}")
    return lines


def _end(layout: Layout, forward: Action) -> str:
    whole = forward._replace(kind="B")
    return str(whole if whole in layout.present else forward._replace(kind="W"))


def _remedy(layout: Layout, limit: int) -> str:
    if layout.inference:
        return "torch keeps every forward's input and output, so only a smaller step holds fewer"
    # A microbatch passes through all stages before its first backward.
    least = max(Counter(layout.rank_of.values()).values())
    if limit < least:
        return f"no order needs less than {least:,}, since a rank has that many stages"
    return "`schedproof plan pipeline --memory` looks for an order that fits"
