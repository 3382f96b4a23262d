"""From a model to the text of its parallel copy. Nothing is written."""

import hashlib
import inspect
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import libcst as cst
import libcst.matchers as m

from schedproof.core.inline import bodies, layer_bodies, layers, preamble
from schedproof.core.inline.applier import absolute_imports, apply_patches
from schedproof.core.inline.ir import ForwardBodyPatch, InlinePatchSet, InlineRule
from schedproof.core.inline.probe import check_regions
from schedproof.core.inline.regions import KERNEL, check_ties, find_steps, left_whole, plan_entry
from schedproof.core.inline.specs import StrategySpec, using_specs
from schedproof.core.inline.stock import Model, config_data, meta_model, read_config
from schedproof.core.inline.strategy_pass import build_strategy_patches
from schedproof.core.inline.tensor_regions import weight_of
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s


@dataclass(frozen=True)
class Rendered:
    file_name: str
    text: str
    #: The stock modeling file, its module's name and its SHA-256.
    original: str
    source_module: str
    source_hash: str
    #: The causal LM in `text`.
    class_name: str
    #: JSON data, which `render` takes as a model.
    config: dict[str, Any]
    steps: s.Steps
    #: Modules that are split although no dry run reached them. Only version 1 has any.
    unchecked: tuple[str, ...] = ()


def render(
    model: Model,
    *,
    tp: int = 1,
    ep: int = 1,
    cp: int = 1,
    overrides: Mapping[str, Any] | None = None,
    split_vocabulary: bool = False,
    trust_remote_code: bool = False,
    steps: s.Steps | None = None,
) -> Rendered:
    """Raises `InputError` for whatever cannot be honoured.

    Given `steps`, it renders those as they are, right or wrong, in place of the degrees and the
    overrides.
    """
    data, stock = recorded(model, trust_remote_code)
    if steps is None:
        overrides = {} if overrides is None else overrides
        steps = find_steps(
            stock, tp=tp, ep=ep, cp=cp, overrides=overrides, split_vocabulary=split_vocabulary
        )
        check_ties(stock, steps)
        if unreached := check_regions(stock, steps):
            steps = left_whole(stock, steps, unreached, overrides)
            check_ties(stock, steps)
    rendered = patched(stock, data, steps, _patches(stock, steps))
    return replace(rendered, text=rendered.text + _loading_as_stock(stock))


def _loading_as_stock(stock: Any) -> str:
    """Without this, the copy's `from_pretrained` would leave most families' experts random."""
    if stock.is_custom_code():
        return ""
    kinds = {type(module) for module in stock.modules() if hasattr(module, "is_custom_code")}
    names = sorted(kind.__name__ for kind in kinds if kind.__module__ == type(stock).__module__)
    return "\n# transformers converts published checkpoints only for its own classes.\n" + "".join(
        f"{name}.is_custom_code = classmethod(lambda cls: False)\n" for name in names
    )


def recorded(model: Model, trust_remote_code: bool) -> tuple[dict[str, Any], Any]:
    """The config as a bundle records it, and the stock model on the meta device."""
    data = config_data(read_config(model, trust_remote_code=trust_remote_code))
    # Through JSON, so that rendering again from the record starts from the very same config.
    config = read_config(data, trust_remote_code=trust_remote_code)
    return data, meta_model(config, trust_remote_code=trust_remote_code)


def patched(stock: Any, data: dict[str, Any], steps: s.Steps, patches: InlinePatchSet) -> Rendered:
    module = sys.modules[type(stock).__module__]
    original = inspect.getsource(module)
    source = absolute_imports(original, module.__package__ or "")
    return Rendered(
        file_name=f"{module.__name__.rpartition('.')[2]}_parallel.py",
        text=apply_patches(source, patches),
        original=original,
        source_module=module.__name__,
        source_hash=hashlib.sha256(original.encode()).hexdigest(),
        class_name=type(stock).__name__,
        config=data,
        steps=steps,
    )


