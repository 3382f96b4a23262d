"""The one rule for whether a report passes a gate."""

from schedproof.specs.report import Report, Verdict


def passes(report: Report, *, strict: bool) -> bool:
    """Only a proof passes. A warning changes no verdict, but a strict gate lets none through."""
    return report.verdict is Verdict.PROVED and not (strict and report.warnings)
