"""Turns the rules that replace modules into patches."""

from schedproof.core.inline.ir import (
    ClassRemovalPatch,
    ConstructorReplacePatch,
    InlinePatchSet,
    InlineRule,
    ModuleSnippetPatch,
    distinct,
    literal,
    matched,
)
from schedproof.core.inline.specs import ReplacementSpec, replacement_spec
from schedproof.specs.errors import InputError


def build_replacement_patches(
    rules: tuple[InlineRule, ...], model_type: str | None = None
) -> InlinePatchSet:
    """The imports, snippets, constructor patches and removals that `rules` call for.

    A constructor is found by the last part of a module's path, so it changes in every layer. A
    rule's options become keyword arguments.
    """
    uses: dict[str, list[InlineRule]] = {}
    for rule in rules:
        if rule.replace_target is not None:
            uses.setdefault(rule.replace_target, []).append(rule)

    patches, unknown = InlinePatchSet(), []
    owners: dict[tuple[str, str], tuple[str, object]] = {}
    for target in sorted(uses):
        spec = replacement_spec(target, model_type)
        if spec is None:
            unknown.append(target)
            continue
        note = "\n".join(f"# {line}" for line in (spec.replacement_note or "").splitlines())
        notes = [ModuleSnippetPatch(note)] if note else []
        patches.add_preamble(spec.imports, [*notes, *spec.snippets])
        calls: dict[tuple[tuple[str, str], ...], set[str]] = {}
        for rule in uses[target]:
            arguments = _arguments(spec, rule)
            call = spec.new_ctor, spec.mode, arguments
            for attribute in (path.rpartition(".")[2] for path in matched(rule, target)):
                owner, other = owners.setdefault((spec.old_ctor, attribute), (target, call))
                if other != call:
                    who = f"the rules for {target}" if owner == target else f"{owner} and {target}"
                    raise InputError(
                        f"Conflicting inline replacements for {attribute} = {spec.old_ctor}(...): "
                        f"{who} differ, and all layers share one constructor call"
                    )
                if owner == target:
                    calls.setdefault(arguments, set()).add(attribute)
        patches.constructor_replaces += [
            ConstructorReplacePatch(
                spec.old_ctor, spec.new_ctor, spec.mode, arguments, tuple(sorted(calls[arguments]))
            )
            for arguments in sorted(calls)
        ]
        if spec.remove_class:
            patches.class_removals.append(ClassRemovalPatch(spec.old_ctor, spec.new_ctor))
    if unknown:
        raise InputError(f"no inline replacement is registered for {', '.join(unknown)}")
    patches.class_removals = distinct(patches.class_removals, lambda patch: patch.old_name)
    return patches


def _arguments(spec: ReplacementSpec, rule: InlineRule) -> tuple[tuple[str, str], ...]:
    options = {name: literal(rule.options[name]) for name in sorted(rule.options)}
    return tuple({**dict(spec.keyword_args), **options}.items())
