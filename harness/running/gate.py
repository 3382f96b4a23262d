"""Checks many schedules on disk. One bad file does not stop the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from schedproof.api import Request, verify_source
from schedproof.discovery import Source, find, passed_over, refuse_overwriting
from schedproof.kinds.options import Given
from schedproof.kinds.pipeline import COSTS, refuse_overwriting_costs
from schedproof.kinds.table import kind_options
from schedproof.proofs.settings import Settings
from schedproof.running.options import ENGINE, SIZE_LIMIT, TIMEOUT
from schedproof.running.outcome import WorkerLost
from schedproof.running.workers import run_all
from schedproof.specs.advice import VERIFY_COMMAND, Controls
from schedproof.writers.results import Failure, SourceResult


def request_of(given: Given, controls: Controls = VERIFY_COMMAND) -> Request:
    """What flags and a project's keys ask of each check."""
    settings = Settings(engine=ENGINE.of(given), timeout=TIMEOUT.of(given))
    asked = {option.name: option.of(given) for option in kind_options() if option.asks(given)}
    return Request(settings, SIZE_LIMIT.of(given), asked, controls)


class Gate:
    def __init__(self, request: Request) -> None:
        self.request = request
        #: A schedule to check, or what kept a path from giving any.
        self.entries: list[Source | Failure] = []
        self._notes: list[str] = []
        self._others = 0

    def add(self, path: Path, against: Path | None, *, only_schedules: bool = False) -> None:
        max_bytes = self.request.max_bytes
        try:
            found = find(path, against, max_bytes=max_bytes, only_schedules=only_schedules)
        except Exception as error:
            self.entries.append(Failure.of(str(path), error))
            return
        # A shell pattern names every file of a schedule that is a folder.
        self.entries += [s for s in found.sources if not s.path.is_dir() or s not in self.entries]
        self._notes += found.notes
        if not found.sources:
            self._others += 1

    @property
    def notes(self) -> list[str]:
        return [*self._notes, passed_over(self._others)] if self._others else self._notes

    def refuse_overwriting(self, output: Path) -> None:
        paths = (path for source in self._sources() for path in (source.path, source.against))
        refuse_overwriting(output, filter(None, paths))
        refuse_overwriting_costs(output, self.request.given)

    def run(
        self, step: Callable[[str], None], *, jobs: int, scheduler: str | None
    ) -> list[SourceResult]:
        """One result for each entry, in the order in which they were added."""
        sources, request = self._sources(), self.request
        if scheduler is None and (jobs := max(1, min(jobs, len(sources)))) == 1:
            request = replace(request, settings=replace(request.settings, progress=step))
        check = partial(_check, request, Path.cwd())
        done: dict[int, SourceResult] = {}
        for index, value in run_all(check, sources, jobs=jobs, scheduler=scheduler):
            path = sources[index].path
            done[index] = (
                Failure(str(path), f"{path}: {value}") if isinstance(value, WorkerLost) else value
            )
            step(f"checked {len(done):,} of {len(sources):,}")
        results = (done[index] for index in range(len(sources)))
        return [next(results) if isinstance(entry, Source) else entry for entry in self.entries]

    def _sources(self) -> list[Source]:
        return [entry for entry in self.entries if isinstance(entry, Source)]


def _check(request: Request, folder: Path, source: Source) -> SourceResult:
    name = str(source.path)
    if Path.cwd() != folder:  # a worker of a cluster
        source = replace(
            source, path=folder / name, against=source.against and folder / source.against
        )
        if costs := COSTS.of(request.given):
            request = replace(request, given={**request.given, COSTS.name: folder / costs})
    try:
        return replace(verify_source(source, request), source=name)
    except Exception as error:
        return replace(Failure.of(str(source.path), error), source=name)
