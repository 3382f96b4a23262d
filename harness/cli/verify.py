"""`schedproof verify`."""

from pathlib import Path
from typing import Any

import click

from schedproof.cli import options
from schedproof.cli.output import finish, verbose_flag
from schedproof.cli.progress import progress
from schedproof.cli.streams import complain, write_error
from schedproof.kinds.table import kind_options
from schedproof.proofs.smt.solver import warm_up
from schedproof.running.options import (
    ACCEPT,
    AGAINST,
    ENGINE,
    JOBS,
    PATHS,
    REPORT_FORMAT,
    SIZE_LIMIT,
    STRICT,
    TIMEOUT,
)
from schedproof.running.project import project_defaults
from schedproof.specs.errors import InputError
from schedproof.specs.text.prose import printable
from schedproof.writers.results import Failure


@options.command
@options.path_argument("paths", metavar="PATH...", nargs=-1)
@options.flags(AGAINST, ENGINE, TIMEOUT, *kind_options(), SIZE_LIMIT, STRICT)
@click.option("--only-schedules", is_flag=True, help="Pass over named files that are no schedule.")
@options.flags(JOBS)
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster that sees the same files.")
@options.flags(REPORT_FORMAT)
@verbose_flag
@options.path_option("-o", "--output", metavar="FILE", help="Write the report to this file.")
def verify(
    only_schedules: bool, scheduler: str | None, output: str | None, verbose: bool, **flags: Any
) -> int:
    """Prove schedules safe, or show a run that goes wrong.

    A PATH is a file or a folder. Defaults come from [tool.schedproof] in pyproject.toml.
    Exit status: 0 all proved, 1 something refuted (or a warning, with --strict), 2 bad input,
    3 unknown.
    """
    flags, project = options.given_flags(flags), project_defaults(Path())
    if PATHS.of(flags):  # the project's baseline belongs to the project's paths
        project.pop(AGAINST.name, None)
    given = project | flags
    paths, against = PATHS.of(given), AGAINST.of(given)
    format, strict = REPORT_FORMAT.of(given), STRICT.of(given)
    if not paths:
        raise InputError("nothing to check: give a PATH, or set `paths` under [tool.schedproof]")
    if against is None:
        options.refuse_comparing(flags, kind_options())
    if ENGINE.of(given) != "graph":
        warm_up()
    from schedproof.running.gate import Gate, request_of  # while the solver's process starts

    gate = Gate(request_of(given))
    for path in paths:
        gate.add(Path(path), Path(against) if against else None, only_schedules=only_schedules)
    if output is not None:
        gate.refuse_overwriting(Path(output))
    with progress() as step:
        results = gate.run(step, jobs=JOBS.of(given), scheduler=scheduler)
    for result in results:
        if isinstance(result, Failure) and result.has_traceback:
            write_error(f"error: {printable(result.source)}: {result.error}\n")
        elif isinstance(result, Failure):
            complain(result.error)
    if only_schedules and not results:
        notes = ["none of the files is a schedule"]
        finish(results, format, strict=strict, verbose=verbose, notes=notes, output=output)
        return 0
    accept = ACCEPT.of(given)
    return finish(
        results,
        format,
        strict=strict,
        verbose=verbose,
        notes=gate.notes,
        output=output,
        accept=accept,
    )
