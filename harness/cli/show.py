"""`schedproof show`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from schedproof.cli.output import progress
from schedproof.cli.verify import Transport
from schedproof.project import project_defaults
from schedproof.specs.errors import InputError
from schedproof.specs.files import naming, replacing
from schedproof.specs.prose import counted, printable

MOST_TASKS = 500_000
_SHARED_WITH_VERIFY = ("engine", "timeout", "max_bytes", "p2p", "reuse_buffers")


def show(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file, or a folder of images.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="FILE.html for a page, FILE.json for a Chrome trace."),
    ],
    against: Annotated[
        str | None, typer.Option(metavar="BASELINE", help="The schedule before the reorder.")
    ] = None,
    p2p: Annotated[Transport | None, typer.Option(help="How a pipeline's transfers queue.")] = None,
    reuse_buffers: Annotated[
        bool | None, typer.Option(help="In MoE backward images, dX is the receive buffer.")
    ] = None,
) -> None:
    """Draw a schedule's simulated timeline, with the findings on it.

    Exit status: 0 once the picture is written, whatever the verdict; 2 bad input.
    """
    from schedproof.api import lowered, verify
    from schedproof.pictures.chrome_trace import chrome_trace
    from schedproof.pictures.layout import lay_out
    from schedproof.pictures.page import page

    draw = {".html": page, ".htm": page, ".json": chrome_trace}.get(output.suffix.lower())
    if draw is None:
        raise InputError(f"{output}: end the name in .html for a page, or in .json for a trace")
    for source in (path, against):
        if source is not None:
            _check_source(source, output)
    defaults = project_defaults(Path.cwd())
    options: dict[str, Any] = {k: v for k, v in defaults.items() if k in _SHARED_WITH_VERIFY}
    given = {"p2p": p2p and p2p.value, "reuse_buffers": reuse_buffers}
    options |= {name: value for name, value in given.items() if value is not None}

    with progress() as step:
        step(f"reading {path}")
        after, before = lowered(path, against, **options)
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
        report = verify(path, against, **options)
        step(f"writing {output}")
        picture = draw(report, layouts)
    with replacing(output) as stream:
        stream.write(picture)
    found = f", with {counted(len(report.findings), 'finding')}" if report.findings else ""
    print(printable(f"{path}: {report.verdict}{found}; wrote {output}"))


def _check_source(source: str, output: Path) -> None:
    if not source:
        raise InputError("a path is empty; is a shell variable unset?")
    path = Path(source)
    if path.is_fifo():
        raise InputError(f"{path}: show reads its input twice, so it cannot read a pipe")
    if output.exists() and path.exists() and output.samefile(path):
        raise InputError(f"{output}: the picture would overwrite a schedule that it is about")
