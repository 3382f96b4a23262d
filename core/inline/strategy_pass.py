"""Turns the rules that name parallel strategies into patches."""

from collections.abc import Mapping
from typing import Any

from schedproof.core.inline.ir import (
    ForwardExtractPatch,
    InlinePatchSet,
    InlineRule,
    literal,
    matched,
    syntax,
)
from schedproof.core.inline.specs import StrategySpec, strategy_spec
from schedproof.specs.errors import InputError

#: A target, and whether its role is that of an inner wrapper.
_Use = tuple[str, bool]


def build_strategy_patches(
    rules: tuple[InlineRule, ...], model_type: str | None = None
) -> InlinePatchSet:
    """The imports, snippets and forward extracts that `rules` call for.

    The result does not depend on the order or repetition of the rules. One that cannot be honoured
    raises `InputError`, which is a `ValueError`.
    """
    uses: dict[_Use, list[InlineRule]] = {}
    for rule in rules:
        slots = (rule.local_compute_target, False), (rule.inner_wrapper_target, True)
        for target, inner in slots:
            if target is not None:
                matched(rule, target)
                uses.setdefault((target, inner), []).append(rule)

    patches, unknown = InlinePatchSet(), []
    methods: dict[tuple[str, str, int], list[tuple[str, StrategySpec, list[InlineRule]]]] = {}
    for target, inner in sorted(uses):
        spec = strategy_spec(target, model_type, inner_wrapper=inner)
        if spec is None:
            unknown.append(f"{target} (as {'inner wrapper' if inner else 'local compute'})")
            continue
        patches.add_preamble(spec.imports, spec.snippets)
        if spec.target_class is not None:
            place = spec.target_class, spec.method_name, spec.depth
            methods.setdefault(place, []).append((target, spec, uses[target, inner]))
    if unknown:
        raise InputError(f"no inline strategy is registered for {', '.join(unknown)}")
    patches.forward_extracts = [_extract(*place, methods[place]) for place in sorted(methods)]
    return patches


def _extract(
    name: str, method: str, depth: int, users: list[tuple[str, StrategySpec, list[InlineRule]]]
) -> ForwardExtractPatch:
    conflict = f"Conflicting inline strategies for {name}.{method}"
    first_target, first, _ = users[0]
    body = first.body_template or ""
    modules: dict[str, Mapping[str, Any]] = {}
    for target, spec, rules in users:
        same = syntax(spec.body_template or "") == syntax(body)
        if not same or spec.tests_instance != first.tests_instance:
            raise InputError(f"{conflict}: {first_target} and {target} give it different bodies")
        for rule in rules:
            for path in rule.match:
                if literal(modules.setdefault(path, rule.options)) != literal(rule.options):
                    raise InputError(f"{conflict}: {path} is given different options for {target}")
    scope = None if first.tests_instance else dict(sorted(modules.items()))
    return ForwardExtractPatch(name, method, body, depth=depth, modules=scope)
