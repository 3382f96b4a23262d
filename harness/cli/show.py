"""`schedproof show`."""

from pathlib import Path
from typing import Any

import click

from schedproof.acceptance import with_accepted
from schedproof.api import answer, lowered
from schedproof.cli import options
from schedproof.cli.progress import progress
from schedproof.cli.streams import write_out
from schedproof.discovery import refuse_overwriting
from schedproof.kinds.table import kind_options
from schedproof.pictures.chrome_trace import chrome_trace
from schedproof.pictures.layout import lay_out
from schedproof.pictures.page import page
from schedproof.running.gate import request_of
from schedproof.running.options import ACCEPT
from schedproof.running.project import project_defaults
from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining, naming
from schedproof.specs.io.staging import replacing
from schedproof.specs.text.prose import counted, printable

MOST_TASKS = 500_000
_PAINTERS = {".html": page, ".htm": page, ".json": chrome_trace}


@options.command
@click.argument("path", callback=options.not_empty)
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
    draw = _PAINTERS.get(Path(output).suffix.lower())
    if draw is None:
        raise InputError(f"{output}: end the name in .html for a page, or in .json for a trace")
    inputs = [Path(source) for source in (path, against) if source]
    for file in inputs:
        with examining(file):
            if file.is_fifo():
                raise InputError(f"{file}: show reads its input twice, so it cannot read a pipe")
    refuse_overwriting(Path(output), inputs)
    flags = options.given_flags(flags)
    if against is None:
        options.refuse_comparing(flags, kind_options())
    given = project_defaults(Path()) | flags
    request = request_of(given)
    sources = (
        {f"Before: {against}": against, f"After: {path}": path} if against else {"Timeline": path}
    )

    with progress() as step:
        layouts = {}
        for title, source in sources.items():
            step(f"reading {source}")
            plan = lowered(source, request)
            with naming(source):
                if (size := max(len(plan), len(plan.slots.values))) > MOST_TASKS:
                    raise InputError(f"it has {size:,} tasks; a picture holds {MOST_TASKS:,}")
                layouts[title] = lay_out(plan)
        step(f"checking {path}")
        report = with_accepted(answer(path, against, request, drawn=True), ACCEPT.of(given))
        step(f"writing {output}")
        picture = draw(report, layouts)
    with replacing(Path(output)) as stream:
        stream.write(picture)
    marked = {"finding": len(report.findings), "warning": len(report.warnings)}
    counts = " and ".join(counted(count, noun) for noun, count in marked.items() if count)
    found = f", with {counts}" if counts else ""
    write_out(printable(f"{path}: {report.verdict}{found}; wrote {output}") + "\n")
    return 0
