"""Input errors that say where they are: in which file, and on which line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedproof.specs.errors import InputError


def error_at(line: int, cause: str, *, column: int | None = None) -> InputError:
    """A reader's error. Its caller adds the file, with `naming`."""
    place = f"line {line}" if column is None else f"line {line}, column {column}"
    return InputError(f"{place}: {cause}", line=line)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Puts the file's name in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        file = str(source) if error.file is None else error.file
        raise InputError(f"{source}: {error}", file=file, line=error.line) from None


@contextmanager
def examining(path: Path) -> Iterator[None]:
    """For a look at a path or below it, which fails if a name is too long or a folder is barred."""
    try:
        yield
    except OSError as error:
        file = str(error.filename or path)
        raise InputError(f"{file}: cannot read it: {error.strerror or error}", file=file) from None


@contextmanager
def writing(path: Path, what: str = "it") -> Iterator[None]:
    """Blames `path` for a failed write, and not the hidden file that stands in for it."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path}: cannot write {what}: {cause}", file=str(path)) from None
