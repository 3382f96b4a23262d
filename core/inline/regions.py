"""Find a model's parallel regions, and give each its steps. No family has code of its own."""

import inspect
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, Literal

from msgspec.structs import replace

from schedproof.core.inline import layer_bodies, layers, tensor_regions
from schedproof.core.inline import styles as st
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s

KERNEL = "attention_interface"  # What transformers' attentions call the kernel they look up.
UNREACHED = "a dry run on token ids does not reach it, so its code is not checked"


def find_steps(
    model: Any,
    *,
    tp: int,
    ep: int,
    cp: int,
    overrides: Mapping[str, Any],
    split_vocabulary: bool = False,
) -> s.Steps:
    """The steps for a stock model on the meta device. Raises InputError for what cannot be done."""
    degrees = {"tp": tp, "ep": ep, "cp": cp}
    for axis, degree in degrees.items():
        if type(degree) is not int or degree < 1:
            raise InputError(f"{axis} must be a positive integer, not {degree!r}")
    if tp == ep == cp == 1:
        raise InputError("nothing to do: one of tp, ep and cp must be above 1")
    if ep > 1 and cp > 1:
        raise InputError("ep together with cp is not supported")
    if split_vocabulary and tp == 1:
        raise InputError("the vocabulary is split only under tp, but its degree is 1")
    st.check_overrides(overrides, degrees)
    regions: list[s.ParallelRegion] = []
    if tp > 1:
        plan = st.styles(model, "tp", overrides.get("tp", {}))
        optional = st.vocabulary(model, but=overrides.get("tp", {}))
        if not split_vocabulary:  # Programs read a whole embedding, and saved it for each rank.
            plan = {path: style for path, style in plan.items() if path not in optional}
        paired = tensor_regions.tensor_regions(model, plan, tp)
        alone = layers.layer_regions(model, plan, tp, enclosing=paired, optional=optional)
        regions += _merged([*paired, *alone])
    if ep > 1:
        plan = st.styles(model, "ep", overrides.get("ep", {}))
        regions += _merged(_expert_regions(model, plan, ep))
        regions.append(_model_region(model, "ep", ep, split=plan))
    if cp > 1:
        regions += _merged(_context_regions(model, cp))
        regions.append(_model_region(model, "cp", cp, split={}))
    return s.Steps(tp, ep, cp, tuple(regions), (s.SumGradients(), s.DivideGradients()))


def left_whole(
    model: Any, steps: s.Steps, unreached: tuple[str, ...], overrides: Mapping[str, Any]
) -> s.Steps:
    """Without the modules that no dry run has checked. They run the stock code on every rank."""
    asked = st.overridden(model, overrides.get("tp", {}))
    regions = []
    for region in steps.regions:
        for path in (path for path in region.modules if path in unreached):
            module = model.get_submodule(path)
            if isinstance(region, s.ContextRegion):
                # Left alone, an attention over the text would see only this rank's slice.
                text = model.config.get_text_config()
                needed = getattr(module, "config", text) is text
                needed &= getattr(module, "is_causal", True)
            else:
                needed = any(name.startswith(f"{path}.") for name in asked)
            if needed:
                raise InputError(f"{path} cannot be split: {UNREACHED}")
        if modules := tuple(path for path in region.modules if path not in unreached):
            regions.append(replace(region, modules=modules))
    return replace(steps, regions=tuple(regions))


def check_ties(model: Any, steps: s.Steps) -> None:
    """Cut in two ways, or at one end only, a tied parameter would become two that train apart."""
    cut = {}
    for entry in (plan_entry(model, region) for region in steps.regions):
        for path, (name, how) in product(entry["modules"], entry["split"].items()):
            cut[f"{path}.{name}"] = entry["axis"], how
    first: dict[int, str] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if cut.get(other := first.setdefault(id(parameter), name)) != cut.get(name):
            raise InputError(f"{name} is tied to {other}, which is not split alike")


def plan_entry(model: Any, region: s.ParallelRegion) -> dict[str, Any]:
    """What `parallelize` does to a region: bind a group, split parameters, divide counts."""
    modules, cuts, divide, extra = list(region.modules), {}, [], {}
    match region:
        case s.TensorRegion():
            axis, cuts = "tp", tensor_regions.cuts(region)
            divide = tensor_regions.head_counts(model.get_submodule(modules[0]), region)
        case s.LayerRegion():
            axis, cuts = "tp", layers.cuts(region)
            extra = {"class": layer_bodies.CLASSES[region.split]}
        case s.ExpertRegion():
            axis, divide = "ep", ["num_experts"]
            cuts = dict.fromkeys(region.parameters, (0, (region.experts,)))
            modules = [f"{path}.{region.attribute}" for path in modules]
        case s.ContextRegion():
            axis = "cp"
        case s.ModelRegion():
            axis = region.axis
    entry = {"axis": axis, "degree": region.degree, "modules": modules}
    split = {name: {"dim": dim, "blocks": list(blocks)} for name, (dim, blocks) in cuts.items()}
    return entry | {"split": split, "divide": divide} | extra


