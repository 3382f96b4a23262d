"""A benchmark's results, and how they are timed."""

import subprocess
import sys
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


def process_cost(*command, status=0, repeats=3):
    """A command's least wall time in seconds, and its peak memory in MB."""
    costs = []
    for _ in range(repeats):
        # A small launcher, since a child's peak counts the memory that it was forked with.
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        seconds, kilobytes, code = subprocess.check_output(launcher).split()
        assert int(code) == status, (command, code)
        costs.append((float(seconds), int(kilobytes) / 1024))
    return min(costs)


def schedproof_cost(*arguments, **options):
    return process_cost(sys.executable, "-m", "schedproof", *arguments, **options)


_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, code)
"""
