"""The applier's edits inside one class: new bodies, kept originals and class attributes."""

import textwrap
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import libcst as cst
import libcst.matchers as m

from schedproof.core.inline.instances import TABLE
from schedproof.core.inline.ir import ForwardExtractPatch, distinct, literal, syntax
from schedproof.specs.errors import InputError

BLANK = cst.EmptyLine(indent=False)
_DOCSTRING = m.SimpleStatementLine([m.Expr(m.SimpleString() | m.ConcatenatedString())])


@lru_cache(maxsize=512)
def parse(code: str, what: str) -> cst.Module:
    try:
        return cst.parse_module(textwrap.dedent(code).strip("\n") + "\n")
    except cst.ParserSyntaxError as error:
        raise InputError(f"{what} is not valid Python, near its line {error.raw_line}") from None


def statements(code: str, what: str) -> list[Any]:
    """The statements of `code`, with the comments that open it."""
    module = parse(code, what)
    if not module.body:
        raise InputError(f"{what} holds no statement")
    # A blank line would otherwise take the indentation of the block that it lands in.
    first, *rest = cst.ensure_type(
        m.replace(module, m.EmptyLine(comment=None), BLANK), cst.Module
    ).body
    return [first.with_changes(leading_lines=[*module.header, *first.leading_lines]), *rest]


def identifier(name: str) -> cst.Name:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"{name!r} is not a Python name")
    return cst.Name(name)


def docstrings(body: Sequence[Any]) -> int:
    """1 if the block opens with a docstring, else 0."""
    return int(bool(body) and m.matches(body[0], _DOCSTRING))


def with_body(owner: cst.ClassDef, method: str, body: str) -> cst.ClassDef:
    members, at = _locate(owner, method)
    new = statements(body, f"the body for {owner.name.value}.{method}")
    members[at] = _refilled(members[at], new, keep_docstring=True)
    return _with_members(owner, members)


def with_extracts(
    owner: cst.ClassDef, method: str, patches: Sequence[ForwardExtractPatch]
) -> cst.ClassDef:
    """The original moves to `_<method>_impl`, and each body calls the next deeper one for it."""
    place = f"{owner.name.value}.{method}"
    patches = distinct(patches, lambda p: (p.depth, syntax(p.body), literal(p.modules)))
    patches.sort(key=lambda patch: patch.depth)
    if len({patch.depth for patch in patches}) < len(patches):
        raise InputError(f"Conflicting inline strategies for {place}")
    members, at = _locate(owner, method)
    original = members[at]
    unbound = m.Decorator(m.Name("staticmethod") | m.Name("classmethod"))
    if original.asynchronous or any(m.matches(each, unbound) for each in original.decorators):
        raise InputError(f"{place} is not a plain method, so it cannot be extracted")
    stem = f"_{method.strip('_')}"
    names = [method, *(f"{stem}_inner{k}" for k in range(1, len(patches))), f"{stem}_impl"]
    for name in names[1:]:
        if _defining(members, name):
            raise InputError(f"{owner.name.value} already has {name}; is it patched already?")

    def private(name: str) -> cst.FunctionDef:
        plain = {"decorators": (), "lines_after_decorators": (), "leading_lines": [BLANK]}
        copy: cst.FunctionDef = original.with_changes(name=cst.Name(name), **plain)
        return copy

    table, layers = {}, []
    for patch, name, below in zip(patches, names, names[1:], strict=False):
        body = statements(patch.body, f"the body for {place}")
        if below != names[-1]:
            call, next_one = m.Attribute(attr=m.Name(names[-1])), cst.Name(below)
            body = [m.replace(s, call, _renamer(next_one)) for s in body]
        if patch.modules is not None:
            switch = f"_{name.strip('_')}_options"
            table[switch] = patch.modules
            this, arguments = _pass_through(original, place)
            guard = f"if {this}.{switch} is None:\n    return {this}.{below}({arguments})"
            body = [*statements(guard, place), *body]
        public = name == method
        layer = _refilled(original if public else private(name), body, keep_docstring=public)
        lines = (patch.marker_prefix or "").splitlines()
        comments = [cst.EmptyLine(comment=cst.Comment(f"# {x.lstrip('# ')}")) for x in lines]
        layers.append(
            layer.with_changes(leading_lines=[*(layer.leading_lines or [BLANK]), *comments])
        )
    members[at : at + 1] = [private(names[-1]), *reversed(layers)]
    owner = _with_members(owner, members)
    for switch, modules in table.items():
        owner = with_attribute(with_attribute(owner, switch + TABLE, modules), switch, None)
    return owner


