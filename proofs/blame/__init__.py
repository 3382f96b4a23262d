"""Names the smallest part of a change that causes a finding. Only this module loads for a proof."""

from schedproof.proofs.settings import Settings
from schedproof.specs.report import Report, Verdict


def wants_blame(report: Report, settings: Settings) -> bool:
    """For a report against a baseline. A finding of `permutation` names its difference already."""
    if settings.is_copy or not report.findings:
        return False
    return report.claim("permutation").verdict is Verdict.PROVED
