"""The top of a generated module: its plan, and copies of the definitions that it uses."""

import ast
import inspect
import json
import re
from functools import cache, lru_cache
from typing import Any

from schedproof.core.inline import (
    collectives,
    replicas,
    runtime,
    training,
    training_state,
    training_whole,
)
from schedproof.core.inline.ir import ImportPatch, ModuleSnippetPatch
from schedproof.specs.inline import steps

_MODULES = (
    "datetime",
    "functools",
    "itertools",
    "re",
    "sys",
    "types",
    "warnings",
    "weakref",
    "torch",
)
IMPORTS = (
    *(ImportPatch(name, (), raw=f"import {name}") for name in _MODULES),
    ImportPatch("collections.abc", ("Iterator",)),
    ImportPatch("contextlib", ("contextmanager",)),
    ImportPatch("typing", ("Any",)),
)
# Their functions and classes share one namespace, that of the generated file.
_COPIED = (steps, collectives, runtime, replicas, training, training_state, training_whole)
_ENTRY_POINTS = {"parallelize", "shard_state_dict", "clip_grad_norm_", "full_state_dict"}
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
    definitions: dict[str, str] = {}
    for module in _COPIED:
        source = inspect.getsource(module)
        lines = source.splitlines(keepends=True)
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                assert node.name not in definitions, f"{node.name} is defined twice"
                first = min(part.lineno for part in (node, *node.decorator_list))
                definitions[node.name] = _FOR_MYPY.sub(
                    "", "".join(lines[first - 1 : node.end_lineno])
                )
    return definitions


@lru_cache(maxsize=512)
def _names(code: str) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
