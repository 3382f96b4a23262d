"""Reports go to standard output or a file. Progress and errors go to standard error."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from schedproof.specs.errors import InputError
from schedproof.specs.files import replacing
from schedproof.specs.prose import clipped, printable
from schedproof.writers.results import Result, exit_status


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    JUNIT = "junit"
    GITHUB = "github"


FormatOption = Annotated[Format, typer.Option("--format", help="The report's format.")]

_COLOURS = {"proved": "green", "refuted": "red", "unknown": "yellow"}
_VERDICT = re.compile(
    r"(?<=^  )(proved|refuted|unknown)(?= )|(?<=: )(proved|refuted|unknown)$", re.M
)
#: A log gets a line of progress at most this often, and so none at all for quick work.
_LOG_SECONDS = 2.0


def finish(
    results: Sequence[Result],
    format: Format,
    *,
    notes: Sequence[str] = (),
    output: Path | None = None,
) -> NoReturn:
    """Writes the report, and exits with the status that it calls for."""
    text = import_module(f"schedproof.writers.{format}").write(results, notes)
    if output is not None:
        with replacing(output) as stream:
            stream.write(text.encode(errors="backslashreplace"))
    else:
        if format is Format.TEXT and _wants_colour():
            text = _VERDICT.sub(lambda found: typer.style(found[0], _COLOURS[found[0]]), text)
        write_out(text)
    raise SystemExit(exit_status(results))


def write_out(text: str) -> None:
    """Typer would answer a closed pipe with status 1, which means refuted."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python fails again as it exits
        raise InputError(f"cannot write the report: {error.strerror}") from None


def complain(message: object) -> None:
    print(f"error: {printable(clipped(str(message), 1000))}", file=sys.stderr)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function to call with each step: a spinner on a terminal, else an occasional line."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as status:
            yield lambda step: status.update(Text(printable(step)))
        return
    start = shown = time.monotonic()

    def log(step: str) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _LOG_SECONDS:
            shown = time.monotonic()
            print(f"[{shown - start:.0f} s] {printable(step)}", file=sys.stderr)

    yield log


def _wants_colour() -> bool:

    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")
