"""What every rank of a group must agree on anyway: its collectives, in order, with their sizes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import HigherOrderOperator

from schedproof.core.overlap.graph_pass import PassConfig
from schedproof.core.overlap.step import Step

ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE = (
    "all_gather_into_tensor",
    "reduce_scatter_tensor",
    "all_reduce",
)
_PREFIX = "torch.ops._c10d_functional."


class Likeness(NamedTuple):
    """Collectives of one group can share a launch if this is equal."""

    operator: str
    #: The reduction and the group's size, as far as the operator takes them.
    settings: tuple[Any, ...]
    dtype: torch.dtype
    device: str


class Collective(NamedTuple):
    """It has no name, shape, stride, cost or symbol's hint, since those may differ by rank."""

    operator: str
    #: None if it stays alone.
    likeness: Likeness | None = None
    #: Bytes.
    sent: int = 0
    received: int = 0
    #: The size of the group, if the operator states it.
    ranks: int = 1


def launches_by_group(step: Step, launches: Iterable[int]) -> dict[str, list[int]]:
    """Sends and receives are left out, since only two ranks of a group know of each."""
    groups = defaultdict(list)
    for index in launches:
        record, effects, *_ = step.footprints[index]
        names = [p.of(record) for p in effects.launch or () if "group_name" in p.name]
        if names and isinstance(names[0], str) and effects.collective not in ("isend", "irecv"):
            groups[names[0]].append(index)
    return groups


def collective_at(step: Step, index: int, config: PassConfig) -> Collective:
    node, (record, effects, *_) = step.nodes[index], step.footprints[index]
    operator = record.target.removeprefix(_PREFIX).removesuffix(".default")
    wanted = {
        ALL_GATHER: config.bucket_all_gathers,
        REDUCE_SCATTER: config.bucket_reduce_scatters,
        ALL_REDUCE: config.bucket_all_reduces,
    }
    result = step.values[node]
    # A node that wraps a launch, as Inductor's `control_deps` does, stays as it is.
    if isinstance(node.target, HigherOrderOperator) or not (
        wanted.get(operator) and _is_plain(result)
    ):
        return Collective(effects.collective)
    _, *settings, _ = arguments(node)
    if not all(isinstance(each, str | int) for each in settings):
        return Collective(effects.collective)
    received = math.prod(result.shape) * result.element_size()
    ranks = 1 if operator == ALL_REDUCE else settings[-1]
    sent = received // ranks if operator == ALL_GATHER else received * ranks
    likeness = Likeness(operator, tuple(settings), result.dtype, result.device.type)
    return Collective(effects.collective, likeness, sent, received, ranks)


def operator_of(launch: fx.Node) -> str:
    return str(launch.target).split(".")[1]


def arguments(launch: fx.Node) -> list[Any]:
    """In the order of the schema: the tensor first, and the group last."""
    schema = getattr(torch.ops._c10d_functional, operator_of(launch)).default._schema
    return [*launch.args, *(launch.kwargs[p.name] for p in schema.arguments[len(launch.args) :])]


def _is_plain(value: object) -> bool:
    """Only the single collectives take complex numbers on every back end."""
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and not value.is_complex()
        and all(type(size) is int and size > 0 for size in value.shape)
    )
