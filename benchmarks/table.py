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


@dataclass(frozen=True)
class Cost:
    """One run of a command."""

    seconds: float  # on the clock, with start-up
    cpu_seconds: float  # with those of the children that it waited for
    megabytes: float  # peak resident memory
    printed: str  # standard output
    status: int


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


def measure(*command, status=0, repeats=3, env=None):
    """The `Cost` of a command's quickest run. It must exit with `status`, unless that is None."""
    costs = []
    for _ in range(repeats):
        # A small launcher, since a child's peak counts the memory that it was forked with.
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(launcher, capture_output=True, text=True, check=True, env=env)
        printed, _, figures = done.stdout.rpartition("\n")
        seconds, cpu_seconds, kilobytes, code = map(float, figures.split())
        if status is not None and code != status:
            raise RuntimeError(f"{command} ended with status {code:.0f}:\n{printed}{done.stderr}")
        costs.append(Cost(seconds, cpu_seconds, kilobytes / 1024, printed, int(code)))
    return min(costs, key=lambda cost: cost.seconds)


def process_cost(*command, **options):
    """A command's least wall time in seconds, and its peak memory in MB."""
    cost = measure(*command, **options)
    return cost.seconds, cost.megabytes


def schedproof_cost(*arguments, **options):
    return process_cost(sys.executable, "-m", "schedproof", *arguments, **options)


_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:])
seconds = time.perf_counter() - start
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print()
print(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss, code, end="")
"""
