"""A benchmark's results, and how they are timed."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def best_seconds(action, *, repeats=3):
    """The quickest of a few runs, which is the one least disturbed by other work."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def markdown(rows):
    lines = ["| what | measured | target |", "|---|---|---|"]
    for row in rows:
        outcome = {True: ": met", False: ": **missed**", None: ""}[row.met]
        lines.append(f"| {row.what} | {row.measured} | {row.target}{outcome} |")
    return "\n".join(lines)
