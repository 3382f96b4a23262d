"""An MoE layer's simulated time under both models of its links, each beside its lower bound."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from schedproof.core.megakernel.moe import planned_ranks
from schedproof.core.megakernel.moe_costs import MoeCosts, TaskCosts, rows_sent, task_costs
from schedproof.core.megakernel.moe_layer import MoeLayer
from schedproof.core.megakernel.symmetry import one_rank
from schedproof.specs.megakernel.config import Core
from schedproof.specs.megakernel.kernel import KernelLayout
from schedproof.specs.megakernel.lowering import LoweredConfigs, lower
from schedproof.specs.plan import Plan
from schedproof.specs.plan.bounds import Resource, lower_bound
from schedproof.specs.plan.shared_links import shared_link_makespan
from schedproof.specs.plan.timing import Times, simulate

#: The most tasks that are simulated in passing, which takes about a second.
MAX_NOTED_TASKS = 100_000


class Makespan(NamedTuple):
    """How long a layer takes, in microseconds."""

    simulated: float
    #: No order of these tasks on these workers is quicker under the same model.
    lower_bound: float


@dataclass(frozen=True, kw_only=True)
class MoeEstimate:
    """A layer's simulated time, under two models of the links between ranks."""

    #: Each lane has a link to itself. This is what `simulate` gives for the `costed_plan`.
    own_links: Makespan
    #: The transfers that a rank's lanes are running share one link equally.
    shared_link: Makespan


def estimate_moe(
    layer: MoeLayer,
    *,
    costs: MoeCosts | None = None,
    reorder: bool = True,
    popularity: ArrayLike | None = None,
) -> MoeEstimate:
    """Simulates `costed_plan` of the same arguments, under both models of the links."""
    costs, sent = costs or MoeCosts(), rows_sent(layer, popularity)
    lowered = lower(planned_ranks(layer, reorder=reorder))
    priced = task_costs(lowered.reading.layout, layer, costs, sent)
    return _estimate(_to_simulate(lowered, priced), lowered.reading.layout, priced, costs)


def timing_notes(lowered: LoweredConfigs, priced: TaskCosts) -> list[str]:
    """The estimate in words, for a planned layer that is priced at the default rates."""
    plan = _to_simulate(lowered, priced)
    if len(plan) > MAX_NOTED_TASKS:
        return [
            f"not simulated: that would take {len(plan):,} tasks, and the limit here is "
            f"{MAX_NOTED_TASKS:,}; estimate_moe in schedproof.core.megakernel has none"
        ]
    estimate = _estimate(plan, lowered.reading.layout, priced, MoeCosts())
    return [
        f"simulated, at assumed rates, with {model}: {time:.1f} us "
        f"(lower bound {math.floor(bound * 10) / 10:.1f} us)"
        for model, (time, bound) in (
            ("a link for each lane", estimate.own_links),
            ("one link for a rank's lanes", estimate.shared_link),
        )
    ]


def _to_simulate(lowered: LoweredConfigs, priced: TaskCosts) -> Plan:
    """One rank where it stands for all. Its bound holds for orders that differ by rank too, since
    a bound looks only at tasks and events, which are alike on all ranks."""
    plan = one_rank(lowered.plan, lowered.ranks, priced)
    return lowered.plan if plan is None else plan


def _estimate(plan: Plan, layout: KernelLayout, priced: TaskCosts, costs: MoeCosts) -> MoeEstimate:
    total, on_link = (column[: len(plan)] for column in priced)
    shared_rate = costs.shared_link_gb_per_s or layout.cube_cores * costs.link_gb_per_s
    off_link, loads = total - on_link, on_link * (costs.link_gb_per_s / shared_rate)
    by_rank = np.arange(len(plan)).reshape(-1, layout.task_count)
    links = [Resource(tasks[loads[tasks] > 0], loads[tasks].sum()) for tasks in by_rank]
    own = simulate(replace(plan, costs=total)).makespan
    shared = shared_link_makespan(plan, off_link, by_rank.ravel() // layout.task_count, loads)
    if own is None or shared is None:
        raise AssertionError("a planned layer does not finish")
    alone = off_link + loads
    return MoeEstimate(
        own_links=Makespan(own, lower_bound(plan, total, _workers(plan, layout, total))),
        shared_link=Makespan(
            shared, lower_bound(plan, alone, [*_workers(plan, layout, alone), *links])
        ),
    )


def _workers(plan: Plan, layout: KernelLayout, least: Times) -> list[Resource]:
    """Each rank's cube cores, and its vector workers, with their work spread evenly."""
    resources = []
    for core in Core:
        workers = sum(name.startswith(f"rank0/{core.name.lower()}") for name in plan.queue_names)
        mine = np.concatenate([np.full(s.count, s.queue is core) for s in layout.stages])
        for first in range(0, len(plan), layout.task_count):
            tasks = first + np.flatnonzero(mine)
            resources.append(Resource(tasks, least[tasks].sum() / workers))
    return resources