def _merged(regions: Iterable[s.ParallelRegion]) -> list[s.ParallelRegion]:
    """One region for all the layers that are alike."""
    alike: dict[s.ParallelRegion, list[str]] = {}
    for region in regions:
        alike.setdefault(replace(region, modules=()), []).extend(region.modules)
    return [replace(region, modules=tuple(paths)) for region, paths in alike.items()]


def _expert_regions(model: Any, plan: dict[str, str], degree: int) -> Iterable[s.ExpertRegion]:
    steps: tuple[s.ExpertStep, ...] = (
        *(s.SortByExpert(), s.ExchangeCounts(), s.Dispatch(), s.PadRow()),
        *(s.Compute(), s.Combine(), s.WeightedSum()),
    )
    modules = dict(model.named_modules())
    for path, style in plan.items():
        parent, _, attribute = path.rpartition(".")
        if style == st.STACKED:
            if plan.get(parent) != st.DISPATCH:
                raise InputError(f"{path} is {style}, but its module is not {st.DISPATCH}")
            continue
        experts: Any = modules.get(path)
        # `use_experts_implementation` sets this, and promises a weighted sum over stacked experts.
        if not hasattr(experts, "is_transposed") or not hasattr(experts, "num_experts"):
            raise InputError(
                f"{path}: {type(experts).__name__} lacks the standard experts interface"
            )
        tensors = experts.state_dict()
        for name, tensor in tensors.items():
            if plan.get(f"{path}.{name}") != st.STACKED or "." in name:
                raise InputError(f"{path}.{name} is in the experts, but is not {st.STACKED}")
            if tensor.shape[0] != experts.num_experts:
                raise InputError(f"{path}.{name} does not stack {experts.num_experts} experts")
        if experts.num_experts % degree:
            raise InputError(
                f"ep={degree} does not divide the {experts.num_experts} experts in {path}"
            )
        name = type(modules[parent]).__name__
        yield s.ExpertRegion(
            name, (parent,), degree, attribute, experts.num_experts, tuple(tensors), steps
        )


def _context_regions(model: Any, degree: int) -> list[s.ContextRegion]:
    config = model.config.get_text_config()
    layer_types = getattr(config, "layer_types", None)
    if other := sorted(set(layer_types or ()) - {"full_attention"}):
        raise InputError(f"cp does not support the layer type {other[0]!r}")
    windows = () if layer_types else ("sliding_window", "attention_chunk_size")
    for name in (*windows, "use_bidirectional_attention"):
        if getattr(config, name, None):
            raise InputError(f"cp does not support {name}={getattr(config, name)!r}")
    if not getattr(config, "is_causal", True):
        raise InputError("cp does not support is_causal=False")
    steps = (s.Gather("key"), s.Gather("value"), s.CausalMask(), s.Compute())
    regions = []
    for path, module in model.named_modules():
        rope = getattr(module, "rope_type", "")
        for kind in rope.values() if isinstance(rope, dict) else [rope]:
            if "dynamic" in kind or kind == "longrope":  # These look at the largest position.
                raise InputError(f"{path}: cp does not support the rope type {kind!r}")
        if KERNEL in inspect.unwrap(type(module).forward).__code__.co_varnames:
            regions.append(s.ContextRegion(type(module).__name__, (path,), degree, steps))
    if not regions:
        raise InputError(f"cp: no layer of {type(model).__name__} uses the attention interface")
    return regions


def _model_region(
    model: Any, axis: Literal["ep", "cp"], degree: int, split: Mapping[str, str]
) -> s.ModelRegion:
    steps: tuple[s.ModelStep, ...] = (s.SumGradients(), s.Compute())
    if axis == "cp":
        steps = (s.Positions(), *steps)
        taken = inspect.signature(model.forward).parameters
        for name in ("input_ids", "inputs_embeds", "position_ids", "attention_mask", "use_cache"):
            if name not in taken:
                raise InputError(f"cp: {type(model).__name__}.forward takes no {name}")
    replicated = tuple(name for name, _ in model.named_parameters() if name not in split)
    return s.ModelRegion(type(model).__name__, ("",), degree, axis, replicated, steps)
