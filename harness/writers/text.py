"""The text report of a command: each source's report, then a line that sums them up."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from schedproof.specs.report import Report, Verdict, text_of
from schedproof.specs.text.prose import printable
from schedproof.writers.results import SourceResult, tally


def write(
    results: Sequence[SourceResult],
    notes: Sequence[str],
    *,
    strict: bool,
    paint: Callable[[Verdict], str] = str,
) -> str:
    blocks = []
    stated: set[str] = set()
    for report in results:
        if isinstance(report, Report):
            fresh = [line for line in report.assumptions if line not in stated]
            stated.update(fresh)
            blocks.append(text_of(replace(report, assumptions=fresh), paint))
    closing = [printable(note) for note in notes]
    # One report speaks for itself, unless it fails the gate for a reason that it does not give.
    warned = any(isinstance(result, Report) and result.warnings for result in results)
    if len(results) > 1 or (strict and warned):
        closing.append(tally(results, strict=strict))
    return "\n".join(f"{block}\n" for block in [*blocks, "\n".join(closing)] if block)
