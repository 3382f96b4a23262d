"""The orders of an MoE layer, compared in simulation, and the simulator's own speed."""

from dataclasses import replace

import numpy as np

from benchmarks.table import Grid, Row, best_seconds
from schedproof import verify
from schedproof.core.megakernel import MoeCosts, MoeLayer, costed_plan, estimate_moe
from schedproof.core.megakernel.moe import planned_ranks
from schedproof.core.megakernel.moe_costs import rows_sent, task_costs
from schedproof.core.megakernel.moe_estimate import timing_notes
from schedproof.core.megakernel.moe_layer import MAX_VECTOR_PIPELINE_EXPERTS, ORDERS
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.plan.timing import simulate

CASES = {
    "default": (MoeLayer(), MoeCosts()),
    "links of 1 GB/s a lane": (MoeLayer(), MoeCosts(link_gb_per_s=1)),
    "links of 16 GB/s a lane": (MoeLayer(), MoeCosts(link_gb_per_s=16)),
    "tiles of 64 rows": (MoeLayer(dispatch_tile=64, swiglu_tile=64, combine_tile=64), MoeCosts()),
    "ep 8, 3 experts a rank": (MoeLayer(ep=8, experts=24), MoeCosts()),
}
MODELS = {"own_links": "a link for each lane", "shared_link": "one link for a rank's lanes"}
DRAWS = 10


def estimates(layer, costs):
    """By order. None where it is refused."""
    crowded = layer.experts > layer.ep * MAX_VECTOR_PIPELINE_EXPERTS
    return {
        order: None
        if order == "vector-pipeline" and crowded
        else estimate_moe(replace(layer, order=order), costs=costs)
        for order in ORDERS
    }


def comparison(by_order, model):
    stage, bound = getattr(by_order["stage"], model)
    yield f"{stage / 1000:.2f} ms"
    for estimate in list(by_order.values())[1:]:
        yield f"{getattr(estimate, model).simulated / stage - 1:+z.1%}" if estimate else "refused"
    yield f"{bound / stage - 1:+z.1%}"


def skewed(layer, costs):
    """`balanced` against `stage`, under routings that the order does not know."""
    changes = {model: [] for model in MODELS}
    for popularity in np.random.default_rng(16).dirichlet([4] * layer.experts, DRAWS):
        stage, balanced = (
            estimate_moe(replace(layer, order=order), costs=costs, popularity=popularity)
            for order in ("stage", "balanced")
        )
        for model, seen in changes.items():
            seen.append(getattr(balanced, model).simulated / getattr(stage, model).simulated - 1)
    return [f"{np.mean(c):+z.1%} ({min(c):+z.1%} to {max(c):+z.1%})" for c in changes.values()]


def speed(ep):
    plan = costed_plan(MoeLayer(backward=True, tp=1, ep=ep, seq_size=4096, experts=4 * ep))
    simulating = best_seconds(lambda: simulate(plan), repeats=2)
    proving = best_seconds(lambda: verify(plan, engine="graph"), repeats=2)
    measured = f"{simulating:.2f} s, {simulating / proving:.1f} times the graph engine's proof"
    return Row(f"`simulate`, {len(plan):,} tasks", measured)


def price_of_reporting(ep):
    layer = MoeLayer(tp=1, ep=ep, seq_size=1024, experts=ep, order="balanced")
    lowered = lower(planned_ranks(layer))

    def planning(order):
        return best_seconds(lambda: lower(planned_ranks(replace(layer, order=order))), repeats=2)

    def report():
        timing_notes(
            lowered, task_costs(lowered.reading.layout, layer, MoeCosts(), rows_sent(layer))
        )

    stage, size = planning("stage"), f"{ep} ranks, {len(lowered.plan):,} tasks"
    proving = best_seconds(lambda: verify(lowered.plan, engine="graph"), repeats=2)
    share = best_seconds(report, repeats=2) / (stage + proving)
    return [
        Row(f"planning `balanced`, {size}", f"{planning('balanced') / stage:.2f} times `stage`"),
        Row(f"both times and bounds, {size}", f"{share:.0%} of planning and proving"),
    ]


def simulated():
    even = {
        f"{name}, {way}": estimates(replace(layer, backward=way == "backward"), costs)
        for name, (layer, costs) in CASES.items()
        for way in ("forward", "backward")
    }
    columns = [*(f"`{order}`" for order in ORDERS), "lower bound"]
    grids = [
        Grid([title, *columns], [[name, *comparison(each, model)] for name, each in even.items()])
        for model, title in MODELS.items()
    ]
    rows = [
        [
            f"{name}, {way}",
            *skewed(replace(CASES[name][0], backward=way == "backward"), CASES[name][1]),
        ]
        for name in ("default", "links of 1 GB/s a lane", "tiles of 64 rows")
        for way in ("forward", "backward")
    ]
    return [*grids, Grid(["`balanced`, skewed routing", *MODELS.values()], rows)]


def run():
    return [*simulated(), speed(16), speed(52), *price_of_reporting(256)]
