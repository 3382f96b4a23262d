"""The orders of an MoE layer, compared in simulation, and the simulator's own speed."""

from dataclasses import replace

from benchmarks.table import Grid, Row, best_seconds
from schedproof import verify
from schedproof.core.megakernel.moe import MAX_VECTOR_PIPELINE_EXPERTS, ORDERS, MoeLayer
from schedproof.core.megakernel.moe_costs import MoeCosts, costed_plan
from schedproof.specs.plan.timing import simulate

CASES = {
    "default": (MoeLayer(), MoeCosts()),
    "links of 1 GB/s a lane": (MoeLayer(), MoeCosts(link_gb_per_s=1)),
    "links of 16 GB/s a lane": (MoeLayer(), MoeCosts(link_gb_per_s=16)),
    "tiles of 64 rows": (MoeLayer(dispatch_tile=64, swiglu_tile=64, combine_tile=64), MoeCosts()),
    "ep 8, 3 experts a rank": (MoeLayer(ep=8, experts=24), MoeCosts()),
}


def comparison(layer, costs):
    def makespan(order):
        return simulate(costed_plan(replace(layer, order=order), costs=costs)).makespan

    crowded, stage = layer.experts > layer.ep * MAX_VECTOR_PIPELINE_EXPERTS, makespan("stage")
    for order in ORDERS:
        if order == "stage":
            yield f"{stage / 1000:.2f} ms"
        elif order == "vector-pipeline" and crowded:
            yield "refused"
        else:
            yield f"{makespan(order) / stage - 1:+.1%}"


def speed(ep):
    plan = costed_plan(MoeLayer(backward=True, tp=1, ep=ep, seq_size=4096, experts=4 * ep))
    simulating = best_seconds(lambda: simulate(plan), repeats=2)
    proving = best_seconds(lambda: verify(plan, engine="graph"), repeats=2)
    measured = f"{simulating:.2f} s, {simulating / proving:.1f} times the graph engine's proof"
    return Row(f"`simulate`, {len(plan):,} tasks", measured)


def run():
    rows = [
        [f"{name}, {way}", *comparison(replace(layer, backward=way == "backward"), costs)]
        for name, (layer, costs) in CASES.items()
        for way in ("forward", "backward")
    ]
    return [Grid(["layer", *(f"`{order}`" for order in ORDERS)], rows), speed(16), speed(52)]
