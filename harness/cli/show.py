"""`schedproof show`."""

from pathlib import Path
from typing import Any

import click

from schedproof.api import lowered, verify
from schedproof.cli import options
from schedproof.cli.progress import progress
from schedproof.cli.streams import write_out
from schedproof.discovery import refuse_overwriting
from schedproof.pictures.chrome_trace import chrome_trace
from schedproof.pictures.layout import lay_out
from schedproof.pictures.page import page
from schedproof.running.project import project_defaults
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import examining, naming, replacing
from schedproof.specs.text.prose import counted, printable

MOST_TASKS = 500_000
_SHARED_WITH_VERIFY = ("engine", "timeout", "max_bytes", "p2p", "reuse_buffers")
_PAINTERS = {".html": page, ".htm": page, ".json": chrome_trace}


@options.command
@click.argument("path", callback=options.not_empty)
@options.path_option(
    "-o", "--output", metavar="FILE", required=True, help="A page (.html) or a trace (.json)."
)
@options.path_option("--against", metavar="BASELINE", help="The schedule before the reorder.")
@options.p2p_option
@options.reuse_buffers_option
def show(path: str, output: str, against: str | None, **flags: Any) -> int:
    """Draw a schedule's simulated timeline, with the findings on it.

    PATH is a file, or a folder of images.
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
    settings = {k: v for k, v in project_defaults(Path()).items() if k in _SHARED_WITH_VERIFY}
    settings |= {name: value for name, value in flags.items() if value is not None}

    with progress() as step:
        step(f"reading {path}")
        after, before = lowered(path, against, **settings)
        plans = {"Timeline": (path, after)}
        if against and before:
            plans = {f"Before: {against}": (against, before), f"After: {path}": (path, after)}
        layouts = {}
        for title, (source, plan) in plans.items():
            with naming(source):
                if (size := max(len(plan), len(plan.slots.values))) > MOST_TASKS:
                    raise InputError(f"it has {size:,} tasks; a picture holds {MOST_TASKS:,}")
                layouts[title] = lay_out(plan)
        step(f"checking {path}")
        report = verify(path, against, **settings)
        step(f"writing {output}")
        picture = draw(report, layouts)
    with replacing(Path(output)) as stream:
        stream.write(picture)
    found = f", with {counted(len(report.findings), 'finding')}" if report.findings else ""
    write_out(printable(f"{path}: {report.verdict}{found}; wrote {output}") + "\n")
    return 0
