"""A cost model for the MoE tasks: a fixed overhead, plus work over a core's rate.

Routing is even, so each rank sends each expert S * top_k / experts rows, and the tiles past those
are empty. The rates are assumed, not measured. Left out: contention for links and memory, the
reading of weights, and polling.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np

from schedproof.core.megakernel.moe import MoeLayer, planned_ranks
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.kernel import Stage
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.megakernel.moe_stages import Activation, Matmul, Transfer
from schedproof.specs.numbers.amounts import is_amount
from schedproof.specs.plan import Plan
from schedproof.specs.plan.timing import Times

_ELEMENT_BYTES = 2


@dataclass(frozen=True, kw_only=True)
class MoeCosts:
    """The rates of one core or lane. They give costs in microseconds."""

    cube_tflops: float = 12.0
    #: Gigabytes a second, within the rank and to or from another one.
    memory_gb_per_s: float = 40.0
    link_gb_per_s: float = 4.0
    overhead_us: float = 1.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value, may_be_zero = getattr(self, field.name), field.name == "overhead_us"
            is_number = isinstance(value, int | float) and is_amount(value)
            if not is_number or not (value or may_be_zero):
                least = "of at least 0" if may_be_zero else "above 0"
                raise InputError(f"{field.name} must be a finite number {least}, not {value!r}")


def costed_plan(layer: MoeLayer, *, costs: MoeCosts | None = None, reorder: bool = True) -> Plan:
    """All ranks of `plan_moe(layer, reorder=reorder)` as one plan, with a cost on every task."""
    costs = costs or MoeCosts()
    lowered = lower(planned_ranks(layer, reorder=reorder))
    stages = lowered.reading.layout.stages
    work = [_work(stage, rank, layer, costs) for rank in range(layer.ep) for stage in stages]
    return replace(lowered.plan, costs=costs.overhead_us + np.concatenate(work))


def _work(stage: Stage, rank: int, layer: MoeLayer, costs: MoeCosts) -> Times:
    """The microseconds of each of a stage's tasks, less the overhead."""
    sent = layer.split_value().per_rank_seq / layer.experts
    received = layer.ep * sent
    if isinstance(stage, Transfer):
        peer = np.arange(stage.count) // (stage.count // layer.ep)
        rate = np.where(peer == rank, costs.memory_gb_per_s, costs.link_gb_per_s)
        return _tile_rows(stage, stage.group, sent) * layer.hidden * _ELEMENT_BYTES / (rate * 1e3)
    if isinstance(stage, Activation):
        rows = _tile_rows(stage, stage.count // stage.local_experts, received)
        return rows * sum(_widths(stage)) * _ELEMENT_BYTES / (costs.memory_gb_per_s * 1e3)
    if isinstance(stage, Matmul):
        flops = 2 * received * math.prod(_widths(stage)) / stage.group
        return np.full(stage.count, flops / (costs.cube_tflops * 1e6))
    return np.zeros(stage.count)


def _tile_rows(stage: Stage, tiles: int, rows: float) -> Times:
    """How many of `rows` fall to each task, where `tiles` tasks in a row share them."""
    first = np.arange(stage.count, dtype=np.float64) % tiles * stage.split_value
    return np.clip(rows - first, 0, stage.split_value)


def _widths(stage: Stage) -> list[int]:
    """The widths of the operands that have a row for each token. A matmul has two."""
    return [operand.dims[1] for operand in (*stage.inputs, *stage.outputs) if operand.dynamic]
