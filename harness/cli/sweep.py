"""`schedproof sweep`: plans and proves every point of a grid."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from schedproof.cli.output import Format, FormatOption, complain, finish, progress, write_out
from schedproof.cli.plan import Backward, Mode, NoReorder, Order
from schedproof.specs.errors import InputError
from schedproof.specs.prose import clipped
from schedproof.workers import usable_cores
from schedproof.writers.results import Failure, exit_status

app = typer.Typer(help="Plan and prove every point of a grid.", no_args_is_help=True)

_SWITCHES = ("backward", "reuse-buffers", "no-reorder")


def _list_of(what: str, metavar: str = "N,...") -> Any:
    return typer.Option(metavar=metavar, help=what)


# Each option is a list, so that giving it twice adds values and does not drop the first ones.
Values = list[str] | None


@app.command()
def moe(
    *,
    backward: Backward = False,
    tp: Annotated[Values, _list_of("Tensor-parallel sizes.")] = None,
    ep: Annotated[Values, _list_of("Expert-parallel sizes.")] = None,
    seq_size: Annotated[Values, _list_of("Tokens; a rank holds seq-size / tp.")] = None,
    experts: Annotated[Values, _list_of("Experts over all ranks.")] = None,
    top_k: Annotated[Values, _list_of("Experts a token.")] = None,
    mode: Annotated[Values, _list_of(f"Of {', '.join(Mode)}.", "MODE,...")] = None,
    dispatch_tile: Annotated[Values, _list_of("Rows a dispatch task.")] = None,
    swiglu_tile: Annotated[Values, _list_of("Rows a SwiGLU task.")] = None,
    combine_tile: Annotated[Values, _list_of("Rows a combine task.")] = None,
    hidden: Annotated[Values, _list_of("Hidden sizes.")] = None,
    intermediate: Annotated[Values, _list_of("An expert's intermediate sizes.")] = None,
    cube_cores: Annotated[Values, _list_of("Cube cores a device.")] = None,
    order: Annotated[Values, _list_of(f"Of {', '.join(Order)}.", "ORDER,...")] = None,
    reuse_buffers: Annotated[
        bool, typer.Option("--reuse-buffers", help="Backward, let dX be the receive buffer.")
    ] = False,
    no_reorder: NoReorder = False,
    both: Annotated[
        Values, _list_of(f"Try these off and on: {', '.join(_SWITCHES)}.", "FLAG,...")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Local processes. Default: one for each core."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE", help="Keep results here, and resume."),
    ] = None,
    format: FormatOption = Format.TEXT,
) -> None:
    """Plan and prove an MoE layer for every combination of the values given.

    Options take comma lists, and have the defaults of `plan moe`.
    """
    from schedproof.sweep.grid import Grid
    from schedproof.sweep.run import run_sweep
    from schedproof.sweep.table import write_table

    if output == "":
        raise InputError("the path of --output is empty; is a shell variable unset?")
    if jobs and scheduler is not None:
        raise InputError("--jobs counts local processes, so it cannot go with --scheduler")
    either = _words("both", both, _SWITCHES)
    switches = zip(_SWITCHES, (backward, reuse_buffers, no_reorder), strict=True)
    axes: dict[str, list[Any]] = {
        **{name: [False, True] if name in either else [on] for name, on in switches},
        "mode": _words("mode", mode, Mode),
        "order": _words("order", order, Order),
    }
    for name, given in (
        ("tp", tp),
        ("ep", ep),
        ("seq-size", seq_size),
        ("experts", experts),
        ("top-k", top_k),
        ("dispatch-tile", dispatch_tile),
        ("swiglu-tile", swiglu_tile),
        ("combine-tile", combine_tile),
        ("hidden", hidden),
        ("intermediate", intermediate),
        ("cube-cores", cube_cores),
    ):
        axes[name] = _sizes(name, given)
    grid = Grid({name.replace("-", "_"): values for name, values in axes.items() if values})
    with progress() as step:
        results, notes = run_sweep(
            grid,
            output=Path(output) if output else None,
            jobs=jobs or usable_cores(),
            scheduler=scheduler,
            progress=step,
        )
    for result in results:
        if isinstance(result, Failure):
            complain(f"{result.source}: {result.error}")
    if format is not Format.TEXT:
        finish(results, format, notes=notes)
    write_out(write_table(grid, results, notes))
    raise SystemExit(exit_status(results))


def _split(given: Values) -> list[str]:
    return [word.strip() for text in given or () for word in text.split(",")]


def _sizes(option: str, given: Values) -> list[int]:
    words = _split(given)
    for word in words:
        if not re.fullmatch(r"[0-9]{1,10}", word) or not int(word):
            raise InputError(
                f"--{option} takes sizes from 1 up, with commas between, not {clipped(word)!r}"
            )
    return [*map(int, words)]


def _words(option: str, given: Values, choices: Iterable[str]) -> list[str]:
    words, known = _split(given), [*map(str, choices)]
    for word in words:
        if word not in known:
            raise InputError(f"--{option} takes any of {', '.join(known)}, not {clipped(word)!r}")
    return words
