"""A cost model for the MoE tasks: a fixed overhead, plus work over a core's rate.

Under even routing each rank sends each expert S * top_k / experts rows, and the tiles past those
are empty. The rates are assumed, not measured. Left out: contention for memory, the reading of
weights, and polling. A task's cost is for a lane that has a link of its own.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from schedproof.core.megakernel.compact import shared_rows
from schedproof.core.megakernel.moe import planned_ranks
from schedproof.core.megakernel.moe_layer import MoeLayer
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.compact import CompactActivation, CompactTransfer
from schedproof.specs.megakernel.kernel import KernelLayout, Stage
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.megakernel.moe_stages import Activation, Matmul, Transfer
from schedproof.specs.numbers.amounts import is_amount
from schedproof.specs.plan import Plan
from schedproof.specs.plan.timing import Times


@dataclass(frozen=True, kw_only=True)
class MoeCosts:
    """The rates of one core or lane. They give costs in microseconds."""

    cube_tflops: float = 12.0
    #: Gigabytes a second, within the rank and to or from another one.
    memory_gb_per_s: float = 40.0
    link_gb_per_s: float = 4.0
    overhead_us: float = 1.0
    #: The one link of a rank whose lanes share it. By default, as much as `cube_cores` lanes have.
    shared_link_gb_per_s: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value, may_be_zero = getattr(self, field.name), field.name == "overhead_us"
            if value is None and field.default is None:
                continue
            is_number = isinstance(value, int | float) and is_amount(value)
            if not is_number or not (value or may_be_zero):
                least = "of at least 0" if may_be_zero else "above 0"
                raise InputError(f"{field.name} must be a finite number {least}, not {value!r}")


class TaskCosts(NamedTuple):
    """Microseconds, by task of the lowered plan."""

    total: Times
    #: The part of `total` in which a lane's own link carries the task's bytes.
    on_link: Times


def costed_plan(
    layer: MoeLayer,
    *,
    costs: MoeCosts | None = None,
    reorder: bool = True,
    popularity: ArrayLike | None = None,
) -> Plan:
    """All ranks of `plan_moe(layer, reorder=reorder)` as one plan, with a cost on every task.

    `popularity` has a weight for each expert, and a rank's rows are shared out in proportion.
    """
    sent = rows_sent(layer, popularity)
    lowered = lower(planned_ranks(layer, reorder=reorder))
    priced = task_costs(lowered.reading.layout, layer, costs or MoeCosts(), sent)
    return replace(lowered.plan, costs=priced.total)


def rows_sent(layer: MoeLayer, popularity: ArrayLike | None = None) -> Times:
    """By expert, the rows that each rank sends it."""
    tsv = layer.split_value()
    if popularity is None:
        return np.full(layer.experts, tsv.per_rank_seq / layer.experts)
    try:
        weights = np.asarray(popularity, np.float64)
    except (TypeError, ValueError, OverflowError):
        weights = np.zeros(0)
    if weights.shape != (layer.experts,) or not 0 <= weights.min() <= weights.max() < math.inf:
        raise InputError(f"popularity must be {layer.experts} finite numbers of at least 0")
    if not weights.any():
        raise InputError("popularity must be above 0 for some expert")
    weights = weights / weights.max()
    sent: Times = tsv.per_rank_seq * weights / weights.sum()
    if weights.sum() < layer.top_k * (1 - 1e-9):
        raise InputError(
            f"popularity gives expert {sent.argmax()} {sent.max():g} rows from each rank, but a "
            f"rank has {tsv.per_expert_seq_to_other} tokens, and each picks an expert at most once"
        )
    return sent


def task_costs(layout: KernelLayout, layer: MoeLayer, costs: MoeCosts, sent: Times) -> TaskCosts:
    """The costs of all ranks' tasks, where each rank sends each expert its entry of `sent`."""
    total, on_link = np.zeros((2, layer.ep, layout.task_count))
    by_rank = sent.reshape(layer.ep, -1)
    for stage, span in layout.spans():
        for rank in range(layer.ep):
            within, between = _work(stage, rank, layer, costs, by_rank)
            total[rank, span], on_link[rank, span] = costs.overhead_us + within + between, between
    return TaskCosts(total.ravel(), on_link.ravel())


def _work(
    stage: Stage, rank: int, layer: MoeLayer, costs: MoeCosts, sent: Times
) -> tuple[Times | float, Times | float]:
    """The microseconds of each of a stage's tasks within the rank, and on the link."""
    if isinstance(stage, Transfer):
        # Only a pushed dispatch moves the rows of its peer's experts.
        pushed = stage.outbound and layer.mode == "push"
        rows = (sent.ravel() if pushed else np.tile(sent[rank], layer.ep)).repeat(stage.group)
        moved = _tile_rows(stage, stage.group, rows) * layer.hidden * layer.element_size
        local = np.arange(stage.count) // (stage.count // layer.ep) == rank
        return (
            moved * local / (costs.memory_gb_per_s * 1e3),
            moved * ~local / (costs.link_gb_per_s * 1e3),
        )
    received = layer.ep * sent[rank]
    if isinstance(stage, Activation):
        tiles = stage.count // stage.local_experts
        rows = _tile_rows(stage, tiles, received.repeat(tiles))
        return rows * sum(_widths(stage)) * layer.element_size / (costs.memory_gb_per_s * 1e3), 0
    if isinstance(stage, Matmul):
        flops = 2 * received.repeat(stage.group) * math.prod(_widths(stage)) / stage.group
        return flops / (costs.cube_tflops * 1e6), 0
    return 0, 0


def _tile_rows(stage: Stage, tiles: int, rows: Times) -> Times:
    """How many of `rows` fall to each task, where `tiles` tasks in a row share them."""
    if isinstance(stage, CompactTransfer | CompactActivation):
        return shared_rows(stage, tiles, rows)
    first = np.arange(stage.count, dtype=np.float64) % tiles * stage.split_value
    return np.clip(rows - first, 0, stage.split_value)


def _widths(stage: Stage) -> list[int]:
    """The widths of the operands that have a row for each token. A matmul has two."""
    return [operand.dims[1] for operand in (*stage.inputs, *stage.outputs) if operand.dynamic]
