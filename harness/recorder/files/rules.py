"""What becomes of each change that a script asks for: it is let through, diverted or refused."""

import errno
import fcntl
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from schedproof.recorder.files.caches import cache_folders
from schedproof.recorder.files.overlay import Overlay, is_bytecode

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_LARGEST_COPY = 1 << 30


def located(path: AnyPath, folder: int | None = None, *, follow: bool) -> Path:
    """The one name of a path. Without `follow`, a link at its end is the thing meant."""
    named = Path(os.fsdecode(path))
    if folder is not None and folder >= 0 and not named.is_absolute():
        named = _path_of(folder) / named
    if follow or named.name in ("", ".."):
        return Path(os.path.realpath(named))
    return Path(os.path.realpath(named.parent)) / named.name


def _path_of(descriptor: int) -> Path:
    if sys.platform == "darwin":
        answer = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
        return Path(os.fsdecode(answer.rstrip(b"\0")))
    return Path(f"/proc/self/fd/{descriptor}").readlink()


class FileRules:
    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay
        self._free = [overlay.folder.parent, Path("/proc"), *cache_folders()]

    # These four judge a call that is about to act on the real path.

    def before_making(self, path: Path) -> None:
        if not os.path.lexists(path) and not self._is_free(path):
            self.overlay.note_new(path)

    def before_writing(self, path: Path) -> None:
        if self._holds_old_data(path):
            _refuse("write to", path)
        self.before_making(path)

    def before_removing(self, path: Path, verb: str) -> None:
        if self._is_kept(path):
            _refuse(verb, path)

    def before_renaming(self, source: Path, target: Path) -> None:
        self.before_removing(source, "rename")
        self.before_removing(target, "replace")
        self.before_making(target)
        if not self._is_free(target):
            self.overlay.note_move(source, target)

    # The others divert a call. They give None or False where it can go ahead as it is.

    def to_write(self, path: Path, flags: int) -> Path | None:
        if (shadow := self.overlay.shadow(path)) is not None:
            return shadow
        if flags & os.O_EXCL or not self._holds_old_data(path) or not os.access(path, os.W_OK):
            return None
        return self._shadow(path, copy=not flags & os.O_TRUNC)

    def remove(self, path: Path) -> bool:
        if not self._is_kept_file(path):
            return False
        self._shadow(path, copy=False).unlink()
        return True

    def remove_folder(self, path: Path) -> bool:
        if self._is_free(path) or path.is_symlink() or not path.is_dir():
            return False
        if not self._is_kept(path) and not any(path.iterdir()):
            return False
        if not all(map(self.is_deleted, path.iterdir())):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(path))
        self._shadow(path, copy=False).unlink()
        return True

    def make_folder(self, path: Path) -> bool:
        if not (self.is_deleted(path) and path.is_dir()):
            return False
        self.overlay.lift_shadow(path)
        return True

    def rename(self, source: Path, target: Path) -> bool:
        old_source, old_target = self._is_kept_file(source), self._is_kept_file(target)
        if not (old_source or old_target) or source.is_symlink() or not source.is_file():
            return False
        if source == target:
            return True
        if not old_target:
            self.before_removing(target, "replace")
            self.before_making(target)
        origin = self._shadow(source, copy=True) if old_source else source
        shutil.move(origin, self._shadow(target, copy=False) if old_target else target)
        return True

    def is_deleted(self, path: Path) -> bool:
        shadow = self.overlay.shadow(path)
        return shadow is not None and not shadow.exists()

    def _shadow(self, path: Path, *, copy: bool) -> Path:
        if copy and self.overlay.shadow(path) is None and path.stat().st_size > _LARGEST_COPY:
            _refuse("change", path)
        return self.overlay.cast_shadow(path, copy=copy)

    def _holds_old_data(self, path: Path) -> bool:
        """A new name may be a hard link to an old file. Devices and pipes hold nothing."""
        try:
            linked = path.is_file() and path.stat().st_nlink > 1 and not self._is_free(path)
        except OSError:
            return False
        return linked or (path.is_file() and self._is_kept(path))

    def _is_kept_file(self, path: Path) -> bool:
        plain = path.is_file() and not path.is_symlink()
        return plain and (self._is_kept(path) or self.overlay.shadow(path) is not None)

    def _is_kept(self, path: Path) -> bool:
        return not self._is_free(path) and self.overlay.is_old(path)

    def _is_free(self, path: Path) -> bool:
        return is_bytecode(path) or any(map(path.is_relative_to, self._free))


def _refuse(verb: str, path: Path) -> NoReturn:
    reason = f"schedproof does not let a script {verb} what was there before; see --allow-writes"
    raise PermissionError(errno.EACCES, reason, str(path))
