"""The text report of a command: each source's report, their assumptions, and a line of sums."""

from collections.abc import Sequence

from schedproof.specs.report import Report, assumption_lines, text_of
from schedproof.specs.text.style import Style
from schedproof.writers.results import SourceResult, tally

_PLAIN = Style()


def write(
    results: Sequence[SourceResult], notes: Sequence[str], *, strict: bool, style: Style = _PLAIN
) -> str:
    reports = [result for result in results if isinstance(result, Report)]
    alone = len(reports) == 1
    blocks = [text_of(report, style, assumptions=alone) for report in reports]
    closing = [*([] if alone else assumption_lines(reports, style)), *notes]
    # One report speaks for itself, unless it fails the gate for a reason that it does not give.
    if len(results) > 1 or (strict and any(report.warnings for report in reports)):
        closing.append(tally(results, strict=strict))
    return "\n".join(f"{block}\n" for block in [*blocks, "\n".join(style.rows(closing))] if block)
