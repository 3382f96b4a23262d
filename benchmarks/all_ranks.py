"""All ranks of one FSDP Llama layer, beside the release. Times are CPU seconds."""

import json

from benchmarks.release import both
from benchmarks.table import Row

_SNIPPET = "import sys; from benchmarks.graph_work import all_ranks; all_ranks(sys.argv[1])"


def run():
    with both() as (old, new):
        before, after, large = (
            json.loads(code.python(_SNIPPET, ranks).printed)
            for code, ranks in ((old, 256), (new, 256), (new, 1024))
        )
    rows = []
    for part, how in ((1, "alone"), (2, "against a baseline")):
        gain, growth = before[part] / after[part], large[part] / after[part]
        times = f"{old.name}: {before[part]:.1f} s; today: {after[part]:.1f} s, {gain:.1f}x quicker"
        rows += [
            Row(f"256 ranks of {after[0]} nodes, {how}", times, "5x", gain >= 5),
            Row(f"1,024 ranks, {how}", f"{large[part]:.1f} s, {growth:.1f}x", "5x", growth <= 5),
        ]
    return rows
