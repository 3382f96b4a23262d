"""From a model to the text that a version 1 bundle holds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from schedproof.core.inline.ir import InlinePatchSet, InlineRule
from schedproof.core.inline.probe import check_regions
from schedproof.core.inline.rendering import (
    Rendered,
    forward_of,
    patched,
    recorded,
    redirected_forward,
)
from schedproof.core.inline.specs import StrategySpec, using_specs
from schedproof.core.inline.stock import Model
from schedproof.core.inline.strategy_pass import build_strategy_patches
from schedproof.core.inline.version1 import bodies, preamble
from schedproof.core.inline.version1.regions import KERNEL, find_steps, plan_entry
from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s


def render(
    model: Model,
    *,
    tp: int,
    ep: int,
    cp: int,
    overrides: Mapping[str, Any],
    trust_remote_code: bool,
) -> Rendered:
    data, stock = recorded(model, trust_remote_code)
    steps = find_steps(stock, tp=tp, ep=ep, cp=cp, overrides=overrides)
    unchecked = check_regions(stock, steps)
    return replace(patched(stock, data, steps, _patches(stock, steps)), unchecked=unchecked)


def _patches(stock: Any, steps: s.Steps) -> InlinePatchSet:
    """Wrap `forward` for TP and for the whole model; redirect one call in it for EP and CP."""
    wrappers: list[str | None] = []
    functions: dict[str, str] = {}
    redirects = []
    for region in steps.regions:
        forward = forward_of(stock, region)
        match region:
            case s.TensorRegion():
                wrappers.append(bodies.tensor_body(region, forward))
            case s.ModelRegion():
                wrappers.append(bodies.model_body(region, forward))
            case s.ExpertRegion() | s.ContextRegion():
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
