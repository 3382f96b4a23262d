"""How long all the theorems take, under each of ten solver seeds."""

import time

from benchmarks.table import Row
from schedproof.proofs.theorems.table import THEOREMS, prove_theorem

_SEEDS = 10
_TARGET_SECONDS = 10


def run() -> list[Row]:
    seconds, proved = [], 0
    for seed in range(_SEEDS):
        start = time.perf_counter()
        reports = [prove_theorem(name, seed=seed) for name in THEOREMS]
        proved += all(reports)
        seconds.append(time.perf_counter() - start)
    return [
        Row(
            f"all {len(THEOREMS)} theorems, under each of {_SEEDS} solver seeds",
            f"{min(seconds):.1f} to {max(seconds):.1f} s; proved under {proved} seeds",
            f"under {_TARGET_SECONDS} s, proved under each",
            proved == _SEEDS and max(seconds) < _TARGET_SECONDS,
        )
    ]
