"""What a command found for each source: a report, or the error that stopped it."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from schedproof.proofs.passing import passes, standing
from schedproof.specs.errors import DEBUG, InputError, RecordedError, explained
from schedproof.specs.report import Report, Verdict
from schedproof.specs.text.prose import counted


@dataclass(frozen=True)
class Failure:
    source: str
    error: str
    verdict: str = "error"
    #: The line of `source` at which the error is, if it has one.
    line: int | None = None
    has_traceback: bool = False

    @classmethod
    def of(cls, source: str, error: Exception) -> "Failure":
        """Whatever goes wrong with one source must not stop the others."""
        if isinstance(error, RecordedError):
            return cls(source, str(error), has_traceback=True)
        if isinstance(error, InputError):  # which names its file
            return cls(source, str(error), line=error.line if error.file == source else None)
        if os.environ.get(DEBUG):
            raise error
        return cls(source, f"{source}: {explained(error)}" if source else explained(error))


SourceResult = Report | Failure


def tally(results: Sequence[SourceResult], *, strict: bool) -> str:
    counts = Counter(str(result.verdict) for result in results)
    parts = [f"{count:,} {verdict}" for verdict, count in counts.items()]
    reports = [result for result in results if isinstance(result, Report)]
    if accepted := sum(bool(each.accepted) for report in reports for each in report.findings):
        parts.append(counted(accepted, "accepted finding"))
    if warnings := sum(len(report.warnings) for report in reports):
        parts.append(counted(warnings, "warning"))
        if strict:
            parts.append("which --strict does not allow")
    return ", ".join(parts) or "nothing checked"


def exit_status(results: Sequence[SourceResult], *, strict: bool) -> int:
    """An error wins, then a fault, then an unknown. Checking nothing is an error."""
    reports = [result for result in results if isinstance(result, Report)]
    if not reports or len(reports) < len(results):
        return 2
    if all(passes(report, strict=strict) for report in reports):
        return 0
    if any(standing(r) is Verdict.REFUTED or (strict and r.warnings) for r in reports):
        return 1
    return 3
