"""Puts a process under the rules for files.

The audit hook is the guarantee: it sees each change that Python makes, by whatever name the script
reached it, notes new paths, and refuses to touch old ones. It cannot divert a call, so the usual
functions are wrapped too, and a script that uses those never meets a refusal.
"""

import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from schedproof.recorder.files.diversions import divert_python, inside
from schedproof.recorder.files.overlay import Overlay
from schedproof.recorder.files.rules import WRITING, FileRules, located
from schedproof.recorder.files.writers import divert_writers

_EVENTS = frozenset(
    "open os.truncate os.remove os.rmdir os.rename os.mkdir os.link os.symlink".split()  # noqa: SIM905
) | {"sqlite3.connect", "tempfile.mkdtemp"}


def guard_files(folder: Path) -> None:
    rules = FileRules(Overlay(folder))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and not inside.now:
            with inside:
                _judge(rules, event, arguments)

    sys.addaudithook(audit)
    divert_python(rules)
    divert_writers(rules)


def _judge(rules: FileRules, event: str, arguments: tuple[Any, ...]) -> None:
    match event, arguments:
        case _, (int(), *_):  # a descriptor was judged when it was opened
            pass
        case "open", (path, _, flags) if flags & os.O_EXCL and flags & os.O_CREAT:
            rules.before_making(located(path, follow=False))
        case "open", (path, _, flags) if flags & WRITING:
            rules.before_writing(located(path, follow=True))
        case "os.truncate", (path, _):
            rules.before_writing(located(path, follow=True))
        case "sqlite3.connect", (database,):
            if file := _written_database(os.fsdecode(database)):
                rules.before_writing(path := located(file, follow=True))
                for journal in ("journal", "wal", "shm"):
                    rules.before_making(path.with_name(f"{path.name}-{journal}"))
        case "tempfile.mkdtemp", (path,):
            rules.overlay.note_private(located(path, follow=False))
        case (("os.remove" | "os.rmdir"), (path, folder)):
            rules.before_removing(located(path, folder, follow=False), "delete")
        case "os.rename", (source, target, source_folder, target_folder):
            rules.before_renaming(
                located(source, source_folder, follow=False),
                located(target, target_folder, follow=False),
            )
        case ("os.mkdir", (path, _, folder)) | (("os.link" | "os.symlink"), (_, path, *_, folder)):
            rules.before_making(located(path, folder, follow=False))


def _written_database(name: str) -> str | None:
    if name.startswith("file:"):
        address = urlsplit(name)
        if {"mode=ro", "mode=memory", "immutable=1"} & set(address.query.split("&")):
            return None
        name = unquote(address.path)
    return None if name in ("", ":memory:") else name
