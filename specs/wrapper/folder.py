"""A folder of `rank<N>.py` files, each of which is the one wrapper of a rank."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining
from schedproof.specs.wrapper.wrapper import Wrapper, WrapperRanks, read_wrapper_file

_NAME = re.compile(r"rank([0-9]{1,9})\.py", re.IGNORECASE)


def rank_of(file: Path) -> int | None:
    found = _NAME.fullmatch(file.name)
    return int(found[1]) if found else None


@contextmanager
def naming_part(file: Path) -> Iterator[None]:
    """For a file of a folder that the caller names. An annotation still needs its whole path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file.name}: {error}", file=str(file), line=error.line) from None


def read_rank_files(folder: Path, max_bytes: int) -> WrapperRanks:
    files: dict[int, Path] = {}
    with examining(folder):
        for file in sorted(folder.iterdir()):
            if (rank := rank_of(file)) is not None and files.setdefault(rank, file) != file:
                raise InputError(f"rank {rank} has two files, {files[rank].name} and {file.name}")
    calls: dict[int | None, list[Wrapper]] = {}
    for rank, file in sorted(files.items()):
        with naming_part(file):
            calls[rank] = [read_wrapper_file(file, max_bytes)]
    return WrapperRanks(calls=calls)
