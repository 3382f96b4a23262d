"""Compiles a kernel with the system's C compiler, and runs it. It is for large shapes.

It checks addresses and finds deadlocks, but tries one order of threads: races are for the
interpreter. One library serves every shape, and is kept in the user's cache folder.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schedproof.core.fusion.c_runtime import DEADLOCK, NO_MEMORY, POISON, UNDECLARED
from schedproof.core.fusion.c_source import CSource
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import as_array, dimensions_of
from schedproof.specs.fusion.loops import Argument, LoopBuffer, LoopKernel
from schedproof.specs.fusion.operators import FLOATING
from schedproof.specs.fusion.thread_program import value_of

_FLAGS = ("-O1", "-shared", "-fPIC", "-fwrapv", "-ffp-contract=off", "-w")
#: Of 8 bytes each.
MAX_ELEMENTS = 1 << 30


def _compiler() -> str:
    names = [os.environ["CC"]] if os.environ.get("CC") else ["cc", "gcc", "clang"]
    for name in names:
        if found := shutil.which(name):
            return found
    raise FusionError(
        f"no C compiler was found (tried {', '.join(map(repr, names))}): install one, name it in"
        ' CC, or pass backend="interpreter"'
    )


def _cache_folder() -> Path | None:
    """None unless only this user can write to it, since what it holds is loaded as code."""
    with suppress(OSError, RuntimeError):
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (base if base.is_absolute() else Path.home() / ".cache") / "schedproof" / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return folder if os.access(folder, os.W_OK) else None
    return None


@lru_cache(maxsize=256)
def _library(text: str, compiler: str, folder: Path | None) -> ctypes.CDLL:
    identity = (text, compiler, Path(compiler).stat().st_mtime_ns, _FLAGS, platform.machine())
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:40]
    # The name ends in a digest of the contents, because loading a damaged library can crash.
    candidates = list(folder.glob(f"{key}-*.so")) if folder else []
    for cached in candidates:
        with suppress(OSError):
            if cached.name == _name(key, cached):
                return ctypes.CDLL(str(cached))
    try:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch, "kernel.so")
            command = [compiler, *_FLAGS, "-x", "c", "-", "-o", str(built), "-lm"]
            done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
            if done.returncode:
                lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
                cause = next((line for line in lines if "error" in line), lines[0])
                raise FusionError(f"{compiler} cannot compile the kernel: {cause!r}")
            return ctypes.CDLL(str(built.replace((folder or built.parent) / _name(key, built))))
    except OSError as error:
        raise FusionError(f"the kernel cannot be built with {compiler}: {error}") from error


def _name(key: str, library: Path) -> str:
    return f"{key}-{hashlib.sha256(library.read_bytes()).hexdigest()[:16]}.so"


def _typed(cells: NDArray[np.int64], buffer: LoopBuffer) -> NDArray[Any]:
    return cells.view(np.float64) if buffer.dtype in FLOATING else cells


def _elements(
    cells: NDArray[np.int64], argument: Argument, parameters: Mapping[str, int]
) -> NDArray[np.int64]:
    """A view, so that a large tensor is not held twice. numpy checks that it lies in `cells`."""
    shape = [value_of(extent, parameters) for extent in argument.shape]
    strides = [value_of(stride, parameters) * cells.itemsize for stride in argument.strides]
    return np.ndarray(shape, np.int64, cells, strides=strides)


def _error(status: int, report: list[int], source: CSource, indices: list[str]) -> Exception:
    if status == NO_MEMORY:
        return FusionError("the launch's threads and their buffers do not fit in memory")
    thread = dict(zip(indices, report, strict=False))
    if status == DEADLOCK:
        return KernelFault("deadlock", "threads sleep for ever", thread)
    number, address, size = report[6:]
    name = source.names[number]
    if status == UNDECLARED:
        what = f"{name}[{address}] is used before it is initialised"
        return KernelFault("uninitialised", what, thread, buffer=name)
    what = f"{name}[{address}] is outside its {size} elements"
    return KernelFault("out_of_range", what, thread, buffer=name)


def run(
    kernel: LoopKernel,
    parameters: Mapping[str, int],
    inputs: Sequence[NDArray[Any]],
    *,
    seed: int = 0,
) -> list[NDArray[Any]]:
    """As `interpreter.run`. An odd seed runs the threads from the last to the first."""
    source, dimensions = CSource(kernel), dimensions_of(kernel, parameters)
    sizes = [max(0, value_of(size, parameters)) for size in source.sizes]
    if sum(sizes) > MAX_ELEMENTS:
        raise FusionError(f"the launch needs more than {MAX_ELEMENTS:,} elements of memory")
    library = _library(source.text, _compiler(), _cache_folder())
    memory = {
        name: np.full(size, POISON, np.int64)
        for name, size in zip(source.names[: source.globals], sizes, strict=False)
    }
    for argument, array in zip(kernel.inputs, inputs, strict=True):
        cells = _elements(memory[argument.buffer.name], argument, parameters)
        _typed(cells, argument.buffer)[...] = array

    def longs(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
        return (ctypes.c_int64 * len(values))(*values)

    report = longs([0] * 9)
    status = library.launch(
        longs([parameters[name] for name in source.parameters]),
        longs(list(dimensions.values())),
        longs(sizes),
        (ctypes.c_void_p * len(memory))(*(cells.ctypes.data for cells in memory.values())),
        report,
        seed % 2,
    )
    if status:
        raise _error(status, list(report), source, [each.name for each in dimensions])
    outputs = []
    for argument in kernel.outputs:
        buffer = argument.buffer
        cells = _elements(memory[buffer.name], argument, parameters)
        # Only an int64 can hold the poison as a value.
        if buffer.dtype != "int64" and (cells == POISON).any():
            index = np.argwhere(cells == POISON)[0].tolist()
            what = f"no thread writes a defined value to {buffer.name}{index}"
            raise KernelFault("unwritten", what, buffer=buffer.name)
        outputs.append(as_array(_typed(cells, buffer), buffer.dtype, cells.shape))
    return outputs
