"""Plans with ready windows, against the same plans in plain order."""

from functools import partial

import numpy as np

from benchmarks.table import Grid, best_seconds
from schedproof import Plan, verify

QUEUES, GROUP, AHEAD, RING = 48, 64, 8, 24


def layers(size, depth):
    """Each group of tasks reads what the group `AHEAD` before it wrote, in a ring of buffers."""
    task = np.arange(size)
    group = task // GROUP
    late = task[group >= AHEAD]
    queues = {f"q{queue}": task[queue::QUEUES] for queue in range(QUEUES)}
    return Plan.from_arrays(
        size,
        queues,
        signals=(task, group),
        waits=(late, group[late] - AHEAD, GROUP),
        writes=(task, group % RING, task % GROUP, task % GROUP + 1),
        reads=(late, (group[late] - AHEAD) % RING, 0, GROUP),
        windows=dict.fromkeys(queues, depth),
        blocking=list(queues),
    )


def _prove(plan):
    assert verify(plan, engine="graph").verdict == "proved"


def run(sizes=(2**18, 2**20)):
    rows = []
    for size in sizes:
        plain, *deep = (
            best_seconds(partial(_prove, layers(size, depth)), repeats=2) for depth in (0, 64, 256)
        )
        rows.append([f"{size:,}", f"{plain:.1f} s", *(f"{each / plain:.1f}x" for each in deep)])
    yield Grid(["tasks", "plain order", "depth 64", "depth 256"], rows)
