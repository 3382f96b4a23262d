"""The text report of a command: each source's report, then a line that sums them up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from schedproof.specs.prose import printable
from schedproof.specs.report import Report
from schedproof.writers.results import Result


def write_text(results: Sequence[Result], notes: Sequence[str]) -> str:
    blocks = []
    stated: set[str] = set()
    for report in results:
        if isinstance(report, Report):
            fresh = [line for line in report.assumptions if line not in stated]
            stated.update(fresh)
            blocks.append(str(replace(report, assumptions=fresh)))
    tally = Counter(str(result.verdict) for result in results)
    summary = [", ".join(f"{count:,} {verdict}" for verdict, count in tally.items())]
    closing = [*map(printable, notes), *(summary if len(results) > 1 else ())]
    return "\n".join(f"{block}\n" for block in [*blocks, "\n".join(closing)] if block)
