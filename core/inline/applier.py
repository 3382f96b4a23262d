"""Applies patches to source text. All that no patch names stays as it was, byte for byte."""

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from importlib.util import resolve_name
from typing import Any

import libcst as cst
import libcst.matchers as m
from libcst.helpers import get_full_name_for_node

from schedproof.core.inline import methods
from schedproof.core.inline.ir import (
    ConstructorReplacePatch,
    ForwardExtractPatch,
    ImportPatch,
    InlinePatchSet,
    ModuleSnippetPatch,
    distinct,
    literal,
    syntax,
)
from schedproof.core.inline.methods import BLANK, identifier
from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import OWN_CODE

_MARKER = "# Inline patches have been applied to this file."
_IMPORT = m.SimpleStatementLine([m.AtLeastN(m.Import() | m.ImportFrom(), n=1)])
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def apply_patches(source: str, patches: InlinePatchSet) -> str:
    """Returns `source` with the patches applied, and changes only what they name.

    Raises `InputError` if a class, method or constructor is missing, if a new name would shadow an
    old one, or if `source` is patched already.
    """
    if patches == InlinePatchSet():
        return source
    if _MARKER in source.splitlines():
        raise InputError("the source has been patched already; apply all patches to the original")
    module = _parse(source)
    for constructor in distinct(patches.constructor_replaces, repr):
        module = _replace_constructor(module, constructor)
    body: list[Any] = list(module.body)
    for name, edit in _class_edits(patches):
        at = _class_at(body, name)
        body[at] = edit(body[at])
    snippets = _snippets(patches.module_snippets)
    for name in dict.fromkeys(patch.old_name for patch in patches.class_removals):
        at = _class_at(body, name)
        mention = m.Name(name) | m.SimpleString(m.MatchIfTrue(lambda s, n=name: s[1:-1] == n))  # type: ignore[misc]
        if not any(m.findall(each, mention) for each in (*snippets, *body[:at], *body[at + 1 :])):
            del body[at]

    start = at = methods.docstrings(body)
    for position, statement in enumerate(body[start:], start):
        if isinstance(statement, cst.ClassDef | cst.FunctionDef):
            break
        at = position + 1 if m.matches(statement, _IMPORT) else at
    present = module.with_changes(body=body[start:at]).code
    added = [*_imports(patches.imports, present), *snippets]
    _refuse_shadowing(cst.Module(added).code, module.with_changes(body=body).code)
    body[at:at] = added
    footer = [*module.footer, BLANK, cst.EmptyLine(comment=cst.Comment(_MARKER))]
    return module.with_changes(body=body, footer=footer, has_trailing_newline=True).code


@lru_cache(maxsize=16)
def absolute_imports(source: str, package: str) -> str:
    """Spells out the relative imports of a module of `package`, so that a copy runs elsewhere."""

    class Absolute(cst.CSTTransformer):
        def visit_SimpleStatementLine(self, node: cst.SimpleStatementLine) -> bool:
            return any(isinstance(each, cst.ImportFrom) for each in node.body)

        def leave_ImportFrom(self, _: cst.ImportFrom, node: cst.ImportFrom) -> Any:
            if not node.relative:
                return node
            tail = get_full_name_for_node(node.module) if node.module else ""
            name = resolve_name(f"{'.' * len(node.relative)}{tail}", package)
            if name.startswith(OWN_CODE):
                return _import_by_call(node, name)
            return node.with_changes(relative=(), module=cst.parse_expression(name))

    return _parse(source).visit(Absolute()).code


def _import_by_call(node: cst.ImportFrom, module: str) -> Any:
    """The package of a model's own code ends in a hash, which `from` may be unable to spell."""
    if isinstance(node.names, cst.ImportStar):
        raise InputError("`import *` from a model's own file is not supported; list the names")
    names = [alias.evaluated_name for alias in node.names]
    targets = ", ".join(alias.evaluated_alias or alias.evaluated_name for alias in node.names)
    values = ", ".join(f'__import__("{module}", fromlist=["{name}"]).{name}' for name in names)
    line = cst.ensure_type(cst.parse_statement(f"{targets} = {values}"), cst.SimpleStatementLine)
    return line.body[0].with_changes(semicolon=node.semicolon)


@lru_cache(maxsize=16)
def _parse(source: str) -> cst.Module:
    try:
        return cst.parse_module(source)
    except cst.ParserSyntaxError as error:
        raise InputError(f"line {error.raw_line}: the source is not valid Python") from None


def _class_edits(
    patches: InlinePatchSet,
) -> Iterator[tuple[str, Callable[[cst.ClassDef], cst.ClassDef]]]:
    bodies: dict[tuple[str, str], str] = {}
    for patch in patches.forward_bodies:
        place = patch.class_name, patch.method_name
        if syntax(bodies.setdefault(place, patch.body)) != syntax(patch.body):
            raise InputError(f"Conflicting inline bodies for {'.'.join(place)}")
    for (name, method), body in bodies.items():
        yield name, partial(methods.with_body, method=method, body=body)
    extracts: dict[tuple[str, str], list[ForwardExtractPatch]] = {}
    for extract in patches.forward_extracts:
        extracts.setdefault((extract.class_name, extract.method_name), []).append(extract)
    for (name, method), layers in extracts.items():
        yield name, partial(methods.with_extracts, method=method, patches=layers)
    markers = distinct(
        patches.class_markers, lambda p: (p.class_name, p.marker_name, literal(p.marker_value))
    )
    for each in reversed(markers):  # each goes to the top of its class
        add = partial(methods.with_attribute, name=each.marker_name, value=each.marker_value)
        yield each.class_name, add


