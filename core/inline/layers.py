"""Find the single layers that TP splits on their own: their inputs and outputs stay whole."""

import inspect
import re
import sys
from typing import Any

from torch import nn

from schedproof.core.inline import styles as st
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s

_STYLES: dict[str, tuple[s.LayerSplit, tuple[s.LayerStep, ...]]] = {
    st.GATHERED: ("outputs", (s.SumInputGradient(), s.Compute(), s.GatherOutput())),
    st.SPLIT_INPUT: ("inputs", (s.SplitInput(), s.Compute(), s.SumOutput(), s.AddBias())),
    st.VOCABULARY: (
        "rows",
        (s.LocalIds(), s.LocalPadding(), s.Compute(), s.MaskOutput(), s.SumOutput()),
    ),
    st.FEATURES: ("features", (s.Compute(), s.GatherOutput())),
}


def layer_regions(
    model: Any,
    plan: dict[str, str],
    degree: int,
    *,
    enclosing: list[s.TensorRegion],
    optional: set[str],
) -> list[s.LayerRegion]:
    """A layer that cannot be split stays whole if it is `optional`, and is refused otherwise."""
    # Inside a tensor region gradients are partial, and these steps need whole ones.
    covered = tuple(f"{path}." for region in enclosing for path in region.modules)
    found = {}
    for path, style in plan.items():
        if style not in _STYLES or path.startswith(covered):
            continue
        try:
            found[path] = _region(model, path, style, degree)
        except InputError:
            if path not in optional:
                raise
    while loose := _loosely_tied(model, found):
        if loose not in optional:
            raise InputError(f"{loose} shares its weight with a module that is not split alike")
        del found[loose]
    return list(found.values())


def cuts(region: s.LayerRegion) -> dict[str, tuple[int, tuple[int, ...]]]:
    """Each split parameter's dimension, and its whole size along that."""
    dim = 0 if region.split in ("outputs", "rows") else 1
    names = ("weight", "bias") if region.bias and region.split == "outputs" else ("weight",)
    return dict.fromkeys(names, (dim, (region.size,)))


def check_fit(model: Any, regions: list[s.LayerRegion]) -> None:
    """Refuse regions whose facts are not this model's."""
    placed = {path: region for region in regions for path in region.modules}
    for path, region in placed.items():
        style = next(style for style, (split, _) in _STYLES.items() if split == region.split)
        facts = _region(model, path, style, 1)
        if (facts.size, facts.bias) != (region.size, region.bias):
            raise InputError(f"the steps do not fit the model: {path} has another size or bias")
    if loose := _loosely_tied(model, placed):
        raise InputError(f"the steps do not fit the model: {loose} is tied to another module")


def _check_layer(model: Any, path: str, split: s.LayerSplit) -> None:
    """Refuse a layer whose weight is used by more than torch's own `forward`."""
    layer = dict(model.named_modules()).get(path)
    kind: Any = type(layer)
    if split in ("outputs", "inputs"):
        if kind is not nn.Linear:
            raise InputError(f"{path} is no plain Linear, so its {split} cannot be split")
    elif not isinstance(layer, nn.Embedding):
        raise InputError(f"{path} is no Embedding, so its {split} cannot be split")
    elif layer.max_norm is not None or layer.scale_grad_by_freq or layer.sparse:
        raise InputError(f"{path} has max_norm, scale_grad_by_freq or sparse, and cannot be split")
    elif kind.forward is not nn.Embedding.forward:  # such as one that scales the rows
        own = inspect.getsource(kind.forward)
        direct = kind.__bases__ == (nn.Embedding,) and "super().forward(" in own
        if not direct or re.search(_reading("self"), own):
            raise InputError(f"{path}: {kind.__name__} looks its rows up in a way of its own")
    # The text shows also the paths that a dry run would not take.
    name = re.escape(path.rpartition(".")[2])
    use = _reading(rf"(\bself\.([\w.]+\.)?{name}|get_(in|out)put_embeddings\(\))")
    parts = path.split(".")
    owners = {type(model.get_submodule(".".join(parts[:n]))).__module__ for n in range(len(parts))}
    for owner in sorted(owner for owner in owners if not owner.startswith("torch.")):
        if found := re.search(use, inspect.getsource(sys.modules[owner])):
            raise InputError(f"{path}: the model's code reads {found[0]}, which a rank has in part")


def _reading(owner: str) -> str:
    return rf"{owner}\.(weight|bias)\b(?!\.(dtype|device)\b)"


def _region(model: Any, path: str, style: str, degree: int) -> s.LayerRegion:
    split, steps = _STYLES[style]
    _check_layer(model, path, split)
    layer = model.get_submodule(path)
    size = layer.weight.shape[0 if split in ("outputs", "rows") else 1]
    if size % degree:
        raise InputError(f"tp={degree} does not divide the {size} {split} of {path}")
    bias = getattr(layer, "bias", None) is not None
    return s.LayerRegion(type(layer).__name__, (path,), degree, split, size, bias, steps)


def _loosely_tied(model: Any, regions: dict[str, s.LayerRegion]) -> str | None:
    """A layer that shares a parameter with a module that would hold another part of it."""
    cut = {f"{p}.{name}": each for p, r in regions.items() for name, each in cuts(r).items()}
    named = dict(model.named_parameters(remove_duplicate=False))
    ways: dict[int, set[object]] = {}
    for name, parameter in named.items():
        ways.setdefault(id(parameter), set()).add(cut.get(name))
    return next((name.rpartition(".")[0] for name in cut if len(ways[id(named[name])]) > 1), None)
