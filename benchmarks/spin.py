"""Both engines and SPIN on the same plans, up to the number of queues at which SPIN gives out."""

import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.plans import expert_layers
from benchmarks.table import Grid, Row, best_seconds
from schedproof import Plan, verify
from tests.support.promela import spin_verdicts


def run():
    if not (shutil.which("spin") and shutil.which("gcc")):
        return [Row("SPIN", "not run: `apt-get install spin gcc`")]
    rows = []
    for lanes in range(1, 9):
        data = expert_layers(20 * lanes, ranks=2, lanes=lanes, tiles=lanes)
        plan = Plan.from_tasks(data["tasks"], data["queues"])
        graph, z3 = (seconds(plan, engine) for engine in ("graph", "z3"))
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            verdicts = set(spin_verdicts(plan, Path(folder)).values())
            spin = time.perf_counter() - start
        assert "refuted" not in verdicts
        verdict = "proved in" if verdicts == {"proved"} else "out of memory after"
        sizes = [str(len(plan)), str(len(plan.queue_names))]
        peers = [f"{z3 / graph:.0f}x", f"{verdict} {spin:.1f} s, {spin / graph:,.0f}x"]
        rows.append([*sizes, f"{graph * 1000:.1f} ms", *peers])
        if verdicts != {"proved"}:
            break
    return [Grid(["tasks", "queues", "`graph`", "`z3`", "SPIN"], rows)]


def seconds(plan, engine):
    assert verify(plan, engine=engine)
    return best_seconds(lambda: verify(plan, engine=engine))
