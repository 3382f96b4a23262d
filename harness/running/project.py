"""A project's defaults: the table `[tool.schedproof]` of the nearest `pyproject.toml`."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

from schedproof.acceptance import acceptances
from schedproof.kinds.options import Denial, Flag, OnePath, Paths
from schedproof.kinds.table import kind_options
from schedproof.running.options import ACCEPT, COMMON
from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import examining, naming
from schedproof.specs.io.files import as_text, read_bytes


def project_defaults(start: Path) -> dict[str, Any]:
    """The keys that are given, spelt as keywords. Paths in the file count from its folder."""
    with examining(start):
        for folder in (start.resolve(), *start.resolve().parents):
            if (file := folder / "pyproject.toml").is_file():
                with naming(file):
                    return _defaults(_table(file), folder)
            if (folder / ".git").exists():
                break
    return {}


def _table(file: Path) -> Any:
    text = as_text(read_bytes(file), errors="replace")
    if "schedproof" not in text:  # a fault in another tool's settings is not ours to report
        return {}
    import tomllib

    try:
        tools = tomllib.loads(text).get("tool", {})
        table = tools.get("schedproof", {}) if isinstance(tools, dict) else {}
        repr(table)  # a hexadecimal number meets the limit on digits only when it is shown
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Before Python 3.14, tomllib gives the line only in its message.
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = int(place[1]) if place else None
        raise InputError(f"this is not valid TOML ({error})", line=line) from None
    except ValueError:  # Python's limit on digits
        raise InputError("a number in it is too long") from None
    if not isinstance(table, dict):
        raise InputError("tool.schedproof must be a table")
    return table


def _defaults(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    every = (*COMMON, *kind_options())
    keys = {each.key: each for each in every if isinstance(each, Flag) and each.in_project}
    known = [*keys, ACCEPT.name]
    defaults = {}
    for spelling, value in table.items():
        key = spelling.replace("_", "-")
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            advice = f"did you mean `{close[0]}`?" if close else f"it has {', '.join(known)}"
            raise InputError(f"[tool.schedproof] has no key `{spelling}`; {advice}")
        if key == ACCEPT.name:
            defaults[key] = acceptances(value)
        else:
            defaults[keys[key].name] = _value(keys[key], value, folder)
    return defaults


def _value(option: Flag[Any], value: Any, folder: Path) -> Any:
    import msgspec

    try:
        msgspec.convert(value, option.schema())
    except msgspec.ValidationError:
        wrong = f"{option.key} must be {option.wanted()}, not {value!r}"
        raise InputError(f"[tool.schedproof] {wrong}") from None
    if isinstance(option, Denial):
        return not value
    if isinstance(option, Paths):
        return tuple(os.path.relpath(folder / path) for path in value)
    return os.path.relpath(folder / value) if isinstance(option, OnePath) else value
