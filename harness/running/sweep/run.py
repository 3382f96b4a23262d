"""Runs a sweep: takes what the results file has decided, and proves the rest."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from schedproof.running.outcome import WorkerLost
from schedproof.running.sweep.grid import Grid, layer_at, prove_point
from schedproof.running.sweep.journal import open_journal
from schedproof.running.workers import run_all
from schedproof.specs.errors import InputError
from schedproof.specs.text.prose import counted, listed
from schedproof.writers.results import Failure, SourceResult


def run_sweep(
    grid: Grid,
    *,
    output: Path | None,
    jobs: int,
    scheduler: str | None,
    progress: Callable[[str], None],
) -> tuple[list[SourceResult], list[str]]:
    """A result for each point, in the grid's order, and notes about the run."""
    results: dict[int, SourceResult] = {}
    notes = []
    with open_journal(output) if output else nullcontext() as journal:

        def settle(index: int, result: SourceResult) -> None:
            point = grid.points[index]
            name = grid.name(point)
            results[index] = result = replace(result, source=name)
            if journal:
                journal.append(point, result)
            progress(f"{len(results):,} of {len(grid.points):,}: {name}: {result.verdict}")

        waiting, reused = [], 0
        for index, point in enumerate(grid.points):
            if journal and (earlier := journal.decided(point)) is not None:
                results[index] = replace(earlier, source=grid.name(point))
                reused += 1
                continue
            try:
                layer_at(point)
            except InputError as error:
                settle(index, Failure("", str(error)))
            else:
                waiting.append(index)
        if reused:
            notes.append(f"took {counted(reused, 'result')} from {output}")
        if journal and journal.damaged:
            lines = listed([f"line {number}" for number in journal.damaged])
            notes.append(f"{output}: passed over what is damaged: {lines}")

        progress(f"proving {counted(len(waiting), 'point')}")
        points = [grid.points[index] for index in waiting]
        arrivals = run_all(prove_point, points, jobs=jobs, scheduler=scheduler, isolate=True)
        with closing(arrivals):
            for position, value in arrivals:
                result = Failure("", value.reason) if isinstance(value, WorkerLost) else value
                settle(waiting[position], result)
    return [results[index] for index in range(len(grid.points))], notes
