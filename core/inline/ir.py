"""What the inline passes read and write: rules, and the seven kinds of patch."""

import ast
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any, Literal, TypeVar

from schedproof.specs.errors import InputError

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class InlineRule:
    """What to do to some modules of a model. Targets are the names of registered specs."""

    #: Module paths, as `named_modules` gives them.
    match: tuple[str, ...]
    #: `when`, `module_type` and `region_dispatch` are the planner's record. No pass reads them.
    when: str | None = None
    module_type: str | None = None
    replace_target: str | None = None
    inner_wrapper_target: str | None = None
    local_compute_target: str | None = None
    region_dispatch: bool | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if isinstance(self.match, str):
            raise InputError(f"match must be a tuple of module paths, such as ({self.match!r},)")


@dataclass(frozen=True)
class ImportPatch:
    """`from module import names`, or the line `raw`, after the file's own imports."""

    module: str
    names: tuple[str, ...]
    raw: str | None = None


@dataclass(frozen=True)
class ModuleSnippetPatch:
    """Top-level code after the imports."""

    text: str


@dataclass(frozen=True)
class ConstructorReplacePatch:
    """Rewrites `self.attr = Old(...)`."""

    old_ctor: str
    new_ctor: str
    #: `name` swaps the class, and `wrap_source` gives the old call to the new class as `module=`.
    mode: Literal["name", "wrap_source"] = "name"
    #: Further arguments, each a name and an expression.
    keyword_args: tuple[tuple[str, str], ...] = ()
    #: The attributes to rewrite, or all if it is empty.
    scope_attrs: tuple[str, ...] = ()


@dataclass(frozen=True)
class ForwardExtractPatch:
    """Keeps a method as `_<method>_impl`, and gives the method a new body."""

    class_name: str
    method_name: str
    body: str
    #: A comment above the new method.
    marker_prefix: str | None = None
    #: See `StrategySpec.depth`.
    depth: int = field(default=0, kw_only=True)
    #: The paths of the instances that run the body, each with its options. The others run the
    #: original. With None, every instance enters the body.
    modules: Mapping[str, Mapping[str, Any]] | None = field(
        default=None, kw_only=True, compare=False
    )


@dataclass(frozen=True)
class ForwardBodyPatch:
    """Replaces a method's body, and keeps no copy."""

    class_name: str
    method_name: str
    body: str


@dataclass(frozen=True)
class ClassMarkerPatch:
    """Adds a class attribute, whose value is plain data."""

    class_name: str
    marker_name: str
    marker_value: Any


@dataclass(frozen=True)
class ClassRemovalPatch:
    """Deletes a class that `new_name` has replaced, if nothing refers to it any more."""

    old_name: str
    new_name: str


@dataclass
class InlinePatchSet:
    """The patches for one source file. Join two sets with `+`."""

    imports: list[ImportPatch] = field(default_factory=list)
    module_snippets: list[ModuleSnippetPatch] = field(default_factory=list)
    constructor_replaces: list[ConstructorReplacePatch] = field(default_factory=list)
    forward_extracts: list[ForwardExtractPatch] = field(default_factory=list)
    forward_bodies: list[ForwardBodyPatch] = field(default_factory=list)
    class_markers: list[ClassMarkerPatch] = field(default_factory=list)
    class_removals: list[ClassRemovalPatch] = field(default_factory=list)

    def __add__(self, other: "InlinePatchSet") -> "InlinePatchSet":
        return InlinePatchSet(
            *(getattr(self, each.name) + getattr(other, each.name) for each in fields(self))
        )

    def add_preamble(
        self, imports: Iterable[ImportPatch], snippets: Iterable[ModuleSnippetPatch]
    ) -> None:
        """Appends those that are not there yet. A snippet stays after the ones that it needs."""
        self.imports = distinct([*self.imports, *imports], lambda patch: patch)
        self.module_snippets = distinct(
            [*self.module_snippets, *snippets], lambda patch: syntax(patch.text)
        )


def distinct(items: Iterable[_Item], key: Callable[[_Item], object]) -> list[_Item]:
    """The first item for each key."""
    first: dict[object, _Item] = {}
    for item in items:
        first.setdefault(key(item), item)
    return list(first.values())


@lru_cache(maxsize=512)
def syntax(code: str) -> str:
    """Equal for texts that differ only in layout and comments."""
    try:
        tree = ast.parse(textwrap.dedent(code))
    except SyntaxError:  # the applier reports it, with the place
        return code.strip()
    return ast.dump(tree) if tree.body else code.strip()


def matched(rule: InlineRule, target: str) -> tuple[str, ...]:
    if not rule.match:
        raise InputError(f"the rule for {target} matches no module")
    return rule.match


def literal(value: object) -> str:
    """Plain data as source text, the same for equal data. Users' strings stay strings."""
    if isinstance(value, Mapping):
        items = sorted(f"{literal(key)}: {literal(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        comma = "," if len(value) == 1 else ""
        return f"({', '.join(map(literal, value))}{comma})"
    finite = type(value) is float and math.isfinite(value)
    if value is None or finite or type(value) in (bool, int, str):
        return repr(value)
    raise InputError(f"{value!r} cannot be written into source: use numbers, text, lists and dicts")
