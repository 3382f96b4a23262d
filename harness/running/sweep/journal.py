"""The results file, version 1: a line that names the format, then a line for each result.

Lines are appended by one sweep at a time, so a kill can damage only the last. Of several lines
about one point, the last counts.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from schedproof import __version__
from schedproof.running.sweep.grid import Point, completed
from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import writing
from schedproof.specs.io.stopping import uninterrupted
from schedproof.specs.report import Report, Verdict, stored
from schedproof.writers.results import Failure, SourceResult

_FORMAT, _VERSION = "schedproof-sweep", 1
_HEADER = json.dumps({"format": _FORMAT, "version": _VERSION}).encode() + b"\n"
_KERNEL = "moe"
_UNREADABLE = (ValueError, RecursionError, msgspec.MsgspecError)


class Journal:
    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self._path, self._stream = path, stream
        self._results: dict[str, SourceResult] = {}
        #: The numbers of the lines that could not be read.
        self.damaged: list[int] = []
        self._read_header()
        self._read_results()

    def decided(self, point: Point) -> Report | None:
        """An earlier proof or refutation of this very point, by this version of schedproof."""
        result = self._results.get(_key(point))
        if isinstance(result, Report) and result.verdict is not Verdict.UNKNOWN:
            return result
        return None

    def append(self, point: Point, result: SourceResult) -> None:
        if self._results.get(_key(point)) == replace(result, source=""):
            return  # a refused point is refused again by each run
        about = {"schedproof": __version__, "kernel": _KERNEL, "point": point}
        line = json.dumps({**about, "verdict": result.verdict, **stored(result)})
        with writing(self._path):
            self._write(line.encode() + b"\n")

    def _write(self, data: bytes) -> None:
        """All of it or none. Unbuffered, so that a full disk fails here, and not on closing."""
        file = self._stream.fileno()
        size = os.fstat(file).st_size
        with uninterrupted():
            try:
                while data:
                    data = data[os.write(file, data) :]
            except OSError:
                os.ftruncate(file, size)
                raise
        os.fsync(file)

    def _read_header(self) -> None:
        line = self._stream.readline(1000)
        if line != _HEADER and _HEADER.startswith(line):  # new, or cut in its first line
            self._write(_HEADER[len(line) :])
            return
        try:
            header = json.loads(line)
        except _UNREADABLE:
            header = None
        if not isinstance(header, dict) or header.get("format") != _FORMAT:
            raise InputError(f"{self._path}: it holds no sweep's results; name another file")
        if header.get("version") != _VERSION:
            raise InputError(
                f"{self._path}: it is version {header.get('version')!r} of the results file, "
                f"and this schedproof reads version {_VERSION}; name another file"
            )
        if not line.endswith(b"\n"):
            self._write(b"\n")

    def _read_results(self) -> None:
        for number, line in enumerate(self._stream, start=2):
            whole = line.endswith(b"\n")
            try:
                if line.strip():
                    self._take(json.loads(line))
            except (*_UNREADABLE, KeyError, TypeError):
                if not whole:
                    os.ftruncate(self._stream.fileno(), self._stream.tell() - len(line))
                    return
                self.damaged.append(number)
            if not whole:
                self._write(b"\n")
                return

    def _take(self, entry: dict[str, Any]) -> None:
        if (entry["schedproof"], entry["kernel"]) != (__version__, _KERNEL):
            return
        failed = "error" in entry
        result = msgspec.convert(entry, Failure) if failed else msgspec.convert(entry, Report)
        if result.verdict != entry["verdict"]:
            raise ValueError("the verdict is not that of the claims")
        self._results[_key(entry["point"])] = replace(result, source="")


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Creates the file if need be, and holds it against other sweeps until the block ends."""
    with writing(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: results need a regular file, which a later run can read")
        stream = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666), "rb")
    with stream:
        with writing(path):
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{path}: another sweep is writing to it") from None
            journal = Journal(path, stream)
        yield journal


def _key(point: Point) -> str:
    return json.dumps(completed(point), sort_keys=True)
