"""How the graph engine's cost grows with size, for each shape of plan."""

import time
import tracemalloc

from benchmarks import shapes
from benchmarks.table import Row, best_seconds
from schedproof import verify

LINEAR = {
    "wide": shapes.wide,
    "deep": shapes.deep,
    "unstructured": shapes.unstructured,
    "many queues": shapes.many_queues,
    "many queues, unstructured": shapes.unstructured_queues,
    "partial waits, 64 queues": shapes.partial_waits,
}
QUADRATIC = {
    "many queues, pairs eight waits apart": shapes.distant_queues,
    "many queues, partial waits": shapes.partial_queues,
}
FEW, MANY, LIMIT = 200_000, 2_000_000, 10


def run():
    rows = []
    for name, shape in LINEAR.items():
        (few, little), (many, much) = cost(shape(FEW)), cost(shape(MANY))
        measured = f"time {many / few:.1f}x ({many:.1f} s), memory {much / little:.1f}x"
        rows.append(Row(name, measured, "20x", max(many / few, much / little) <= 20))
    for name, shape in QUADRATIC.items():
        few, many = (cost(shape(size))[0] for size in (10_000, 100_000))
        rows.append(
            Row(f"{name}: 10,000 to 100,000 tasks", f"time {many / few:.0f}x ({many:.1f} s)")
        )
        plan, start = shape(MANY), time.perf_counter()
        verdict = verify(plan, engine="graph", timeout=LIMIT).verdict
        seconds = time.perf_counter() - start
        what, met = f"the same at {MANY:,}, `timeout={LIMIT}`", seconds < 1.5 * LIMIT
        rows.append(Row(what, f"{verdict} after {seconds:.1f} s", f"{1.5 * LIMIT:.0f} s", met))
    return rows


def cost(plan):
    """Seconds, and the peak of the bytes that the check allocates."""
    assert verify(plan, engine="graph")
    tracemalloc.start()
    verify(plan, engine="graph")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return best_seconds(lambda: verify(plan, engine="graph"), repeats=2), peak
