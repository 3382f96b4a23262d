"""Wraps Python's functions for files, so that a script sees its own changes to old ones."""

import builtins
import io
import os
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, Self

from schedproof.recorder.files.rules import WRITING, FileRules, located


class _Inside(threading.local):
    """The guard's own calls are neither judged nor diverted."""

    now = False

    def __enter__(self) -> None:
        self.now = True

    def __exit__(self, *_: object) -> None:
        self.now = False


inside = _Inside()
_MODES = {"w": os.O_WRONLY | os.O_TRUNC, "a": os.O_APPEND, "+": os.O_RDWR, "x": os.O_EXCL}


def diverted(
    rules: FileRules, path: Any, flags: int = 0, folder: int | None = None, *, follow: bool = True
) -> Any:
    """The path to use in place of this one, for a call that opens it with these flags."""
    if inside.now or not isinstance(path, str | bytes | os.PathLike):
        return path
    with inside:
        if flags & WRITING:
            shadow = rules.to_write(located(path, folder, follow=follow), flags)
        elif rules.overlay.has_shadows():
            shadow = rules.overlay.shadow(located(path, folder, follow=follow))
        else:
            shadow = None
    return path if shadow is None else str(shadow)


class _Wrapper:
    """Like the built-in that it replaces, it does not become a method when a class holds it."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        wraps(original)(self)
        self._original, self._call = original, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if inside.now:
            return self._original(*args, **kwargs)
        return self._call(self._original, *args, **kwargs)

    def __reduce__(self) -> str:
        return str(self._original.__name__)


def divert_python(rules: FileRules) -> None:
    def open_file(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        flags = sum({_MODES.get(letter, 0) for letter in str(mode)})
        return original(diverted(rules, file, flags), mode, *args, **kwargs)

    def open_descriptor(
        original: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> Any:
        path = diverted(rules, path, flags, dir_fd, follow=not flags & os.O_NOFOLLOW)
        if dir_fd is not None and flags & WRITING:  # the audit event leaves the folder out
            with inside:
                path = located(path, dir_fd, follow=False)
        return original(path, flags, mode, dir_fd=dir_fd)

    def look(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        follow = original.__name__ != "lstat" and kwargs.get("follow_symlinks", True)
        flags = os.O_RDWR if original.__name__ in ("chmod", "utime") else os.O_RDONLY
        path = diverted(rules, path, flags, kwargs.get("dir_fd"), follow=follow)
        return original(path, *args, **kwargs)

    def truncate(original: Any, path: Any, length: int) -> Any:
        return original(diverted(rules, path, os.O_WRONLY), length)

    def unless(rule: Callable[[Path], bool]) -> Callable[..., None]:
        def call(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
            with inside:
                done = rule(located(path, kwargs.get("dir_fd"), follow=False))
            if not done:
                original(path, *args, **kwargs)

        return call

    def rename(original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        with inside:
            source = located(src, kwargs.get("src_dir_fd"), follow=False)
            done = rules.rename(source, located(dst, kwargs.get("dst_dir_fd"), follow=False))
        if not done:
            original(src, dst, **kwargs)

    def listing(original: Any, path: Any = None) -> Any:
        entries = original(path)
        with inside:
            if not rules.overlay.has_shadows():
                return entries
            named = ("." if path is None else path, None)
            folder = located(*((".", path) if isinstance(path, int) else named), follow=True)
            left = [
                each
                for each in entries
                if not rules.is_deleted(folder / os.fsdecode(getattr(each, "name", each)))
            ]
        return left if isinstance(entries, list) else _Entries(left)

    vars(builtins)["open"] = vars(io)["open"] = _Wrapper(io.open, open_file)
    calls: dict[str, Callable[..., Any]] = {
        "open": open_descriptor,
        "truncate": truncate,
        "mkdir": unless(rules.make_folder),
        "rmdir": unless(rules.remove_folder),
        **dict.fromkeys(("stat", "lstat", "access", "chmod", "utime"), look),
        **dict.fromkeys(("remove", "unlink"), unless(rules.remove)),
        **dict.fromkeys(("rename", "replace"), rename),
        **dict.fromkeys(("listdir", "scandir"), listing),
    }
    for name, call in calls.items():
        original = getattr(os, name)
        setattr(os, name, wrapper := _Wrapper(original, call))
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(wrapper)


class _Entries:
    """What `os.scandir` gives."""

    def __init__(self, entries: list[object]) -> None:
        self._entries: Iterator[object] = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
