"""The text report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from schedproof.specs.text.prose import clipped, printable

if TYPE_CHECKING:
    from schedproof.specs.report import Finding, Report

_PLACES_SHOWN = 4
_LONGEST_LINE = 1000


def render(report: Report) -> str:
    return "\n".join(printable(clipped(line, _LONGEST_LINE)) for line in _lines(report))


def _lines(report: Report) -> Iterator[str]:
    yield f"{report.source}: {report.verdict}" if report.source else str(report.verdict)
    width = max((len(claim.claim) for claim in report.claims), default=0)
    for claim in report.claims:
        engines = f" [{', '.join(claim.engines)}]" if claim.engines else ""
        detail = claim.reason or claim.covered
        yield f"  {claim.verdict:<8} {claim.claim:<{width}}  {detail}{engines}".rstrip()
    for finding in report.findings:
        yield ""
        yield from finding_lines(finding)
    if report.findings and (report.notes or report.assumptions):
        yield ""
    for note in report.notes:
        yield f"  note: {note}"
    for assumption in report.assumptions:
        yield f"  assumes: {assumption}"


def finding_lines(finding: Finding) -> Iterator[str]:
    yield f"  {finding.code}: {finding.message}"
    for task, place in list(finding.where.items())[:_PLACES_SHOWN]:
        yield f"    {task} is at {place}"
    for step in finding.witness:
        yield f"    | {step}"
    if finding.hint:
        yield f"    hint: {finding.hint}"
