"""A sweep's text report: a row for each point, and the report of each that is in doubt."""

from collections.abc import Sequence

from schedproof.running.sweep.grid import Grid, flag
from schedproof.specs.advice import NO_OPTIONS, advised
from schedproof.specs.report import Report, Verdict, assumption_lines, text_of
from schedproof.specs.text.prose import clipped, printable
from schedproof.specs.text.style import Style
from schedproof.writers.results import Failure, SourceResult, tally


def write_table(
    grid: Grid, results: Sequence[SourceResult], notes: Sequence[str], *, strict: bool, style: Style
) -> str:
    rows = [[*(flag(name)[2:] for name in grid.varying), "verdict", ""]]
    for point, result in zip(grid.points, results, strict=True):
        values = [_cell(point[name]) for name in grid.varying]
        rows.append([*values, str(result.verdict), _cause(result)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    reports = [result for result in results if isinstance(result, Report)]
    in_full = [
        text_of(advised(r, NO_OPTIONS), style, assumptions=False)
        for r in reports
        if _needs_words(r, style)
    ]
    remarks = [f"note: {note}" for r in reports if not _needs_words(r, style) for note in r.notes]
    remarks += assumption_lines(reports, style)
    closing = style.rows([*dict.fromkeys(remarks), *notes, tally(results, strict=strict)])
    return "\n\n".join(["\n".join(table), *in_full, "\n".join(closing)]) + "\n"


def _needs_words(report: Report, style: Style) -> bool:
    return style.verbose or not report or bool(report.warnings)


def _cell(value: object) -> str:
    if value is None:
        return "none"
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _cause(result: SourceResult) -> str:
    if isinstance(result, Failure):
        return printable(clipped(result.error))
    codes = [finding.code for finding in result.findings]
    undecided = [claim.claim for claim in result.claims if claim.verdict is Verdict.UNKNOWN]
    warned = [warning.code for warning in result.warnings]
    covered = [claim.covered for claim in result.claims[:1]]
    return printable(", ".join(dict.fromkeys(codes or undecided or warned or covered)))
