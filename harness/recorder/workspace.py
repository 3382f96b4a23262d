"""The temporary folder of one run, and the tidying that must follow the run however it ends."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from schedproof.recorder.files.overlay import Overlay


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.overlay = folder / "overlay"
        self.escapes = folder / "escapes.jsonl"

    @contextmanager
    def in_use(self) -> Iterator[int]:
        """Holds `clear` back, while a rank may still make files. Gives the lock's descriptor."""
        with self._locked(fcntl.LOCK_SH) as descriptor:
            yield descriptor

    def clear(self) -> list[Path]:
        """Gives the new paths that had to stay.

        If the parent is killed, every server calls this, and the first does the work.
        """
        left = []
        with suppress(FileNotFoundError), self._locked(fcntl.LOCK_EX):
            left = Overlay(self.overlay).undo()
            shutil.rmtree(self.folder, ignore_errors=True)
        return left

    @contextmanager
    def _locked(self, how: int) -> Iterator[int]:
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, how)
            yield descriptor
        finally:
            os.close(descriptor)
