"""A command's report, on standard output or in a file."""

import os
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import click

from schedproof.acceptance import Acceptance, unused_notes, used, with_accepted
from schedproof.cli.options import Function, flags
from schedproof.cli.streams import is_terminal, write_out
from schedproof.running.options import REPORT_FORMAT, STRICT
from schedproof.specs.advice import NO_OPTIONS, advised
from schedproof.specs.io.staging import replacing
from schedproof.specs.report import Report
from schedproof.specs.text.style import Style
from schedproof.writers.results import SourceResult, exit_status

#: Longer lines are hard to read, however wide the terminal is.
_WIDEST = 120

verbose_flag = click.option(
    "-v", "--verbose", is_flag=True, help="Print every claim and assumption of a text report."
)


def report_flags(command: Function) -> Function:
    """For a command that gates, and reads no project's defaults."""
    return flags(STRICT, REPORT_FORMAT, defaults=True)(verbose_flag(command))


def text_style(*, verbose: bool, output: str | None = None) -> Style:
    """A pipe gets whole lines, unless COLUMNS asks for a width. A file always does."""
    if output is not None:
        return Style(verbose=verbose)
    on_screen = is_terminal(sys.stdout)
    wraps = on_screen or os.environ.get("COLUMNS", "").isdecimal()
    width = min(shutil.get_terminal_size().columns, _WIDEST) if wraps else None
    if on_screen and not os.environ.get("NO_COLOR"):
        return Style(verbose=verbose, width=width, colour=click.style)
    return Style(verbose=verbose, width=width)


def finish(
    results: Sequence[SourceResult],
    format: str,
    *,
    strict: bool,
    verbose: bool = False,
    notes: Sequence[str] = (),
    output: str | None = None,
    accept: Sequence[Acceptance] = (),
) -> int:
    """Writes the report, and gives the exit status that it calls for."""
    # A command that has options for the check has given its advice by now.
    results = [advised(r, NO_OPTIONS) if isinstance(r, Report) else r for r in results]
    results = [with_accepted(r, accept) if isinstance(r, Report) else r for r in results]
    if reports := [result for result in results if isinstance(result, Report)]:
        notes = [*notes, *unused_notes(accept, {i for r in reports for i in used(accept, r)})]
    write = import_module(f"schedproof.writers.{format}").write
    if format == "text":
        write = partial(write, style=text_style(verbose=verbose, output=output))
    text = write(results, notes, strict=strict)
    if output is not None:
        with replacing(Path(output)) as stream:
            stream.write(text.encode(errors="backslashreplace"))
    else:
        write_out(text)
    return exit_status(results, strict=strict)
