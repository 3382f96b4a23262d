"""`schedproof show`."""

from pathlib import Path
from typing import Any

from schedproof.cli import options
from schedproof.cli.progress import progress
from schedproof.cli.streams import write_out
from schedproof.kinds.table import kind_options
from schedproof.pictures.comparison import timing
from schedproof.running.gate import request_of
from schedproof.running.options import ACCEPT
from schedproof.running.project import project_defaults
from schedproof.showing import draw
from schedproof.specs.text.prose import counted, printable


@options.command
@options.path_argument("path")
@options.path_option(
    "-o", "--output", metavar="FILE", required=True, help="A page (.html) or a trace (.json)."
)
@options.path_option("--against", metavar="BASELINE", help="The schedule before the reorder.")
@options.flags(*kind_options(drawn=True))
def show(path: str, output: str, against: str | None, **flags: Any) -> int:
    """Draw a schedule's simulated timeline, with the findings on it.

    PATH is a file, a saved recording, or a folder of images or of rank<N>.pt2 files.
    Exit status: 0 once the picture is written, whatever the verdict; 2 bad input.
    """
    flags = options.given_flags(flags)
    if against is None:
        options.refuse_comparing(flags, kind_options())
    given = project_defaults(Path()) | flags
    with progress() as step:
        report, charts = draw(
            path, against, Path(output), request_of(given), accept=ACCEPT.of(given), step=step
        )
    marked = {"finding": len(report.findings), "warning": len(report.warnings)}
    counts = " and ".join(counted(count, noun) for noun, count in marked.items() if count)
    found = f", with {counts}" if counts else ""
    write_out(printable(f"{path}: {report.verdict}{found}; wrote {output}") + "\n")
    if figures := timing(charts):
        write_out(f"  {figures}\n")
    return 0
