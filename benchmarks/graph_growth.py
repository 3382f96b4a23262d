"""The overlap pass and its proof as a graph grows, beside the release. Times are CPU seconds."""

import json

from benchmarks.release import both
from benchmarks.table import Grid, Row

_SNIPPET = "import sys; from benchmarks.graph_work import overlap; overlap(*sys.argv[1:])"
_SHAPES = {"kv_cache": "a KV cache", "buckets": "in-place buckets of one buffer"}
#: Steps of six nodes. The release's time is quadratic, so it is run only at the smaller pair.
_SMALL, _LARGE = (200, 2000), (2000, 20_000)


def run():
    grid, rows = [], []
    with both() as (old, new):
        for shape, what in _SHAPES.items():
            for code, sizes in ((old, _SMALL), (new, _SMALL), (new, _LARGE)):
                small, large = (_measured(code, shape, steps) for steps in sizes)
                growth = [large[part] / small[part] for part in (1, 2)]
                times = [
                    f"{small[p]:.2f} to {large[p]:.2f} s, {growth[p - 1]:.1f}x" for p in (1, 2)
                ]
                grid.append([what, code.name, f"{small[0]:,} to {large[0]:,}", *times, large[3]])
                if code is new:
                    met = max(growth) <= 15 and large[3] == "proved"
                    measured = f"the pass {growth[0]:.1f}x, its proof {growth[1]:.1f}x"
                    rows.append(Row(f"{what}, ten times {small[0]:,} nodes", measured, "15x", met))
    return [Grid(["graph", "version", "nodes", "the pass", "its proof", "verdict"], grid), *rows]


def _measured(code, shape, steps):
    return json.loads(code.python(_SNIPPET, shape, steps).printed)
