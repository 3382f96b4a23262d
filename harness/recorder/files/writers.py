"""torch, safetensors, SQLite and shared memory open files in compiled code, with no audit event."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from schedproof.recorder.files.diversions import diverted, inside
from schedproof.recorder.files.rules import WRITING, FileRules, located
from schedproof.recorder.imports import after_import

_READ, _CHANGE, _REPLACE = os.O_RDONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC
#: Where Linux keeps named memory. multiprocessing's own tidier is ended with the rank.
_SHARED = Path("/dev/shm").resolve()


def divert_writers(rules: FileRules) -> None:
    after_import("torch", partial(_torch, rules))
    for name in ("safetensors", "safetensors._safetensors_rust"):
        after_import(name, partial(_safetensors, rules))
    for name in ("sqlite3", "sqlite3.dbapi2"):
        after_import(name, partial(_sqlite, rules))
    after_import("_posixshmem", partial(_shared_memory, rules))
    after_import("multiprocessing.resource_tracker", partial(_semaphores, rules))


def _torch(rules: FileRules, torch: ModuleType) -> None:
    core = torch._C
    for owner, name, flags in (
        (core.PyTorchFileWriter, "__init__", _REPLACE),
        (core.PyTorchFileReader, "__init__", _READ),
        (core.ScriptModule, "save", _REPLACE),
        (core.ScriptModule, "_save_for_mobile", _REPLACE),
        (core.ScriptFunction, "save", _REPLACE),
        (core, "import_ir_module", _READ),
        (core._autograd._ProfilerResult, "save", _REPLACE),
    ):
        setattr(owner, name, _guarded(rules, getattr(owner, name), 1, "filename", flags))
    torch.UntypedStorage.from_file = staticmethod(_mapping(rules, torch.UntypedStorage.from_file))
    vars(torch)["from_file"] = _mapping(rules, torch.from_file)


def _safetensors(rules: FileRules, module: ModuleType) -> None:
    names = vars(module)
    names["serialize_file"] = _guarded(rules, names["serialize_file"], 1, "filename", _REPLACE)
    if module.__name__ == "safetensors":
        names["safe_open"] = _guarded(rules, names["safe_open"], 0, "filename", _READ)


def _sqlite(rules: FileRules, module: ModuleType) -> None:
    original = module.connect

    def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
        return original(diverted(rules, database, _CHANGE), *args, **kwargs)

    vars(module)["connect"] = connect


def _shared_memory(rules: FileRules, module: ModuleType) -> None:
    original = module.shm_open

    def shm_open(path: str, flags: int, mode: int = 0o777) -> Any:
        if flags & os.O_CREAT:
            with inside:
                rules.before_making(_SHARED / path.lstrip("/"))
        return original(path, flags, mode)

    vars(module)["shm_open"] = shm_open


def _semaphores(rules: FileRules, tracker: ModuleType) -> None:
    original = tracker.register

    def register(name: str, rtype: str) -> None:
        if rtype == "semaphore":  # only its maker registers it
            with inside:
                rules.overlay.note_new(_SHARED / f"sem.{name.lstrip('/')}")
        original(name, rtype)

    vars(tracker)["register"] = register


def _mapping(rules: FileRules, original: Callable[..., Any]) -> Callable[..., Any]:
    def from_file(filename: Any, shared: bool | None = False, *args: Any, **kwargs: Any) -> Any:
        filename = _judged(rules, filename, _CHANGE if shared else _READ)
        return original(filename, bool(shared), *args, **kwargs)

    return from_file


def _guarded(
    rules: FileRules, original: Callable[..., Any], position: int, keyword: str, flags: int
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], _judged(rules, args[position], flags), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = _judged(rules, kwargs[keyword], flags)
        return original(*args, **kwargs)

    return call


def _judged(rules: FileRules, path: Any, flags: int) -> Any:
    path = diverted(rules, path, flags)
    if flags & WRITING and isinstance(path, str | bytes | os.PathLike):
        with inside:
            rules.before_writing(located(path, follow=True))
    return path
