"""The one rule for whether a report passes a gate."""

from schedproof.specs.report import Report, Verdict


def passes(report: Report, *, strict: bool) -> bool:
    """Only a proof passes, or what would be one but for accepted findings.

    A warning changes no verdict, but a strict gate lets none through.
    """
    return standing(report) is Verdict.PROVED and not (strict and report.warnings)


def standing(report: Report) -> Verdict:
    """The verdict that is left once the accepted findings are set aside."""
    if report.verdict is not Verdict.REFUTED:
        return report.verdict
    refuted = {claim.claim for claim in report.claims if claim.verdict is Verdict.REFUTED}
    explained = refuted <= {finding.claim for finding in report.findings}
    if not explained or not all(finding.accepted for finding in report.findings):
        return Verdict.REFUTED
    return Verdict.UNKNOWN if open_questions(report) else Verdict.PROVED


def open_questions(report: Report) -> list[str]:
    """For a report with no finding that counts: why it is no proof."""
    questions = []
    for claim in report.claims:
        if claim.verdict is Verdict.UNKNOWN:
            questions.append(f"{claim.claim} is unknown: {claim.reason}")
        elif claim.verdict is Verdict.REFUTED and not claim.exhaustive:
            questions.append(f"{claim.claim} may have further faults behind the accepted ones")
    return questions