def with_attribute(owner: cst.ClassDef, name: str, value: object) -> cst.ClassDef:
    members = _members(owner)
    if _defining(members, name):
        raise InputError(f"{owner.name.value} already has an attribute {name}")
    text = literal(value)
    if isinstance(value, dict) and len(text) > 60:
        rows = sorted(f"    {literal(key)}: {literal(item)},\n" for key, item in value.items())
        text = f"{{\n{''.join(rows)}}}"
    at = docstrings(members)
    members.insert(at, cst.parse_statement(f"{identifier(name).value} = {text}"))
    if at + 1 < len(members) and isinstance(after := members[at + 1], cst.FunctionDef):
        members[at + 1] = after.with_changes(leading_lines=after.leading_lines or [BLANK])
    return _with_members(owner, members)


def _renamer(name: cst.Name) -> Any:
    return lambda node, _: node.with_changes(attr=name)


def _pass_through(method: cst.FunctionDef, place: str) -> tuple[str, str]:
    """The name of `self`, and the arguments that hand every other parameter on."""
    params = method.params
    names = [param.name.value for param in (*params.posonly_params, *params.params)]
    if not names:
        raise InputError(f"{place} has no parameter for the instance")
    if isinstance(params.star_arg, cst.Param):
        names.append(f"*{params.star_arg.name.value}")
    names += [f"{param.name.value}={param.name.value}" for param in params.kwonly_params]
    if params.star_kwarg:
        names.append(f"**{params.star_kwarg.name.value}")
    return names[0], ", ".join(names[1:])


def _refilled(method: cst.FunctionDef, body: list[Any], *, keep_docstring: bool) -> cst.FunctionDef:
    """transformers' `auto_docstring` reads a public method's docstring, so that one stays."""
    old = _members(method)
    kept = old[: docstrings(old)] if keep_docstring and not docstrings(body) else []
    return method.with_changes(body=cst.IndentedBlock([*kept, *body]))


def _locate(owner: cst.ClassDef, method: str) -> tuple[list[Any], int]:
    members = _members(owner)
    found = _defining(members, method)
    if not found or not isinstance(members[found[-1]], cst.FunctionDef):
        raise InputError(f"the class {owner.name.value} defines no method {method}")
    if len(found) > 1:
        raise InputError(f"the class {owner.name.value} defines {method} more than once")
    return members, found[0]


def _defining(members: Sequence[Any], name: str) -> list[int]:
    target = m.Name(name)
    assigned = m.Assign([m.ZeroOrMore(), m.AssignTarget(target), m.ZeroOrMore()])
    line = m.SimpleStatementLine([m.ZeroOrMore(), assigned | m.AnnAssign(target), m.ZeroOrMore()])
    return [k for k, each in enumerate(members) if m.matches(each, m.FunctionDef(target) | line)]


def _members(node: cst.ClassDef | cst.FunctionDef) -> list[Any]:
    if isinstance(node.body, cst.SimpleStatementSuite):  # as in `class A: pass`
        return [cst.SimpleStatementLine(node.body.body)]
    return list(node.body.body)


def _with_members(owner: cst.ClassDef, members: list[Any]) -> cst.ClassDef:
    if isinstance(owner.body, cst.IndentedBlock):
        return owner.with_changes(body=owner.body.with_changes(body=members))
    return owner.with_changes(body=cst.IndentedBlock(members))
