"""The page of the Python API. griffe reads the source, so nothing here imports torch."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import griffe
from griffe_sphinx import SphinxCommentsExtension

import schedproof
from manual.markdown import escaped

#: Each public module, with the classes that its users are handed but need not import.
MODULES = {
    "schedproof": [
        "specs.report.Claim",
        "specs.report.Finding",
        "specs.report.ReportWarning",
        "testing.pass_testing.PassSummary",
    ],
    "schedproof.strategies": [],
    "schedproof.pytest_plugin": [],
    "schedproof.core.overlap": ["core.overlap.gain.Simulated"],
    "schedproof.core.megakernel": ["core.megakernel.moe_estimate.Makespan"],
    "schedproof.core.megakernel.executor": [],
    "schedproof.core.inline": [],
    "schedproof.core.fusion": ["core.fusion.ops.Operators", "core.fusion.view.Graph"],
    "schedproof.core.fusion.schedule": [],
    "schedproof.core.fusion.schedulers": [],
    "schedproof.core.fusion.idm": [],
}

#: Classes that users never construct, so that their fields are ours alone.
_HANDLES = {
    *("BroadcastOp", "Graph", "IterDomain", "Operators", "Plan", "ReshapeOp", "SqueezeOp"),
    *("DisjointSets", "TensorView", "ValGraph"),
}
#: Methods and properties without an underscore, which only our other modules call.
_INTERNAL = {
    "DisjointSets": {"join", "leader"},
    "Graph": {"atomic", "consumers", "new", "own", "tensors"},
    "InlinePatchSet": {"add_preamble"},
    "PipelineCosts": {"check_stages"},
    "PipelineSchedule": {"from_origin"},
    "Plan": {"task_at"},
    "TensorView": {"elements", "groups", "is_partial", "producers", "redefine"},
}

_WIDTH = 88
_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def paragraphs() -> Iterator[str]:
    yield "# Python API"
    yield (
        "These are the public names, with the docstrings that `help()` shows. They\n"
        "[keep working in later releases](../internals/releases.md)."
    )
    yield "\n".join(f"- [`{module}`](#{module.replace('.', '')})" for module in MODULES)
    homes: dict[str, str] = {}
    for module in MODULES:
        yield f"## `{module}`"
        yield _docstring(_package()[module]).partition("\n\n")[0]
        for name, entry in entries(module):
            home = homes.setdefault(entry.path, module)
            if home != module:
                continue
            yield f"### `{name}`"
            yield from _described(entry, name)
        if again := [f"`{name}`" for name, entry in entries(module) if homes[entry.path] != module]:
            yield f"This module also has {', '.join(again)}, described above."


def entries(module: str) -> list[tuple[str, griffe.Object]]:
    """Functions come before classes, since a task starts with a call."""
    loaded = _package()[module]
    found = [loaded[str(name)] for name in loaded.exports]
    found += [_package()[f"schedproof.{path}"] for path in MODULES[module]]
    named = [(each.name, each.final_target if each.is_alias else each) for each in found]
    shown = [(name, entry) for name, entry in named if not entry.is_module]
    return sorted(shown, key=lambda pair: (not pair[1].is_function, pair[0]))


@cache
def _package() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(
        search_paths=[Path(schedproof.__file__).parents[1]],
        extensions=griffe.load_extensions(SphinxCommentsExtension()),
        allow_inspection=False,
    )
    loader.load("schedproof", try_relative_path=False)
    return loader.modules_collection


def _described(entry: griffe.Object, name: str) -> Iterator[str]:
    if isinstance(entry, griffe.Class):
        yield from _class(entry, name)
    else:
        yield _code(_definition(entry, name))
        yield _docstring(entry)


def _class(entry: griffe.Class, name: str) -> Iterator[str]:
    bases = [str(base) for base in entry.bases]
    if _is_enum(entry):
        values = ", ".join(f"`{member.name}`" for member in members(entry))
        yield from (_docstring(entry), f"Its members are {values}.")
        return
    if any(base.endswith("Error") for base in bases):
        yield _code(f"class {name}({', '.join(bases)})")
    elif name not in _HANDLES:
        is_record = {"msgspec.Struct", "NamedTuple"} & set(bases)
        yield _code(_call(f"class {name}", _fields(entry) if is_record else _arguments(entry)))
    yield _docstring(entry)
    attributes = [each for each in members(entry) if each.is_attribute and each.docstring]
    yield "\n".join(map(_bullet, attributes))
    for method in (each for each in members(entry) if each.is_function):
        yield _code(_definition(method, f"{name}.{method.name}"))
        yield _docstring(method)


def members(entry: griffe.Class) -> list[griffe.Object]:
    """The fields, properties and methods that are meant for users."""
    found = [each.final_target if each.is_alias else each for each in entry.all_members.values()]
    return [
        each
        for each in found
        if not each.name.startswith("_")
        and each.name not in _INTERNAL.get(entry.name, ())
        and (is_computed(each) or not (entry.name in _HANDLES or _is_bookkeeping(each)))
    ]


def is_computed(member: griffe.Object) -> bool:
    return member.is_function or "property" in member.labels


def _is_bookkeeping(field: griffe.Attribute) -> bool:
    return "compare=False, repr=False" in str(field.value)


def _fields(entry: griffe.Class) -> list[griffe.Parameter]:
    fields = (each for each in members(entry) if not is_computed(each))
    return [griffe.Parameter(f.name, annotation=f.annotation, default=f.value) for f in fields]


def _arguments(entry: griffe.Class) -> list[griffe.Parameter]:
    hidden = entry.all_members.keys() - {member.name for member in members(entry)}
    return [parameter for parameter in entry.parameters if parameter.name not in hidden]


def _bullet(member: griffe.Object) -> str:
    return f"- `{member.name}`: {' '.join(_docstring(member).split())}"


def _definition(entry: griffe.Object, name: str) -> str:
    if entry.is_attribute:
        return f"{name} = {_spelt(entry.value)}"
    forms = entry.overloads or [entry]
    is_strategy = any(str(each.value).endswith("composite") for each in entry.decorators)
    result = "st.SearchStrategy[{}]" if is_strategy else "{}"
    return "\n".join(
        _call(name, list(form.parameters), result.format(_spelt(form.returns))) for form in forms
    )


def _call(name: str, parameters: list[griffe.Parameter], returns: str = "") -> str:
    parts: list[str] = []
    for each in parameters:
        if each.name in ("self", "cls", "draw"):  # Hypothesis supplies `draw`
            continue
        if each.kind is griffe.ParameterKind.keyword_only and not any(p[0] == "*" for p in parts):
            parts.append("*")
        annotation = f": {_spelt(each.annotation)}" if each.annotation else ""
        stars = _STARS.get(each.kind, "")
        default = f" = {_spelt(each.default)}" if each.default and not stars else ""
        parts.append(f"{stars}{each.name}{annotation}{default}")
    end = f") -> {returns}" if returns else ")"
    line = f"{name}({', '.join(parts)}{end}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), end])


def _spelt(expression: str | griffe.Expr | None) -> str:
    """With our constants and type aliases written out, since a reader cannot look them up."""
    if not isinstance(expression, griffe.Expr):
        return expression or ""
    if isinstance(expression, griffe.ExprName | griffe.ExprAttribute):
        path = expression.canonical_path
        target = _package()[path] if path.startswith("schedproof.") else None
        if target is None or not target.is_attribute or _is_enum(target.parent):
            return str(expression)
        is_type_variable = str(target.value).startswith("TypeVar(")
        return str(expression).lstrip("_") if is_type_variable else _spelt(target.value)
    if isinstance(expression, griffe.ExprSubscript) and str(expression.left) == "Annotated":
        return _spelt(expression.slice.elements[0])
    return "".join(map(_spelt, expression.iterate(flat=False)))


def _is_enum(entry: griffe.Object) -> bool:
    return entry.is_class and any(str(base).endswith("Enum") for base in entry.bases)


def _code(text: str) -> str:
    return f"```py\n{text}\n```"


def _docstring(entry: griffe.Object) -> str:
    return escaped(entry.docstring.value) if entry.docstring else ""
