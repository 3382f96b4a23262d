"""The overrides file: for each axis, module patterns and their styles. YAML tags build nothing."""

from pathlib import Path
from typing import Any

import yaml

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at, naming
from schedproof.specs.io.files import as_text, read_head

_MOST_BYTES = 2**20
#: An alias repeats a name or a whole mapping for free, so these two are bounded as well.
_MOST_CHARACTERS = 1_000
_AXES = ("tp", "ep")


def read_overrides(path: Path) -> dict[str, dict[str, str]]:
    with naming(path):
        content = read_head(path, _MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InputError(f"an overrides file may have at most {_MOST_BYTES >> 20} MiB")
        text = as_text(content)
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise error_at(line, f"this is not valid YAML ({error.problem})") from None
        except (yaml.YAMLError, RecursionError):
            raise InputError("this is not valid YAML, or is nested too deeply") from None
        except (ValueError, OverflowError):  # PyYAML leaves these to `chr` and `int`
            raise InputError("an escape or a version number in it is out of range") from None
        if root is None:
            raise InputError("the file is empty")
        axes = _entries(root, "axis")
        for key, _ in root.value:
            if (axis := _text(key, "a name")) not in _AXES:
                raise _error_in(key, f"unknown key {axis!r}; expected 'tp' or 'ep'")
        return {
            axis: {
                key: _text(style, "a style") for key, style in _entries(rules, "pattern").items()
            }
            for axis, rules in axes.items()
        }


def _entries(node: Any, key_is: str) -> dict[str, Any]:
    if not isinstance(node, yaml.MappingNode):
        raise _error_in(node, f"expected lines of `{key_is}: ...`")
    entries = {}
    for key, value in node.value:
        if (name := _text(key, "a name")) in entries:
            raise _error_in(key, f"the key {name!r} is repeated")
        entries[name] = value
    return entries


def _text(node: Any, what: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value:
        raise _error_in(node, f"expected {what}")
    if len(node.value) > _MOST_CHARACTERS:
        raise _error_in(node, f"{what} may have at most {_MOST_CHARACTERS:,} characters")
    return str(node.value).strip()


def _error_in(node: Any, cause: str) -> InputError:
    return error_at(node.start_mark.line + 1, cause)
