"""`schedproof verify` on plan files, as a whole process, beside `json.load` in a running one."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.plans import expert_layers
from benchmarks.release import both
from benchmarks.table import Row, best_seconds, process_cost, schedproof_cost


def run():
    with tempfile.TemporaryDirectory() as folder:

        def saved(tasks, **options):
            path = Path(folder, f"{tasks}{len(options)}.json")
            path.write_text(json.dumps(expert_layers(tasks, **options)))
            return path

        return [*against_json(saved), *growth(saved), *small(saved)]


def against_json(saved):
    with both() as (old, new):
        for short, what in ((False, "proved"), (True, "one wait a count short, race found")):
            path = saved(300_000, short=short)
            before, after = (
                code.schedproof("verify", path, status=int(short), repeats=3).seconds
                for code in (old, new)
            )
            peer = best_seconds(lambda path=path: json.loads(path.read_text()))
            measured = (
                f"{after / peer:.1f}x `json.load` ({after:.1f} s and {peer:.1f} s); "
                f"{old.name} takes {before / peer:.1f}x"
            )
            yield Row(f"300,000 tasks, {what}", measured, "1.5x", after <= 1.5 * peer)


def growth(saved):
    few, many = (schedproof_cost("verify", saved(n), repeats=2) for n in (100_000, 1_000_000))
    for what, unit, a, b in zip(("time", "memory"), ("s", "MB"), few, many, strict=True):
        measured = f"{b / a:.1f}x ({a:,.1f} to {b:,.1f} {unit})"
        yield Row(f"100,000 to 1,000,000 tasks: {what}", measured, "13x", b <= 13 * a)


def small(saved):
    seconds, _ = schedproof_cost("verify", saved(20, ranks=2, lanes=2, tiles=2), repeats=7)
    peer, _ = process_cost(sys.executable, "-c", "import numpy, z3", repeats=7)
    yield Row("20 tasks, both engines", f"{seconds:.2f} s", "1 s", seconds < 1)
    measured = f"{seconds / peer:.1f}x ({peer:.2f} s)"
    yield Row("the same, beside `import numpy, z3`", measured, "2.5x", seconds <= 2.5 * peer)
