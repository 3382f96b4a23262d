"""A grid of MoE layers: its points, their names, and the proof of one."""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from schedproof.core.megakernel.moe import planned_ranks
from schedproof.core.megakernel.moe_layer import MoeLayer, kernel_sizes, refuse_one_core_layer
from schedproof.specs.errors import InputError
from schedproof.writers.results import Failure, SourceResult

MAX_POINTS = 10_000

#: A value for every option of `plan moe` that bears on the verdict.
Point = dict[str, Any]
DEFAULTS: Point = {**asdict(MoeLayer()), "reuse_buffers": False, "no_reorder": False}


class Grid:
    """Every combination of the options' values. The last option changes fastest."""

    def __init__(self, axes: Mapping[str, Sequence[object]]) -> None:
        values = {name: list(dict.fromkeys(axes.get(name, [d]))) for name, d in DEFAULTS.items()}
        size = math.prod(map(len, values.values()))
        if size > MAX_POINTS:
            raise InputError(
                f"the grid has {size:,} points, and the limit is {MAX_POINTS:,}: split the sweep"
            )
        self.varying = [name for name, each in values.items() if len(each) > 1]
        self.points: list[Point] = [
            dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())
        ]

    def name(self, point: Point) -> str:
        """The arguments with which `schedproof plan` plans this point."""
        shown = [key for key in point if key in self.varying or point[key] != DEFAULTS[key]]
        flags = [
            flag(key) if point[key] is True else f"{flag(key)} {point[key]}"
            for key in shown
            if point[key] is not False and point[key] is not None
        ]
        return " ".join(["moe", *flags])


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def layer_at(point: Point) -> MoeLayer:
    """Raises `InputError` for a point that the planner refuses."""
    sizes = dict(point)
    del sizes["reuse_buffers"]
    if sizes.pop("no_reorder") and point["order"] != DEFAULTS["order"]:
        raise InputError(f"--order {point['order']} cannot go with --no-reorder")
    layer = MoeLayer(**sizes)
    if not point["no_reorder"]:
        refuse_one_core_layer(layer)
    return layer


def completed(point: Point) -> Point:
    """A stored point, with the options that did not exist when it was planned.

    Without a lowering it was planned densely, so it stands for `auto` only where that is dense too.
    """
    whole = DEFAULTS | point
    if "lowering" in point:
        return whole
    with suppress(InputError):
        if not kernel_sizes(layer_at(whole)).compact or whole["no_reorder"]:
            return whole
    return whole | {"lowering": "dense"}


def prove_point(point: Point) -> SourceResult:
    """Proves the bytes of the point's images, as `plan moe` does. This runs on a worker."""
    from schedproof.proofs.megakernel.check import check_lowered
    from schedproof.proofs.settings import Settings
    from schedproof.specs.megakernel.image import decode_image, encode_image
    from schedproof.specs.megakernel.lowering import lower

    try:
        images = map(encode_image, planned_ranks(layer_at(point), reorder=not point["no_reorder"]))
        lowered = lower(map(decode_image, images), reuse_buffers=point["reuse_buffers"])
        return check_lowered(lowered, None, Settings())
    except Exception as error:
        return Failure.of("", error)
