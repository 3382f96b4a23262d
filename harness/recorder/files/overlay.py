"""What a run has done to the file system. All its processes share this, as a folder.

A new file is made where the script asks, so that any library can read it back. It is noted first,
and removed after the run. An old file is never touched: the script gets a shadow of it instead.
What was not noted counts as old, even in a new folder, since another job may have put it there.
Every path here is absolute, and has no link in its folders.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

#: File systems keep time more coarsely than the clock does.
_SLACK_NS = 2_000_000_000


class Overlay:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        #: A link to each new path.
        self._new = folder / "new"
        #: A link to each folder from `mkdtemp`. No other job knows its name, so all in it is new.
        self._private = folder / "private"
        #: A folder for each old path that was changed. It is empty if the path was deleted.
        self._shadows = folder / "shadows"

    def note_new(self, path: Path) -> None:
        self._note(self._new, path)

    def note_private(self, folder: Path) -> None:
        self._note(self._private, folder)

    def note_move(self, source: Path, target: Path) -> None:
        """What is new in a folder stays so under the folder's next name."""
        for path in self._made_in(source):
            self.note_new(target / path.relative_to(source))

    def is_old(self, path: Path) -> bool:
        """A path is noted before it is made, so in this order no rank takes a new one for old."""
        return os.path.lexists(path) and not self._is_noted(path) and not self._private_note(path)

    def has_shadows(self) -> bool:
        return self._shadows.exists()

    def shadow(self, path: Path) -> Path | None:
        place = self._shadows / _key(path)
        return place / path.name if place.exists() else None

    def cast_shadow(self, path: Path, *, copy: bool) -> Path:
        """Of ranks that do this at once, one wins, and all get its file."""
        if (shadow := self.shadow(path)) is not None:
            return shadow
        for folder in (self.folder, self._shadows):
            folder.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=self.folder))
        if copy:
            shutil.copy2(path, draft / path.name)
        else:
            (draft / path.name).touch()
        with suppress(OSError):
            draft.rename(self._shadows / _key(path))
        return self._shadows / _key(path) / path.name

    def lift_shadow(self, path: Path) -> None:
        shutil.rmtree(self._shadows / _key(path))

    def undo(self) -> list[Path]:
        """Removes every new path, and gives the outermost of those that had to stay.

        No process of the run may be left.
        """
        noted = {note.readlink() for note in self._new.glob("*")}
        # A link may have taken a folder's place since.
        noted = {path for path in noted if path.parent.resolve() == path.parent}
        outermost = sorted(path for path in noted if path.parent not in noted)
        for path in outermost:
            for each in self._made_in(path):
                with suppress(OSError):
                    each.rmdir() if _is_folder(each) else each.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)
        return list(filter(os.path.lexists, outermost))

    def _made_in(self, path: Path) -> Iterator[Path]:
        """Contents first."""
        with suppress(OSError):
            if not (self._is_noted(path) or is_bytecode(path) or self._was_made_in_private(path)):
                return
            if _is_folder(path):
                for child in list(path.iterdir()):
                    yield from self._made_in(child)
            yield path

    def _was_made_in_private(self, path: Path) -> bool:
        """An older file was not: something unseen, such as `mv`, has put it there."""
        if (note := self._private_note(path)) is None:
            return False
        return _is_folder(path) or path.lstat().st_mtime_ns >= note.lstat().st_mtime_ns - _SLACK_NS

    def _private_note(self, path: Path) -> Path | None:
        return next(filter(os.path.lexists, (self._private / _key(p) for p in path.parents)), None)

    def _note(self, notes: Path, path: Path) -> None:
        for folder in (self.folder, notes):  # but not the run's, if that has been cleared
            folder.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (notes / _key(path)).symlink_to(path)

    def _is_noted(self, path: Path) -> bool:
        return os.path.lexists(self._new / _key(path))


def is_bytecode(path: Path) -> bool:
    return "__pycache__" in (path.name, path.parent.name)


def _key(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
