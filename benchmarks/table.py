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


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


def best_seconds(action, *, repeats=3):
    """The quickest of a few runs, which is the one least disturbed by other work."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def markdown(results):
    """Each `Grid` as a table, and then all `Row`s as one."""
    grids = [result for result in results if isinstance(result, Grid)]
    rows = [[r.what, r.measured, r.target + _outcome(r.met)] for r in results if isinstance(r, Row)]
    grids += [Grid(["what", "measured", "target"], rows)] if rows else []
    return "\n\n".join(
        "\n".join([_line(grid.header), "|---" * len(grid.header) + "|", *map(_line, grid.rows)])
        for grid in grids
    )


def _outcome(met):
    return {True: ": met", False: ": **missed**", None: ""}[met]


def _line(cells):
    return f"| {' | '.join(cells)} |"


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
