"""Interpreters that a rank starts. Their files are guarded, and they may not join a group."""

import os
from pathlib import Path
from types import ModuleType
from typing import NoReturn

import msgspec

from schedproof.recorder.files.guard import guard_files
from schedproof.recorder.imports import after_import
from schedproof.recorder.rank.stacks import escape_here

_OVERLAY, _ESCAPES = "SCHEDPROOF_OVERLAY", "SCHEDPROOF_ESCAPES"
_STARTUP = str(Path(__file__).with_name("startup"))


def watch(overlay: Path | None, escapes: Path) -> None:
    """In a rank: guards its own files, and has each interpreter below it call `adopt`."""
    path = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([_STARTUP, *path]))
    os.environ[_OVERLAY], os.environ[_ESCAPES] = str(overlay or ""), str(escapes)
    if overlay:
        guard_files(overlay)


def without_watch(environment: dict[str, str]) -> dict[str, str]:
    """For the ranks that a launcher spawns, which come from a server and do their own watching."""
    plain = {name: value for name, value in environment.items() if name not in (_OVERLAY, _ESCAPES)}
    path = [each for each in plain.pop("PYTHONPATH", "").split(os.pathsep) if each != _STARTUP]
    return {**plain, "PYTHONPATH": os.pathsep.join(path)} if any(path) else plain


def adopt() -> None:
    if not (escapes := os.environ.get(_ESCAPES)):
        return
    if overlay := os.environ.get(_OVERLAY):
        guard_files(Path(overlay))

    def close_groups(module: ModuleType) -> None:
        vars(module)["init_process_group"] = lambda *_, **__: escape(Path(escapes))

    after_import("torch.distributed.distributed_c10d", close_groups)


def escape(escapes: Path, what: str = "a child process that communicates on its own") -> NoReturn:
    """Ends the child before it opens a port or takes a real GPU. The parent then ends the run."""
    note = escape_here(what)
    with escapes.open("ab") as file:
        file.write(msgspec.json.encode(note) + b"\n")
    os._exit(1)
