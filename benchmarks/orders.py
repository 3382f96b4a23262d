"""The orders of an MoE layer, compared in simulation, and the simulator's own speed."""

from dataclasses import replace

from benchmarks.table import Row, best_seconds
from schedproof import verify
from schedproof.core.megakernel.moe import MAX_VECTOR_PIPELINE_EXPERTS, ORDERS, MoeLayer
from schedproof.core.megakernel.moe_costs import MoeCosts, costed_plan
from schedproof.specs.timing import simulate

CASES = {
    "default layer": (MoeLayer(), MoeCosts()),
    "default layer, links of 1 GB/s a lane": (MoeLayer(), MoeCosts(link_gb_per_s=1)),
    "default layer, links of 16 GB/s a lane": (MoeLayer(), MoeCosts(link_gb_per_s=16)),
    "tiles of 64 rows": (MoeLayer(dispatch_tile=64, swiglu_tile=64, combine_tile=64), MoeCosts()),
    "ep 8, 3 experts a rank": (MoeLayer(ep=8, experts=24), MoeCosts()),
}


def comparison(layer, costs):
    makespans, parts = {}, []
    for order in ORDERS:
        if order == "vector-pipeline" and layer.experts > layer.ep * MAX_VECTOR_PIPELINE_EXPERTS:
            parts.append(f"{order} refused")
            continue
        makespans[order] = simulate(costed_plan(replace(layer, order=order), costs=costs)).makespan
        change = f" ({makespans[order] / makespans['stage'] - 1:+.1%})" if parts else ""
        parts.append(f"{order} {makespans[order] / 1000:.2f} ms{change}")
    return ", ".join(parts)


def speed(ep):
    plan = costed_plan(MoeLayer(backward=True, tp=1, ep=ep, seq_size=4096, experts=4 * ep))
    simulating = best_seconds(lambda: simulate(plan), repeats=2)
    proving = best_seconds(lambda: verify(plan, engine="graph"), repeats=2)
    measured = f"{simulating:.2f} s, {simulating / proving:.1f} times the graph engine's proof"
    return Row(f"`simulate`, {len(plan):,} tasks", measured)


def run() -> list[Row]:
    rows = [
        Row(
            f"simulated makespan, {name}, {'backward' if backward else 'forward'}",
            comparison(replace(layer, backward=backward), costs),
        )
        for name, (layer, costs) in CASES.items()
        for backward in (False, True)
    ]
    return [*rows, speed(16), speed(52)]
