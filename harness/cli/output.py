"""A command's report, on standard output or in a file."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import click

from schedproof.acceptance import Acceptance, unused_notes, used, with_accepted
from schedproof.cli.options import flags
from schedproof.cli.streams import is_terminal, write_out
from schedproof.running.options import REPORT_FORMAT, STRICT
from schedproof.specs.io.staging import replacing
from schedproof.specs.report import Report
from schedproof.writers.results import SourceResult, exit_status

_COLOURS = {"proved": "green", "refuted": "red", "unknown": "yellow"}

#: For a command that gates, and reads no project's defaults.
report_flags = flags(STRICT, REPORT_FORMAT, defaults=True)


def finish(
    results: Sequence[SourceResult],
    format: str,
    *,
    strict: bool,
    notes: Sequence[str] = (),
    output: str | None = None,
    accept: Sequence[Acceptance] = (),
) -> int:
    """Writes the report, and gives the exit status that it calls for."""
    results = [with_accepted(r, accept) if isinstance(r, Report) else r for r in results]
    if reports := [result for result in results if isinstance(result, Report)]:
        notes = [*notes, *unused_notes(accept, {i for r in reports for i in used(accept, r)})]
    write = import_module(f"schedproof.writers.{format}").write
    on_screen = output is None and is_terminal(sys.stdout)
    if format == "text" and on_screen and not os.environ.get("NO_COLOR"):
        write = partial(write, paint=lambda verdict: click.style(verdict, _COLOURS[verdict]))
    text = write(results, notes, strict=strict)
    if output is not None:
        with replacing(Path(output)) as stream:
            stream.write(text.encode(errors="backslashreplace"))
    else:
        write_out(text)
    return exit_status(results, strict=strict)
