"""The style of each module or parameter: the model's own plans, then the user's overrides."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from schedproof.specs.errors import InputError

COLUMN, ROW, SUMMED = "colwise", "rowwise", "replicated_with_grad_allreduce"
DISPATCH, STACKED = "ep_dispatch_experts", "grouped_gemm"
PACKED, PACKED_LAST, SPLIT_EXPERTS = "packed_colwise", "packed_rowwise", "moe_tp_experts"
GATHERED, SPLIT_INPUT = "colwise_gather_output", "rowwise_split_input"
VOCABULARY, FEATURES = "embedding_rowwise", "embedding_colwise"
LEFT_WHOLE = "replicated"
_ALONE = (GATHERED, SPLIT_INPUT, VOCABULARY, FEATURES)
STYLES = {
    "tp": (COLUMN, ROW, SUMMED, PACKED, PACKED_LAST, SPLIT_EXPERTS, *_ALONE),
    "ep": (DISPATCH, STACKED),
}
#: Styles of transformers' plans that come to one of ours, or to nothing where tensors are plain.
_ALIASES = {
    "unit_colwise": COLUMN,
    "unit_rowwise": ROW,
    "mla_kv_a_proj": SUMMED,
    "local_params": None,
    "replicate": None,
}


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
    paths = _paths(model)
    ends = vocabulary(model)
    found: dict[str, str] = {}
    for pattern, name in (getattr(model, f"_{axis}_plan", None) or {}).items():
        if (style := _ALIASES.get(name, name)) is not None:
            # The logits and the loss must be the stock model's on every rank.
            keeps_whole = axis == "tp" and style in _ALONE
            found |= {p: style for p in _matches(pattern, paths) if keeps_whole or p not in ends}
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
    if not found.keys() - vocabulary(model, but=overrides):
        raise InputError(f"{type(model).__name__} has no {axis} plan that splits any of its layers")
    return {path: found[path] for path in paths if path in found}


def vocabulary(model: Any, *, but: Iterable[str] = ()) -> set[str]:
    """The paths of the embedding and the head, but for those that one of these patterns names."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    paths = [path for path, module in model.named_modules() if module in ends]
    return set(paths).difference(*(_matches(pattern, paths) for pattern in but))


def overridden(model: Any, overrides: Mapping[str, str]) -> list[str]:
    """The paths that the user asks to have split."""
    paths = _paths(model)
    asked = (pattern for pattern, style in overrides.items() if style != LEFT_WHOLE)
    return [path for pattern in asked for path in _matches(pattern, paths)]


def _paths(model: Any) -> list[str]:
    paths = [path for path, _ in model.named_modules()]
    return paths + [name for name, _ in model.named_parameters(remove_duplicate=False)]


def _matches(pattern: str, paths: list[str]) -> list[str]:
    """With equal numbers of dots, a `*` cannot reach past one component."""
    depth = pattern.count(".")
    return [path for path in paths if path.count(".") == depth and fnmatchcase(path, pattern)]
