"""Each kernel has one source, interpreted for small plans and compiled by numba for large ones."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

#: Steps of work at which the interpreter costs as much as importing numba and loading a kernel.
COMPILE_ABOVE = 150_000

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def sized(kernel: _Kernel, work: int) -> _Kernel:
    """A kernel may only index, slice and iterate over the flat arrays that it is given."""
    if work > COMPILE_ABOVE:
        return cast(_Kernel, _compiled(kernel))
    return cast(_Kernel, lambda *arguments: kernel(*map(_viewed, arguments)))


def _viewed(argument: Any) -> Any:
    """Memory views give plain numbers, on which the interpreter is twice as quick."""
    if isinstance(argument, tuple):
        return type(argument)(*map(_viewed, argument))
    return argument.data if np.ndim(argument) == 1 else argument


@cache
def _compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    import numba

    if numba.config.DISABLE_JIT:
        return kernel
    uncached = numba.njit(kernel, nogil=True)
    try:
        cached = numba.njit(kernel, cache=True, nogil=True)
        files = _CacheFiles(Path(cached.stats.cache_path), f"*.{kernel.__name__}-*.nb[ic]")
        files.remove_damaged()
    except (RuntimeError, OSError):  # no folder to keep a cache in, or none that can be mended
        return cast(Callable[..., Any], uncached)

    def call(*arguments: Any) -> Any:
        known = len(cached.signatures)
        try:
            result = cached(*arguments)
        except OSError:  # such as a full disk; no kernel does I/O, so it has not run yet
            return uncached(*arguments)
        if len(cached.signatures) > known and cached.stats.cache_misses:
            with suppress(OSError):
                files.seal()
        return result

    return call


@dataclass(frozen=True)
class _CacheFiles:
    """numba raises on a cut file, and runs damaged machine code, so each file gets a checksum.

    A file that another process has not sealed yet counts as damaged. That costs only a compilation.
    """

    folder: Path
    pattern: str

    def remove_damaged(self) -> None:
        for file in self.folder.glob(self.pattern):
            seal = _seal_of(file)
            if not seal.is_file() or seal.read_bytes() != _checksum(file):
                file.unlink(missing_ok=True)

    def seal(self) -> None:
        for file in self.folder.glob(self.pattern):
            _seal_of(file).write_bytes(_checksum(file))


def _seal_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def _checksum(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()
