"""What a report should add when the backward pass reuses a buffer. It changes no verdict."""

from collections.abc import Iterator

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.megakernel.lowering import LoweredConfigs
from schedproof.specs.megakernel.moe import can_reuse_buffers
from schedproof.specs.report import Report, Verdict


def notes_on_reuse(
    report: Report, subject: LoweredConfigs, baseline: LoweredConfigs | None, settings: Settings
) -> Iterator[str]:
    if not subject.reuse_buffers:
        return
    if not can_reuse_buffers(subject.reading.layout):
        yield "only the MoE backward pass reuses a buffer, so reuse changes nothing here"
    elif _races(report):
        yield (
            "with buffers reused, gate_grad overwrites the rows that w2_grad reads: it needs the "
            "GMM interleave, which puts w2_grad before act_grad on every cube core"
        )
    elif (
        baseline
        and report.claim("race-free").verdict is Verdict.PROVED
        and report.claim("dependencies").verdict is Verdict.UNKNOWN
        and _races(check_plan(baseline.plan, settings=settings))
    ):
        yield (
            "the baseline reuses buffers too, and races without the GMM interleave; leave it out, "
            "since the serial order is always checked"
        )


def _races(report: Report) -> bool:
    return report.claim("race-free").verdict is Verdict.REFUTED
