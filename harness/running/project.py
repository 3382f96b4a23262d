"""A project's defaults: the table `[tool.schedproof]` of the nearest `pyproject.toml`."""

import difflib
import os
from pathlib import Path
from typing import Any, get_args

from schedproof.proofs.settings import Engine
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import as_utf8, examining, naming, read_bytes

ENGINES: tuple[str, ...] = get_args(Engine)
TRANSPORTS = ("rank", "pair", "buffered")
FORMATS = ("text", "json", "sarif", "junit", "github")
#: Each key's types, or its choices.
_KEYS: dict[str, tuple[Any, ...]] = {
    "paths": (list,),
    "against": (str,),
    "engine": ENGINES,
    "timeout": (int, float),
    "max-bytes": (int,),
    "p2p": TRANSPORTS,
    "reuse-buffers": (bool,),
    "jobs": (int,),
    "format": FORMATS,
}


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
    content = as_utf8(read_bytes(file), errors="replace")
    if b"schedproof" not in content:  # a fault in another tool's settings is not ours to report
        return {}
    import tomllib

    try:
        tools = tomllib.loads(content.decode()).get("tool", {})
        table = tools.get("schedproof", {}) if isinstance(tools, dict) else {}
        repr(table)  # a hexadecimal number meets the limit on digits only when it is shown
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"this is not valid TOML ({error})") from None
    except ValueError:  # Python's limit on digits
        raise InputError("a number in it is too long") from None
    if not isinstance(table, dict):
        raise InputError("tool.schedproof must be a table")
    return table


def _defaults(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    defaults = {}
    for given, value in table.items():
        key = given.replace("_", "-")
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, n=1)
            advice = f"did you mean `{close[0]}`?" if close else f"it has {', '.join(_KEYS)}"
            raise InputError(f"[tool.schedproof] has no key `{given}`; {advice}")
        if not _fits(value, _KEYS[key]):
            raise InputError(f"[tool.schedproof] {key} must be {_wanted(key)}, not {value!r}")
        if key == "paths":
            value = [os.path.relpath(folder / path) for path in value]
        elif key == "against":
            value = os.path.relpath(folder / value)
        defaults[key.replace("-", "_")] = value
    return defaults


def _fits(value: object, allowed: tuple[Any, ...]) -> bool:
    if type(value) not in allowed:
        return isinstance(value, str) and value in allowed
    if isinstance(value, list):
        return all(_fits(item, (str,)) for item in value)
    if isinstance(value, str):
        return bool(value) and "\0" not in value
    if type(value) is int:
        return 0 < value < 2**63  # TOML's range
    return value > 0 if isinstance(value, float) else True


def _wanted(key: str) -> str:
    words = {list: "a list of paths", str: "a path", bool: "true or false"}
    words |= {int: "a positive whole number", float: "a positive number"}
    return words.get(_KEYS[key][-1]) or f"one of {', '.join(_KEYS[key])}"
