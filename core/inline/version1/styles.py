"""The style of each module or parameter: the model's own plans, then the user's overrides."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from schedproof.specs.errors import InputError

COLUMN, ROW, SUMMED = "colwise", "rowwise", "replicated_with_grad_allreduce"
DISPATCH, STACKED = "ep_dispatch_experts", "grouped_gemm"
LEFT_WHOLE = "replicated"
STYLES = {"tp": (COLUMN, ROW, SUMMED), "ep": (DISPATCH, STACKED)}


def check_overrides(overrides: object, degrees: Mapping[str, int]) -> None:
    """Raise InputError unless `overrides` maps axes in use to {pattern: style}."""
    if not isinstance(overrides, Mapping):
        raise InputError("overrides: expected a mapping with the keys 'tp' or 'ep'")
    for axis, entries in overrides.items():
        if axis not in STYLES:
            raise InputError(f"overrides: unknown key {axis!r}; expected 'tp' or 'ep'")
        if not isinstance(entries, Mapping) or not all(isinstance(key, str) for key in entries):
            raise InputError(f"overrides: {axis}: expected a mapping from module paths to styles")
        if entries and degrees[axis] == 1:
            raise InputError(f"overrides: {axis} has entries, but its degree is 1")
        known = (*STYLES[axis], LEFT_WHOLE)
        for pattern, style in entries.items():
            if style not in known:
                raise InputError(
                    f"overrides: {axis}: {pattern!r} has the style {style!r}; "
                    f"expected one of {', '.join(known)}"
                )


def styles(model: Any, axis: str, overrides: Mapping[str, str]) -> dict[str, str]:
    """Map paths to styles, in the model's order. A style that we cannot honour is refused."""
    modules = dict(model.named_modules())
    paths = [*modules, *(name for name, _ in model.named_parameters(remove_duplicate=False))]
    # The embeddings stay whole, so that logits and the loss are the stock model's on every rank.
    whole = (model.get_input_embeddings(), model.get_output_embeddings())
    found: dict[str, str] = {}
    for pattern, style in (getattr(model, f"_{axis}_plan", None) or {}).items():
        hits = _matches(pattern, paths)
        found |= {path: style for path in hits if path not in modules or modules[path] not in whole}
    # Deeper and more exact patterns win, so the order of a mapping's keys does not matter.
    for pattern in sorted(overrides, key=lambda p: (p.count("."), -p.count("*"), p)):
        if not (hits := _matches(pattern, paths)):
            raise InputError(f"overrides: {axis}: {pattern!r} matches no module or parameter")
        if overrides[pattern] == LEFT_WHOLE:
            below = tuple(f"{path}." for path in hits)
            found = {p: style for p, style in found.items() if not f"{p}.".startswith(below)}
        else:
            found |= dict.fromkeys(hits, overrides[pattern])
    for path, style in found.items():
        if style not in STYLES[axis]:
            raise InputError(f"{path}: the {axis} plan's style {style!r} is not supported")
    if not found:
        raise InputError(f"{type(model).__name__} has no {axis} plan that splits any of its layers")
    return {path: found[path] for path in paths if path in found}


def _matches(pattern: str, paths: list[str]) -> list[str]:
    """With equal numbers of dots, a `*` cannot reach past one component."""
    depth = pattern.count(".")
    return [path for path in paths if path.count(".") == depth and fnmatchcase(path, pattern)]
