"""The top of a generated module: its plan, and copies of the definitions that it uses."""

import ast
import inspect
import json
import re
from functools import cache
from typing import Any

from schedproof.core.inline.ir import ImportPatch, ModuleSnippetPatch
from schedproof.core.inline.version1 import runtime
from schedproof.specs.inline import steps

IMPORTS = (
    ImportPatch("torch", (), raw="import torch"),
    ImportPatch("collections.abc", ("Iterator",)),
    ImportPatch("contextlib", ("contextmanager",)),
    ImportPatch("typing", ("Any",)),
)
_ENTRY_POINTS = {"parallelize", "shard_state_dict"}
_FOR_MYPY = re.compile(r"(:| ->) (IntT|Any)\b|  # type: ignore.*")


def snippets(
    plan: list[dict[str, Any]], functions: list[str], bodies: list[str]
) -> tuple[ModuleSnippetPatch, ...]:
    """The plan, what `functions` and `bodies` need of the runtime, and `functions` themselves."""
    definitions = _definitions()
    needed = _ENTRY_POINTS.union(*map(_names, functions + bodies)) & definitions.keys()
    while (
        more := {n for name in needed for n in _names(definitions[name]) if n in definitions}
        - needed
    ):
        needed |= more
    table = (
        "# For each entry, `parallelize` binds its modules to the group of its axis, cuts their\n"
        "# `split` parameters along the given dimension, and divides their `divide` counts.\n"
        f"PARALLEL_PLAN = {json.dumps(plan, indent=4)}\n"
    )
    used = [text for name, text in definitions.items() if name in needed]
    return tuple(map(ModuleSnippetPatch, [table, *used, *functions]))


@cache
def _definitions() -> dict[str, str]:
    found = [value for value in vars(steps).values() if inspect.isfunction(value)]
    found += [value for value in vars(runtime).values() if callable(value)]
    ours = (steps.__name__, runtime.__name__)
    return {
        value.__name__: _FOR_MYPY.sub("", inspect.getsource(value))
        for value in found
        if value.__module__ in ours
    }


def _names(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
