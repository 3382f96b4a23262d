"""Standard output and standard error, either of which may be closed or full."""

import os
import select
import sys
from contextlib import suppress
from typing import TextIO

from schedproof.specs.errors import InputError
from schedproof.specs.text.prose import clipped, printable


def write_out(text: str) -> None:
    if sys.stdout is None:
        raise InputError("cannot write the report: standard output is closed")
    try:
        _write(sys.stdout, text)
    except OSError as error:
        raise InputError(f"cannot write the report: {error.strerror}") from None


def write_error(text: str) -> None:
    """Where nobody listens, the exit status has to say it all."""
    if sys.stderr is not None:
        with suppress(OSError):
            _write(sys.stderr, "\n".join(map(printable, text.split("\n"))))


def complain(message: str) -> None:
    write_error(f"error: {printable(clipped(message, 1000))}\n")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _write(stream: TextIO, text: str) -> None:
    """Below Python's layers: they drop the rest of a short write if they are unbuffered, and
    otherwise keep it, to fail again at exit."""
    stream.flush()
    raw = getattr(stream.buffer, "raw", stream.buffer)
    rest = memoryview(text.replace("\n", os.linesep).encode(stream.encoding, "backslashreplace"))
    while rest:
        if (written := raw.write(rest)) is None:  # a full pipe that does not block
            select.select([], [raw], [])
        rest = rest[written:]
