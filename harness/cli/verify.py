"""`schedproof verify`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from schedproof.cli.inline import TrustRemoteCode
from schedproof.cli.output import Format, complain, finish, progress
from schedproof.project import project_defaults
from schedproof.proofs.smt.solver import warm_up
from schedproof.specs.errors import InputError
from schedproof.writers.results import Failure


class EngineName(StrEnum):
    AUTO = "auto"
    GRAPH = "graph"
    Z3 = "z3"


class Transport(StrEnum):
    RANK = "rank"
    PAIR = "pair"
    BUFFERED = "buffered"


def verify(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="PATH...", help="Files or folders.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="BASELINE", help="The schedule, or folder, before the reorder."),
    ] = None,
    engine: Annotated[
        EngineName | None,
        typer.Option(help="The default, auto, runs graph, and z3 too on small schedules."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Each engine's time for a schedule.")
    ] = None,
    p2p: Annotated[
        Transport | None,
        typer.Option(help="How a pipeline's transfers queue. The default, rank, is the strictest."),
    ] = None,
    reuse_buffers: Annotated[
        bool | None, typer.Option(help="In MoE backward images, dX is the receive buffer.")
    ] = None,
    max_bytes: Annotated[
        int | None, typer.Option(min=1, help="The most that a file may hold; 1 GiB by default.")
    ] = None,
    only_schedules: Annotated[
        bool, typer.Option("--only-schedules", help="Pass over named files that are no schedule.")
    ] = False,
    trust_remote_code: TrustRemoteCode = False,
    jobs: Annotated[int | None, typer.Option(min=1, help="Schedules to check at once.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster that sees the same files.")
    ] = None,
    format: Annotated[Format | None, typer.Option(help="The report's format.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the report to this file.")
    ] = None,
) -> None:
    """Prove schedules safe, or show a run that goes wrong.

    Defaults come from [tool.schedproof] in pyproject.toml.
    Exit status: 0 all proved, 1 something refuted, 2 bad input, 3 unknown.
    """
    given: dict[str, Any] = {"paths": paths or None, "against": against, "timeout": timeout}
    given |= {"engine": engine and engine.value, "p2p": p2p and p2p.value, "format": format}
    given |= {"reuse_buffers": reuse_buffers, "max_bytes": max_bytes, "jobs": jobs}
    options = project_defaults(Path.cwd())
    if paths:  # the project's baseline belongs to the project's paths
        options.pop("against", None)
    options |= {name: value for name, value in given.items() if value is not None}
    paths, against = options.pop("paths", None), options.pop("against", None)
    format, jobs = Format(options.pop("format", Format.TEXT)), options.pop("jobs", 1)
    if not paths:
        raise InputError("nothing to check: give a PATH, or set `paths` under [tool.schedproof]")
    if "" in (*paths, against):
        raise InputError("a path is empty; is a shell variable unset?")
    if options.get("engine") != "graph":
        warm_up()
    from schedproof.gate import Gate

    gate = Gate(**options, trust_remote_code=trust_remote_code)
    for path in paths:
        gate.add(Path(path), Path(against) if against else None, only_schedules=only_schedules)
    if output is not None and gate.reads(output):
        raise InputError(f"{output}: the report would overwrite a schedule that it is about")
    with progress() as step:
        results = gate.run(step, jobs=jobs, scheduler=scheduler)
    for result in results:
        if isinstance(result, Failure):
            complain(result.error)
    if only_schedules and not results:
        print("none of the files is a schedule")
        return
    finish(results, format, notes=gate.notes, output=output)
