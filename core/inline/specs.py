"""What a rule's target stands for, and the registry in which the passes look it up."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from schedproof.core.inline.ir import ImportPatch, ModuleSnippetPatch
from schedproof.specs.errors import InputError


@dataclass(frozen=True)
class StrategySpec:
    """Imports and snippets, and perhaps a new body for one method of one class."""

    kind: str
    imports: tuple[ImportPatch, ...]
    target_class: str | None = None
    method_name: str = "forward"
    #: Finished text. It reaches the original as `self._<method_name>_impl`.
    body_template: str | None = None
    snippets: tuple[ModuleSnippetPatch, ...] = ()
    #: For planners that also wrap modules at run time. No pass reads it.
    strip_boundary_subpatterns: tuple[str, ...] = ()
    #: Bodies of different depths on one method nest, with the deepest next to the original.
    depth: int = field(default=0, kw_only=True)
    #: True if the body itself tests what was bound to its instance, and calls the original where
    #: nothing was. Otherwise the applier writes that test, and `bind_instances` does the binding.
    tests_instance: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        given = self.target_class, self.body_template
        if given != (None, None) and not all(text and text.strip() for text in given):
            raise InputError(
                f"the {self.kind} strategy needs both a target_class and a body_template, "
                "or neither"
            )
        if not self.method_name.isidentifier():
            raise InputError(f"method_name must be an identifier, not {self.method_name!r}")
        _check_preamble(self)


@dataclass(frozen=True)
class ReplacementSpec:
    """Another class to construct in place of `old_ctor`."""

    old_ctor: str
    new_ctor: str
    imports: tuple[ImportPatch, ...]
    mode: Literal["name", "wrap_source"] = "name"
    keyword_args: tuple[tuple[str, str], ...] = ()
    snippets: tuple[ModuleSnippetPatch, ...] = ()
    remove_class: bool = True
    #: A comment for the generated file.
    replacement_note: str | None = None

    def __post_init__(self) -> None:
        if self.mode not in ("name", "wrap_source"):
            raise InputError(f"mode must be 'name' or 'wrap_source', not {self.mode!r}")
        _check_preamble(self)


Spec = StrategySpec | ReplacementSpec
#: The target, the model type and whether it is an inner wrapper. None stands for any.
_Key = tuple[str, str | None, bool | None]
_REGISTRY: dict[_Key, Spec] = {}
_LENT: ContextVar[Mapping[str, Spec] | None] = ContextVar("lent specs", default=None)


def register_spec(
    target: str, spec: Spec, *, model_type: str | None = None, inner_wrapper: bool | None = None
) -> None:
    """Makes `target` stand for `spec`, for every model type and role unless one is given."""
    if not isinstance(spec, Spec):
        raise InputError(f"{target}: a StrategySpec or a ReplacementSpec is needed, not {spec!r}")
    if _REGISTRY.setdefault((target, model_type, inner_wrapper), spec) != spec:
        raise InputError(f"{target} is already registered, as another spec")


@contextmanager
def using_specs(specs: Mapping[str, Spec]) -> Iterator[None]:
    """Puts specs, by target, ahead of the registry for one block, such as one model's."""
    token = _LENT.set({**(_LENT.get() or {}), **specs})
    try:
        yield
    finally:
        _LENT.reset(token)


def strategy_spec(
    target: str, model_type: str | None = None, *, inner_wrapper: bool = False
) -> StrategySpec | None:
    """The `StrategySpec` that is registered for `target`, or None."""
    spec = _look_up(target, model_type, inner_wrapper)
    return spec if isinstance(spec, StrategySpec) else None


def replacement_spec(target: str, model_type: str | None = None) -> ReplacementSpec | None:
    spec = _look_up(target, model_type, None)
    return spec if isinstance(spec, ReplacementSpec) else None


def _look_up(target: str, model_type: str | None, inner_wrapper: bool | None) -> Spec | None:
    keys = [(target, model, role) for model in (model_type, None) for role in (inner_wrapper, None)]
    registered = next((_REGISTRY[key] for key in keys if key in _REGISTRY), None)
    return (_LENT.get() or {}).get(target, registered)


def _check_preamble(spec: Spec) -> None:
    for name, kind in (("imports", ImportPatch), ("snippets", ModuleSnippetPatch)):
        if not all(isinstance(patch, kind) for patch in getattr(spec, name)):
            raise InputError(f"{name} must be a tuple of {kind.__name__}")
