"""`schedproof verify`."""

from pathlib import Path
from typing import Any

import click

from schedproof.cli import options
from schedproof.cli.output import finish
from schedproof.cli.progress import progress
from schedproof.cli.streams import complain
from schedproof.proofs.smt.solver import warm_up
from schedproof.running.project import ENGINES, project_defaults
from schedproof.specs.errors import InputError
from schedproof.writers.results import Failure


@options.command
@click.argument("paths", metavar="PATH...", nargs=-1, callback=options.not_empty)
@options.path_option(
    "--against", metavar="BASELINE", help="The schedule, or folder, before the reorder."
)
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    help="The default, auto, runs graph, and z3 too on small schedules.",
)
@click.option("--timeout", type=float, metavar="SECONDS", help="Each engine's time for a schedule.")
@options.p2p_option
@options.reuse_buffers_option
@click.option(
    "--max-bytes", type=options.POSITIVE, help="The most that a file may hold; 1 GiB by default."
)
@click.option("--only-schedules", is_flag=True, help="Pass over named files that are no schedule.")
@options.trust_remote_code_option
@click.option("--jobs", type=options.POSITIVE, help="Schedules to check at once.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster that sees the same files.")
@options.format_option(default=None)
@options.path_option("-o", "--output", metavar="FILE", help="Write the report to this file.")
def verify(only_schedules: bool, scheduler: str | None, output: str | None, **flags: Any) -> int:
    """Prove schedules safe, or show a run that goes wrong.

    A PATH is a file or a folder. Defaults come from [tool.schedproof] in pyproject.toml.
    Exit status: 0 all proved, 1 something refuted, 2 bad input, 3 unknown.
    """
    settings = project_defaults(Path())
    if flags["paths"]:  # the project's baseline belongs to the project's paths
        settings.pop("against", None)
    settings |= {name: value for name, value in flags.items() if value not in (None, ())}
    paths, against = settings.pop("paths", None), settings.pop("against", None)
    format, jobs = settings.pop("format", "text"), settings.pop("jobs", 1)
    if not paths:
        raise InputError("nothing to check: give a PATH, or set `paths` under [tool.schedproof]")
    if settings.get("engine") != "graph":
        warm_up()
    from schedproof.running.gate import Gate  # while the solver's process starts

    gate = Gate(**settings)
    for path in paths:
        gate.add(Path(path), Path(against) if against else None, only_schedules=only_schedules)
    if output is not None:
        gate.refuse_overwriting(Path(output))
    with progress() as step:
        results = gate.run(step, jobs=jobs, scheduler=scheduler)
    for result in results:
        if isinstance(result, Failure):
            complain(result.error)
    if only_schedules and not results:
        finish(results, format, notes=["none of the files is a schedule"], output=output)
        return 0
    return finish(results, format, notes=gate.notes, output=output)
