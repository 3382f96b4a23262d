"""torch reduces a stage's gradients under FSDP, and scales them, only in REDUCE_GRAD.

It adds that action itself only to a `compute_only` table.
"""

from schedproof.specs.pipeline.actions import Action
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.live import LiveSchedule
from schedproof.specs.report import Finding, ReportWarning
from schedproof.specs.text.prose import listed

_STAGES_SHOWN = 4


def unreduced_gradients(layout: Layout, live: LiveSchedule | None) -> list[Finding]:
    """For a table that shows that it needs REDUCE_GRAD, since it has one or its object says so."""
    bare = _bare_stages(layout)
    if not bare or layout.inference:
        return []
    if len(bare) < layout.stages:
        cause = f"some stages have a REDUCE_GRAD, but not stage {listed(list(map(str, bare)))}, "
        cause += "so there"
    elif need := _need(live):
        cause = f"{need}, but no stage has a REDUCE_GRAD, so"
    else:
        return []
    last = layout.last_backwards()  # `permutation` holds, so every stage has one
    shown = {stage: (str(last[stage][0]), last[stage][1]) for stage in bare[:_STAGES_SHOWN]}
    finding = Finding(
        code="unreduced-gradients",
        claim="gradients",
        tasks=[name for name, _ in shown.values()],
        message=f"{cause} torch never {_effect_of_reducing(layout)}",
        count=len(bare),
        where=layout.places(dict(shown.values())),
        hint="a stage's REDUCE_GRAD belongs after its last backward",
    )
    return [finding]


def unscaled_gradients(layout: Layout, live: LiveSchedule | None) -> list[ReportWarning]:
    """For a table without any REDUCE_GRAD, if nothing shows whether it needs one."""
    if len(_bare_stages(layout)) < layout.stages or _need(live):
        return []
    if live and live.held and not live.scales and not layout.sharded:
        return []
    if layout.inference or not layout.has_backward:
        return []
    unless = "FSDP" if layout.microbatches == 1 else "FSDP and with scale_grads=False"
    message = (
        f"no stage has a REDUCE_GRAD, so torch never {_effect_of_reducing(layout)}: add one after "
        f"each stage's last backward, unless the schedule runs without {unless}"
    )
    where = layout.places({"the row of rank 0": (0, 0)})
    return [ReportWarning(code="unscaled-gradients", message=message, where=where)]


def _bare_stages(layout: Layout) -> list[int]:
    stages = range(layout.stages) if layout.communicates else ()
    return [stage for stage in stages if Action(stage, "REDUCE_GRAD") not in layout.present]


def _need(live: LiveSchedule | None) -> str:
    """Why the object needs a REDUCE_GRAD, if it shows that."""
    if not live or not live.has_loss:
        return ""
    if live.scales:
        return f"this {live.name} has scale_grads=True"
    return next((f"stage {held.stage} is wrapped in FSDP" for held in live.held if held.fsdp), "")


def _effect_of_reducing(layout: Layout) -> str:
    reduces = "reduces the gradients under FSDP"
    if layout.microbatches == 1:
        return reduces
    return f"{reduces} or divides them by the number of microbatches ({layout.microbatches:,})"