def _patches(stock: Any, steps: s.Steps) -> InlinePatchSet:
    """Wrap `forward` for TP and for the whole model; redirect one call in it for EP and CP."""
    wrappers: list[str | None] = []
    functions = {bodies.REPLICAS_FUNCTION: bodies.replicas_function(steps.replicas)}
    redirects = []
    layers.check_fit(stock, [each for each in steps.regions if isinstance(each, s.LayerRegion)])
    for region in steps.regions:
        if isinstance(region, s.LayerRegion):  # torch's classes are not in the model's file
            name, text = layer_bodies.CLASSES[region.split], layer_bodies.layer_class(region)
            if functions.setdefault(name, text) != text:
                raise InputError(f"Conflicting inline strategies for {name}")
            wrappers.append(None)
            continue
        forward = forward_of(stock, region)
        match region:
            case s.TensorRegion():
                wrappers.append(bodies.tensor_body(region, forward))
            case s.ModelRegion():
                wrappers.append(bodies.model_body(region, forward))
            case _:
                if isinstance(region, s.ExpertRegion):
                    callee, name = f"self.{region.attribute}", bodies.EXPERTS_FUNCTION
                    text = bodies.experts_function(region)
                else:
                    callee, name = KERNEL, bodies.KERNEL_FUNCTION
                    text = bodies.kernel_function(region)
                if functions.setdefault(name, text) != text:
                    raise InputError(f"Conflicting inline strategies for {name}")
                wrappers.append(None)
                redirects.append(redirected_forward(region.class_name, forward, callee, name))

    plan = [plan_entry(stock, region) for region in steps.regions]
    snippets = preamble.snippets(plan, list(functions.values()), list(filter(None, wrappers)))
    specs, rules = {}, []
    for region, entry, body in zip(steps.regions, plan, wrappers, strict=True):
        target = f"{entry['axis']} on {region.modules[0] or region.class_name}"
        specs[target] = StrategySpec(
            entry["axis"],
            preamble.IMPORTS,
            target_class=region.class_name if body else None,
            body_template=body,
            snippets=snippets,
            tests_instance=True,
        )
        role = "local_compute_target" if body else "inner_wrapper_target"
        rules.append(InlineRule(region.modules, **dict[str, Any]({role: target})))
    with using_specs(specs):
        patches = build_strategy_patches(tuple(rules), stock.config.model_type)
    return patches + InlinePatchSet(forward_bodies=redirects)


def forward_of(stock: Any, region: s.ParallelRegion) -> Any:
    """The one `forward` that all of a region's modules run, which must be in the model's file."""
    try:
        modules = [stock.get_submodule(path) for path in region.modules]
        kinds: set[Any] = set(map(type, modules))
        if isinstance(region, s.TensorRegion):  # These names become code, so they must be real.
            for module, name in product(modules, (weight_of(region.row), *region.replicated)):
                module.get_parameter(name)
    except AttributeError as error:
        raise InputError(f"the steps do not fit the model: {error}") from None
    if [kind.__name__ for kind in kinds] != [region.class_name]:
        raise InputError(
            f"the steps do not fit the model: not every module is a {region.class_name}"
        )
    (kind,) = kinds
    if kind.__module__ != type(stock).__module__ or "forward" not in vars(kind):
        raise InputError(f"{kind.__name__}.forward is not defined in the model's own file")
    forward = inspect.unwrap(kind.forward)
    if "super" in forward.__code__.co_names:
        raise InputError(f"{kind.__name__}.forward calls its base class, which is not supported")
    return forward


def redirected_forward(
    class_name: str, forward: Any, callee: str, function: str
) -> ForwardBodyPatch:
    """The same body, with each `callee(...)` as `function(callee, ...)`."""
    module = cst.parse_module(textwrap.dedent(inspect.getsource(forward)))
    wanted = cst.parse_expression(callee)
    mention: Any = m.MatchIfTrue(wanted.deep_equals)
    calls = m.findall(module, m.Call(func=mention))
    if not calls:
        raise InputError(f"{class_name}.forward does not call {callee}")
    if m.findall(module, m.Attribute(value=mention)):
        raise InputError(f"{class_name}.forward reaches into {callee}, which a rank has in part")

    def redirected(call: Any, _: object) -> Any:
        space = call.whitespace_before_args  # Keep one argument a line where the call has that.
        if isinstance(space, cst.SimpleWhitespace):
            space = cst.SimpleWhitespace(" ")
        first = cst.Arg(call.func, comma=cst.Comma(whitespace_after=space))
        return call.with_changes(func=cst.Name(function), args=[first, *call.args])

    changed: Any = m.replace(module, m.Call(func=mention), redirected)
    statements = changed.body[0].body.body[changed.body[0].get_docstring() is not None :]
    return ForwardBodyPatch(class_name, "forward", cst.Module(statements).code)