def _class_at(body: Sequence[Any], name: str) -> int:
    found = [k for k, each in enumerate(body) if m.matches(each, m.ClassDef(m.Name(name)))]
    if len(found) != 1:
        raise InputError(f"the source defines {'more than one' if found else 'no'} class {name}")
    return found[0]


def _replace_constructor(module: cst.Module, patch: ConstructorReplacePatch) -> cst.Module:
    if patch.mode not in ("name", "wrap_source"):
        raise InputError(f"mode must be 'name' or 'wrap_source', not {patch.mode!r}")
    extra = [f"{identifier(name).value}={value}" for name, value in patch.keyword_args]
    first = ["module=None"] if patch.mode == "wrap_source" else []
    try:
        new = cst.parse_expression(f"{patch.new_ctor}({', '.join(first + extra)})")
    except cst.ParserSyntaxError:
        raise InputError(f"the call of {patch.new_ctor} is not valid Python") from None
    call, hit = cst.ensure_type(new, cst.Call), set()

    def rewrite(node: Any, _: object) -> Any:
        old, attribute = node.value, getattr(node, "target", None) or node.targets[0].target
        in_scope = not patch.scope_attrs or attribute.attr.value in patch.scope_attrs
        if not in_scope or get_full_name_for_node(old.func) != patch.old_ctor:
            return node
        hit.add(attribute.attr.value)
        if first:
            wrapped = [call.args[0].with_changes(value=old), *call.args[1:]]
            return node.with_changes(value=call.with_changes(args=wrapped))
        given = dict(patch.keyword_args)
        kept = [arg for arg in old.args if not (arg.keyword and arg.keyword.value in given)]
        return node.with_changes(value=old.with_changes(func=call.func, args=[*kept, *call.args]))

    target = m.Attribute(m.Name("self"))
    plain = m.Assign([m.AssignTarget(target)], m.Call())
    result = m.replace(module, plain | m.AnnAssign(target, value=m.Call()), rewrite)
    if (missed := sorted(set(patch.scope_attrs) - hit)) or not hit:
        name = missed[0] if missed else "<attribute>"
        raise InputError(f"the source has no `self.{name} = {patch.old_ctor}(...)`")
    return cst.ensure_type(result, cst.Module)


def _imports(patches: Sequence[ImportPatch], present: str) -> list[Any]:
    """One line for each module, with the names that the file does not import yet."""
    have = {entry for node in ast.parse(present).body for entry in _imported(node)}
    wanted = set()
    for patch in patches:
        line = patch.raw or f"from {patch.module} import {', '.join(patch.names)}"
        nodes = ast.parse(methods.parse(line, f"the import {line!r}").code).body
        if not nodes or not all(isinstance(each, ast.Import | ast.ImportFrom) for each in nodes):
            raise InputError(f"{line!r} is not an import; other code goes in a snippet")
        wanted |= {entry for node in nodes for entry in _imported(node)}
    lines: dict[str, list[str]] = {}
    for module, name in sorted(wanted - have):
        lines.setdefault(module, []).append(name)
    text = [f"import {name}" for name in lines.pop("", [])]
    text += [f"from {module} import {', '.join(names)}" for module, names in lines.items()]
    return [cst.parse_statement(line) for line in text]


def _imported(node: ast.AST) -> list[tuple[str, str]]:
    """Each name with its `as`, and the module that it is from, which a plain import lacks."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    module = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
    return [(module, ast.unparse(alias)) for alias in node.names]


def _snippets(patches: Sequence[ModuleSnippetPatch]) -> list[Any]:
    result: list[Any] = []
    comments: list[cst.EmptyLine] = []
    for patch in distinct(patches, lambda patch: syntax(patch.text)):
        module = methods.parse(patch.text, "a snippet")
        comments += module.header
        if module.body:
            first, *rest = module.body
            above = [BLANK, BLANK, *comments, *first.leading_lines]
            result += [first.with_changes(leading_lines=above), *rest]
            comments = []
        comments += module.footer
    return [*result, *([BLANK, *comments] if comments else [])]


def _refuse_shadowing(added: str, original: str) -> None:
    """Of two meanings for one name, one would be lost without a word."""
    meanings = dict(_bindings(original))
    for name, meaning in _bindings(added):
        if meanings.setdefault(name, meaning) != meaning:
            raise InputError(f"a patch adds the name {name}, which the module already has")


def _bindings(code: str) -> Iterator[tuple[str, object]]:
    for node in ast.parse(code).body:
        if isinstance(node, _DEFINITIONS):
            yield node.name, node
        elif isinstance(node, ast.Assign):
            names = [each.id for each in node.targets if isinstance(each, ast.Name)]
            yield from ((name, ast.dump(node.value)) for name in names)
        for module, text in _imported(node):
            name, _, alias = text.partition(" as ")
            top = name.partition(".")[0]
            if name != "*":
                yield alias or top, f"{module}.{name if alias else top}".lstrip(".")
