"""The two engines on the same schedules, up to the size at which Z3 gives out."""

import time

from benchmarks.plans import expert_layers
from benchmarks.table import Row
from examples.models import fsdp_graph
from schedproof import Plan, snapshot, verify
from schedproof.core.megakernel import MoeLayer, plan_moe
from schedproof.core.overlap import AutoOverlapPass, PassConfig

LIMIT = 60


def run():
    graph = fsdp_graph("llama", layers=2).gm
    before = snapshot(graph)
    AutoOverlapPass().run(graph, PassConfig(enable_overlap=True))
    layer = MoeLayer(tp=1, ep=4, seq_size=1024, experts=8, top_k=2, mode="pull", combine_tile=512)
    rows = [
        compared("FSDP Llama, 2 layers, overlapped", graph, before, target=True),
        compared(
            "MoE, 4 ranks, pull", plan_moe(layer), plan_moe(layer, reorder=False), target=True
        ),
    ]
    for tasks in (1_000, 2_000, 4_000, 8_000, 16_000, 32_000):
        data = expert_layers(tasks, ranks=4)
        plan = Plan.from_tasks(data["tasks"], data["queues"])
        rows.append(compared(f"expert layers, {len(plan):,} tasks", plan))
        if "unknown" in rows[-1].measured:
            break
    return rows


def compared(what, subject, against=None, *, target=False):
    def timed(engine):
        start = time.perf_counter()
        verdict = verify(subject, against, engine, timeout=LIMIT).verdict
        return verdict, time.perf_counter() - start

    (_, graph), (verdict, z3) = min(timed("graph"), timed("graph")), timed("z3")
    measured = f"z3 {verdict} in {z3:.1f} s, {z3 / graph:,.0f}x graph's {graph:.3f} s"
    return Row(what, measured, *((f"{LIMIT} s", verdict == "proved") if target else ()))
