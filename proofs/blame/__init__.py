"""Names the smallest part of a change that causes a finding. Only this module loads for a proof."""

from schedproof.proofs.settings import Settings
from schedproof.specs.report import Report, Verdict


def wants_blame(report: Report, settings: Settings) -> bool:
    """For a report against a baseline. A finding of `permutation` names its difference already."""
    return bool(report.findings) and not settings.verdicts_only and queues_each_once(report)


def queues_each_once(report: Report) -> bool:
    return report.claim("permutation").verdict is Verdict.PROVED
