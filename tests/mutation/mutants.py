"""Small wrong edits of our functions, from mutmut's operators and a few that drop code.

mutmut's own runner cannot follow our folders to their package names, and skips decorated functions.
"""

import ast
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider
from mutmut.mutation.mutators import mutation_operators

# The others change text, or put None where it can only crash.
_USED = [
    "number",
    "name",
    "assignment.augmented",
    "operator.unary",
    "keyword",
    "operator",
    "match",
    "if_expression",
]
_OPPOSITES = [("min", "max"), ("minimum", "maximum"), ("any", "all")]
_OPPOSITE = dict(_OPPOSITES) | {b: a for a, b in _OPPOSITES}
_UNMUTATED = cst.Annotation | cst.Raise | cst.Assert | cst.FormattedString
_CONTEXT = 24


@dataclass(frozen=True)
class Mutant:
    path: Path
    function: str
    lines: range
    #: Names the edit without a line number, so that a review outlives edits around it.
    key: str
    source: str

    @property
    def name(self):
        return f"{self.path} {self.key}"


def mutants_of(targets):
    """A group's mutants. Edits that read alike are numbered, so that each needs its own reason."""
    every, seen = [], Counter()
    for path, functions in targets.items():
        for mutant in mutants(Path(path), functions):
            seen[mutant.key] += 1
            number = seen[mutant.key]
            every.append(replace(mutant, key=f"{mutant.key} #{number}") if number > 1 else mutant)
    return every


def mutants(path, functions=("*",)):
    """The mutants of the named functions and methods. `*` is all, and `-name` takes one out."""
    source = path.read_text()
    wrapper = MetadataWrapper(cst.parse_module(source))
    positions, module = wrapper.resolve(PositionProvider), wrapper.module
    starts = [0, *(match.end() for match in re.finditer("\n", source))]
    defined = dict(_functions(module))
    if unknown := {name.lstrip("-") for name in functions} - {"*", *defined}:
        raise LookupError(f"{path} has no function {', '.join(sorted(unknown))}")
    for name, function in defined.items():
        if f"-{name}" in functions or not {"*", name} & set(functions):
            continue
        for node, statement in _nodes(function.body, None):
            first, last = positions[node].start, positions[node].end
            old = module.code_for_node(node)
            for edited in _edits(node):
                changed = wrapper.module.deep_replace(node, edited).code if _is_block(node) else ""
                if not changed:
                    at = _find(source, old, starts[first.line - 1] + first.column)
                    new = module.code_for_node(edited)
                    changed = source[:at] + new + source[at + len(old) :]
                if changed != source and _parses(changed):
                    lines = range(positions[statement].start.line, last.line + 1)
                    yield Mutant(path, name, lines, f"{name}: {_edit(source, changed)}", changed)


def _functions(parent, prefix=""):
    for node in parent.body:
        if isinstance(node, cst.FunctionDef):
            yield prefix + node.name.value, node
        elif isinstance(node, cst.ClassDef):
            yield from _functions(node.body, f"{node.name.value}.")


def _nodes(node, statement):
    """Each node with the statement that it is part of."""
    if isinstance(node, _UNMUTATED):
        return
    statement = node if isinstance(node, cst.BaseStatement) else statement
    if statement:
        yield node, statement
    for child in node.children:
        yield from _nodes(child, statement)


def _edits(node):
    for kind, name, operator in mutation_operators:
        if name in _USED and isinstance(node, kind):
            yield from operator(node)
    match node:
        case cst.Name(value=value) if value in _OPPOSITE:
            yield node.with_changes(value=_OPPOSITE[value])
        case cst.Expr(value=cst.Call() | cst.Yield()) | cst.AugAssign():
            yield cst.Pass()
        case cst.Assign(targets=[cst.AssignTarget(target=cst.Subscript())]):
            yield cst.Pass()
        case cst.If() | cst.CompIf():
            yield node.with_changes(test=cst.Name("False"))
            yield node.with_changes(test=cst.Name("True"))
        case cst.Call(args=items):
            for item in items:
                if item.keyword and item.keyword.value != "strict":
                    yield node.with_changes(args=[other for other in items if other is not item])
        case cst.List(elements=items):
            for item in items:
                yield node.with_changes(elements=[other for other in items if other is not item])


def _is_block(node):
    """Whether the node's text depends on how far it is indented."""
    return isinstance(node, cst.BaseCompoundStatement) or "\n" in cst.Module([]).code_for_node(node)


def _find(source, text, near):
    """A node's text includes brackets and blanks that its position leaves out."""
    at = source.rfind(text, 0, near + len(text))
    assert at >= 0 and not source[at:near].strip("( "), text
    return at


def _parses(source):
    try:
        return bool(ast.parse(source))
    except SyntaxError:
        return False


def _edit(source, changed):
    old, new = (re.findall(r"\w+|[<>=!/*+-]+|\s+|.", text) for text in (source, changed))
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    before = "".join(old[:head]).rpartition("\n")[2][-_CONTEXT:]
    after = "".join(old[len(old) - tail :]).partition("\n")[0][:_CONTEXT]
    was, now = ("".join(text[head : len(text) - tail]) for text in (old, new))
    return " ".join(f"{before}«{was} → {now}»{after}".split())


def _shared(a, b):
    """The length of the common prefix."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((index for index, (x, y) in pairs if x != y), min(len(a), len(b)))
