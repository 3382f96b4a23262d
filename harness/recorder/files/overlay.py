"""What a run has done to the file system. All its processes share this, as a folder.

A new file is made where the script asks, so that any library can read it back. It is noted first,
and removed after the run. An old file is never touched: the script gets a shadow of it instead.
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
        self._kept = folder / "kept"
        #: A folder for each old path that was changed. It is empty if the path was deleted.
        self._shadows = folder / "shadows"

    def note_new(self, path: Path) -> None:
        for folder in (self.folder, self._new):  # but not the run's, if that has been cleared
            folder.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            (self._new / _key(path)).symlink_to(path)

    def note_kept(self, cache: Path) -> None:
        """It outlives the run, even inside a new folder."""
        for folder in (self.folder, self._kept):
            folder.mkdir(exist_ok=True)
        (self._kept / _key(cache)).touch()

    def is_old(self, path: Path) -> bool:
        """A path is noted before it is made, so in this order no rank takes a new one for old."""
        return os.path.lexists(path) and not any(map(self._is_noted, (path, *path.parents)))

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

    def undo(self) -> None:
        """Removes every new path. No process of the run may be left."""
        notes = list(self._new.glob("*")) if self._new.exists() else []
        for note in notes:
            path = note.readlink()
            if path.parent.resolve() != path.parent:  # a link has taken a folder's place since
                continue
            for each in self._made_in(path, note.lstat().st_mtime_ns - _SLACK_NS):
                with suppress(OSError):
                    each.rmdir() if _is_folder(each) else each.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _made_in(self, path: Path, since: int) -> Iterator[Path]:
        """Contents first. An older file stays: something unseen, such as `mv`, has put it here."""
        if (self._kept / _key(path)).exists():
            return
        with suppress(OSError):
            if _is_folder(path):
                for child in list(path.iterdir()):
                    yield from self._made_in(child, since)
                yield path
            elif self._is_noted(path) or path.lstat().st_mtime_ns >= since:
                yield path

    def _is_noted(self, path: Path) -> bool:
        return os.path.lexists(self._new / _key(path))


def _key(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
