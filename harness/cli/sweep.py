"""`schedproof sweep`: plans and proves every point of a grid."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from schedproof.cli import options
from schedproof.cli.layers import CHOICES, SWITCHES, comma_lists
from schedproof.cli.output import finish, report_flags, text_style
from schedproof.cli.progress import progress
from schedproof.cli.streams import complain, write_out
from schedproof.running.sweep.grid import DEFAULTS, Grid, flag
from schedproof.running.sweep.run import run_sweep
from schedproof.running.sweep.table import write_table
from schedproof.running.workers import usable_cores
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.moe_options import is_limit
from schedproof.specs.text.prose import clipped
from schedproof.writers.results import Failure, exit_status

sweep = options.group("sweep", "Plan and prove every point of a grid.")

_BOTH = [flag(name)[2:] for name in SWITCHES]


@options.command
@comma_lists(DEFAULTS)
@click.option(
    "--both", multiple=True, metavar="FLAG,...", help=f"Try these off and on: {', '.join(_BOTH)}."
)
@click.option(
    "--jobs", type=options.POSITIVE, help="Local processes, by default one for each core."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@options.path_option(
    "-o", "--output", metavar="FILE", help="Keep the results in this file, and resume from it."
)
@report_flags
def moe(
    both: Sequence[str],
    jobs: int | None,
    scheduler: str | None,
    output: str | None,
    strict: bool,
    format: str,
    verbose: bool,
    **given: Any,
) -> int:
    """Plan and prove an MoE layer for every combination of the values given.

    Options take comma lists, and have the defaults of `plan moe`.
    """
    if jobs and scheduler is not None:
        raise InputError("--jobs counts local processes, so it cannot go with --scheduler")
    either = _words("both", both, _BOTH)
    axes: dict[str, Sequence[object]] = {}
    for name, value in given.items():
        if name in SWITCHES:
            axes[name] = [False, True] if flag(name)[2:] in either else [value]
        elif name in CHOICES and value:
            axes[name] = _words(name, value, CHOICES[name])
        elif name == "swiglu_limit" and value:
            axes[name] = [*map(_limit, _split(value))]
        elif value:
            axes[name] = _sizes(name, value)
    grid = Grid(axes)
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
    if format != "text":
        return finish(results, format, strict=strict, verbose=verbose, notes=notes)
    write_out(write_table(grid, results, notes, strict=strict, style=text_style(verbose=verbose)))
    return exit_status(results, strict=strict)


sweep.add_command(moe)


def _split(given: Sequence[str]) -> list[str]:
    return [word.strip() for text in given for word in text.split(",")]


def _sizes(name: str, given: Sequence[str]) -> list[int]:
    words, least = _split(given), 0 if name == "poll_interval" else 1
    for word in words:
        if not re.fullmatch(r"[0-9]{1,10}", word) or int(word) < least:
            raise InputError(
                f"{flag(name)} takes sizes from {least} up, with commas between, "
                f"not {clipped(word)!r}"
            )
    return [*map(int, words)]


def _limit(word: str) -> float | None:
    if word == "none":
        return None
    with suppress(ValueError):
        if is_limit(limit := float(word)):
            return limit
    raise InputError(f"--swiglu-limit takes numbers above 0, or none, not {clipped(word)!r}")


def _words(name: str, given: Sequence[str], choices: Sequence[object]) -> list[object]:
    words, spelled = _split(given), {str(choice): choice for choice in choices}
    for word in words:
        if word not in spelled:
            known = ", ".join(spelled)
            raise InputError(f"{flag(name)} takes any of {known}, not {clipped(word)!r}")
    return [spelled[word] for word in words]
