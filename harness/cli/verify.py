"""`schedproof verify`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from schedproof.cli.output import Format, FormatOption, complain, finish, progress
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.solver import warm_up
from schedproof.specs.errors import InputError, SchedproofError
from schedproof.specs.files import MAX_BYTES
from schedproof.specs.prose import counted, listed
from schedproof.writers.results import Failure, Result


class EngineName(StrEnum):
    AUTO = "auto"
    GRAPH = "graph"
    Z3 = "z3"


def verify(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders.")],
    against: Annotated[
        str | None,
        typer.Option(metavar="BASELINE", help="The schedule, or folder, before the reorder."),
    ] = None,
    engine: Annotated[
        EngineName, typer.Option(help="auto runs graph, and z3 too on small schedules.")
    ] = EngineName.AUTO,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Each engine's time for a schedule.")
    ] = None,
    max_bytes: Annotated[
        int, typer.Option(min=1, help="The most that a file may hold, once inflated.")
    ] = MAX_BYTES,
    reuse_buffers: Annotated[
        bool,
        typer.Option("--reuse-buffers", help="In MoE backward images, dX is the receive buffer."),
    ] = False,
    format: FormatOption = Format.TEXT,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the report to this file.")
    ] = None,
) -> None:
    """Prove schedules safe, or show a run that goes wrong.

    Exit status: 0 all proved, 1 something refuted, 2 bad input, 3 unknown.
    """
    if "" in (*paths, against):
        raise InputError("a path is empty; is a shell variable unset?")
    if engine is not EngineName.GRAPH:
        warm_up()
    from schedproof.api import verify_source
    from schedproof.sources import Source, find

    results: list[Result] = []
    notes = []
    options = {"reuse_buffers": True} if reuse_buffers else {}
    folders: set[Source] = set()

    def fail(path: object, error: object) -> None:
        complain(error)
        results.append(Failure(str(path), str(error)))

    with progress() as step:
        settings = Settings(engine=engine.value, timeout=timeout, progress=step)
        for path in map(Path, paths):
            try:
                found = find(path, Path(against) if against else None, max_bytes=max_bytes)
            except InputError as error:
                fail(path, error)
                continue
            for source in found.sources:
                if source in folders:  # a shell pattern names every image of one schedule
                    continue
                if source.path.is_dir():
                    folders.add(source)
                _refuse_overwriting(output, source.path, source.against)
                try:
                    results.append(verify_source(source, settings, max_bytes, options))
                except InputError as error:
                    fail(source.path, error)
                except SchedproofError as error:
                    fail(source.path, f"{source.path}: {error}")
                except MemoryError:
                    fail(source.path, f"{source.path}: there is not enough memory to check it")
            others = f"{counted(found.passed_over, 'file')} that {_is_or_are(found.passed_over)}"
            if not found.sources:
                fail(path, f"{path}: nothing to check: the folder holds {others} no schedule")
            elif found.passed_over:
                notes.append(f"{path}: passed over {others} no schedule")
            if found.only_in_baseline:
                notes.append(f"only in the baseline: {listed([*map(str, found.only_in_baseline)])}")
    finish(results, format, notes=notes, output=output)


def _is_or_are(count: int) -> str:
    return "is" if count == 1 else "are"


def _refuse_overwriting(output: Path | None, *inputs: Path | None) -> None:
    from schedproof.specs.megakernel.image_folder import images_in

    for path in (file for each in inputs if each for file in images_in(each) or [each]):
        if output and output.is_file() and path.exists() and output.samefile(path):
            raise InputError(f"{output}: the report would overwrite a schedule that it is about")
