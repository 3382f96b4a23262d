"""The accesses by which the two tasks of a finding collide. Evidence names at most one of them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, permutations

import numpy as np

from schedproof.pictures.layout import Chart
from schedproof.specs.plan.columns import Accesses, Mode
from schedproof.specs.report import Finding

#: A row of `Accesses` by its number, with its buffer, start, stop and mode.
_Access = tuple[int, int, int, int, int]


def racing_accesses(chart: Chart, findings: Sequence[Finding]) -> set[int]:
    """Rows of the plan's `accesses`."""
    rows: set[int] = set()
    for finding in findings:
        if finding.claim not in ("race-free", "dependencies") or not finding.evidence:
            continue
        tasks = [chart.task_of(name) for name in finding.evidence.tasks[:2]]
        sides = [_of_task(chart.plan.accesses, task) for task in tasks if task is not None]
        for own, others in permutations(sides, 2):
            rows.update(_colliding(own, others))
    return rows


def _of_task(accesses: Accesses, task: int) -> list[_Access]:
    """An empty range touches nothing."""
    rows = np.arange(*np.searchsorted(accesses.task, [task, task + 1]))
    rows = rows[accesses.start[rows] < accesses.stop[rows]]
    return list(
        zip(rows.tolist(), *(column[rows].tolist() for column in accesses[1:]), strict=True)
    )


def _colliding(own: list[_Access], others: list[_Access]) -> Iterator[int]:
    """A task may have thousands of ranges, so they are searched, and not compared in pairs."""
    starts: dict[tuple[int, int], list[int]] = defaultdict(list)
    stops: dict[tuple[int, int], list[int]] = defaultdict(list)
    for _, buffer, start, stop, mode in sorted(others, key=lambda access: access[2]):
        starts[buffer, mode].append(start)
        stops[buffer, mode].append(stop)
    reach = {key: list(accumulate(each, max)) for key, each in stops.items()}
    for row, buffer, start, stop, mode in own:
        for other in Mode:
            commutes = other == mode != Mode.WRITE
            earlier = bisect_left(starts.get((buffer, other), ()), stop)
            if not commutes and earlier and reach[buffer, other][earlier - 1] > start:
                yield row
