"""The options that describe a layer, which `plan` and `sweep` share."""

from collections.abc import Callable, Iterable
from dataclasses import MISSING, fields
from typing import Any, get_args

import click

from schedproof.cli.options import Function
from schedproof.core.megakernel.moe_layer import ORDERS, Architecture, MoeLowering, TransportEngine
from schedproof.core.megakernel.topology import DispatchMode
from schedproof.core.megakernel.udma import ReadyDepth, UdmaPolicy
from schedproof.running.sweep.grid import flag
from schedproof.specs.megakernel.moe_options import ElementSize, WeightLayout

HELP = {
    "backward": "Plan the backward pass.",
    "tp": "Tensor-parallel size.",
    "ep": "Expert-parallel size: the ranks to plan.",
    "seq_size": "The tokens in all. A rank holds seq-size / tp of them.",
    "experts": "Experts over all ranks.",
    "top_k": "The experts that each token goes to.",
    "mode": "Whether dispatch puts or gets rows.",
    "dispatch_tile": "The rows in each dispatch task.",
    "swiglu_tile": "The rows in each SwiGLU task.",
    "combine_tile": "The rows in each combine task.",
    "tokens": "Tokens, after flattening.",
    "tile": "The tokens in each task. It is raised until the events fit their table.",
    "hidden": "Hidden size.",
    "intermediate": "An expert's intermediate size.",
    "cube_cores": "The cube cores of each device.",
    "order": "Queue tasks by stage, pipeline them by expert, or balance the lanes.",
    "swiglu_limit": "Clamp SwiGLU's inputs to this.",
    "clamp_after_silu": "Clamp the gate after SiLU, not before.",
    "weight_layout": "The order of the weights' axes: expert (E), input (I) and output (O).",
    "fp32_weight_grad": "Keep weight gradients in FP32.",
    "element_size": "The bytes in each element of the rows and the weights.",
    "poll_interval": "Microseconds between looks at an awaited counter. 0 lets the device choose.",
    "architecture": "The device's architecture.",
    "transport": "The engine that moves rows between ranks.",
    "ready_depth": "UDMA: the slots that a computing core picks from.",
    "udma_policy": "UDMA: the order on the cube cores.",
    "udma_flag": "UDMA: mark the transfers, as a device needs.",
    "lowering": "Make a task for each tile (dense), or fewer that share the rows (compact).",
    "reuse_buffers": "In the backward pass, let dX be the receive buffer.",
    "no_reorder": "Leave the queues in task order.",
}
CHOICES: dict[str, tuple[str | int, ...]] = {
    "mode": get_args(DispatchMode),
    "order": ORDERS,
    "weight_layout": get_args(WeightLayout),
    "element_size": get_args(ElementSize),
    "architecture": get_args(Architecture),
    "transport": get_args(TransportEngine),
    "ready_depth": get_args(ReadyDepth),
    "udma_policy": get_args(UdmaPolicy),
    "lowering": get_args(MoeLowering),
}
SWITCHES = (
    "backward",
    "clamp_after_silu",
    "fp32_weight_grad",
    "udma_flag",
    "reuse_buffers",
    "no_reorder",
)


def single_values(layer: Any, *switches: str) -> Callable[[Function], Function]:
    """An option for each field of a layer's class, with its default."""
    defaults = {field.name: field.default for field in fields(layer)}

    def details(name: str) -> dict[str, Any]:
        if defaults[name] is MISSING:
            return {"type": int, "required": True}
        if isinstance(defaults[name], str):
            return {"type": click.Choice(CHOICES[name]), "default": defaults[name]}
        kind = float if name == "swiglu_limit" else int
        return {"type": kind, "default": defaults[name], "metavar": _choices(name)}

    return _options([*defaults, *switches], details)


def comma_lists(names: Iterable[str]) -> Callable[[Function], Function]:
    """Giving one twice adds values, and does not drop the first ones."""

    def details(name: str) -> dict[str, Any]:
        return {"multiple": True, "metavar": f"{_choices(name) or 'N'},..."}

    return _options(list(names), details)


def _choices(name: str) -> str | None:
    return f"[{'|'.join(map(str, CHOICES[name]))}]" if name in CHOICES else None


def _options(
    names: list[str], details: Callable[[str], dict[str, Any]]
) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        for name in reversed(names):
            own = {"is_flag": True} if name in SWITCHES else details(name)
            function = click.option(flag(name), help=HELP[name], **own)(function)
        return function

    return declare
