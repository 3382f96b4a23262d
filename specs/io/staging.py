"""The one way to write output, so that an error, a signal or a crash leaves nothing half-written.

Files are written and synced in a hidden folder beside their final place, and then renamed.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path

from schedproof.specs.io.errors import writing
from schedproof.specs.io.stopping import tidying, uninterrupted


class Staging:
    """What `staged` will move into its folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Hidden, so that `verify` never takes what a killed run leaves for a schedule.
        self._work = folder / f".schedproof-{os.urandom(6).hex()}.partial"
        self._new, self._old = self._work / "new", self._work / "old"

    @contextmanager
    def file(self, name: str | Path) -> Iterator[BufferedIOBase]:
        """A new file. The name counts from the folder, and may lie in a new folder of its own."""
        path, earlier = self._new / name, self._folder / name
        path.parent.mkdir(exist_ok=True)
        with path.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if earlier.is_file():
            shutil.copymode(earlier, path)

    def _begin(self) -> None:
        for folder in (self._work, self._new, self._old):
            folder.mkdir()

    def _commit(self, leaving: Sequence[Path]) -> None:
        arriving = sorted(self._new.iterdir())
        for folder in filter(Path.is_dir, arriving):
            _sync(folder)
        # The old entries all leave first, so a kill in between leaves a gap and never a mix.
        moves = [(path, self._old / path.name) for path in leaving]
        moves += [(path, self._folder / path.name) for path in arriving]
        with ExitStack() as held:
            if len(moves) > 1:  # one rename cannot be caught half done
                held.enter_context(uninterrupted())
            with ExitStack() as undo:
                for source, target in moves:
                    source.replace(target)
                    undo.callback(target.replace, source)
                undo.pop_all()
            _sync(self._folder)
            shutil.rmtree(self._old, ignore_errors=True)

    def _tidy(self, made: Sequence[Path]) -> None:
        """Only empty folders go, so an old entry that could not be put back is not lost."""
        shutil.rmtree(self._new, ignore_errors=True)
        for folder in (self._old, self._work, *made):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def staged(
    folder: Path, *, leaving: Sequence[Path] = (), make_folder: bool = False
) -> Iterator[Staging]:
    """If the block ends without error, its files take the place of the entries in `leaving`.

    Otherwise nothing changes. A lone file replaces its namesake in one step, and need not list it.
    The caller words an `OSError`, with `writing`.
    """
    missing = [path for path in (folder, *folder.parents) if make_folder and not path.exists()]
    staging = Staging(folder)
    with tidying(lambda: staging._tidy(missing)):
        if missing:
            folder.mkdir(parents=True, exist_ok=True)
        staging._begin()
        yield staging
        staging._commit(leaving)


@contextmanager
def replacing(path: Path) -> Iterator[BufferedIOBase]:
    """A stream whose content becomes the file at `path` only if the block ends without error."""
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device cannot be renamed over
            with path.open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        with staged(target.parent) as staging, staging.file(target.name) as stream:
            yield stream


def _sync(folder: Path) -> None:
    """Makes a folder's names outlast a power cut, on the file systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
