"""Checks many schedules on disk. One bad file does not stop the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from schedproof.api import verify_source
from schedproof.discovery import Source, find, passed_over, refuse_overwriting
from schedproof.proofs.settings import Engine, Settings
from schedproof.running.workers import WorkerLost, run_all
from schedproof.specs.io.files import MAX_BYTES
from schedproof.writers.results import Failure, Result


class Gate:
    def __init__(
        self,
        *,
        engine: Engine = "auto",
        timeout: float | None = None,
        max_bytes: int = MAX_BYTES,
        **options: Any,
    ) -> None:
        self._settings, self._max_bytes = Settings(engine=engine, timeout=timeout), max_bytes
        self._options = {name: value for name, value in options.items() if value}
        self._entries: list[Source | Failure] = []
        self._notes: list[str] = []
        self._others = 0

    def add(self, path: Path, against: Path | None, *, only_schedules: bool) -> None:
        try:
            found = find(path, against, max_bytes=self._max_bytes, only_schedules=only_schedules)
        except Exception as error:
            self._entries.append(Failure.of(str(path), error))
            return
        # A shell pattern names every image of one schedule.
        self._entries += [s for s in found.sources if not s.path.is_dir() or s not in self._entries]
        self._notes += found.notes
        self._others += not found.sources

    @property
    def notes(self) -> list[str]:
        return self._notes + [passed_over(self._others)] * bool(self._others)

    def refuse_overwriting(self, output: Path) -> None:
        paths = (path for source in self._sources() for path in (source.path, source.against))
        refuse_overwriting(output, filter(None, paths))

    def run(self, step: Callable[[str], None], *, jobs: int, scheduler: str | None) -> list[Result]:
        """One result for each entry, in the order in which they were added."""
        sources, settings = self._sources(), self._settings
        if scheduler is None and (jobs := max(1, min(jobs, len(sources)))) == 1:
            settings = replace(settings, progress=step)
        check = partial(_check, settings, self._max_bytes, self._options, Path.cwd())
        done: dict[int, Result] = {}
        for index, value in run_all(check, sources, jobs=jobs, scheduler=scheduler):
            path = sources[index].path
            done[index] = (
                Failure(str(path), f"{path}: {value}") if isinstance(value, WorkerLost) else value
            )
            step(f"checked {len(done):,} of {len(sources):,}")
        results = (done[index] for index in range(len(sources)))
        return [next(results) if isinstance(entry, Source) else entry for entry in self._entries]

    def _sources(self) -> list[Source]:
        return [entry for entry in self._entries if isinstance(entry, Source)]


def _check(
    settings: Settings, max_bytes: int, options: dict[str, Any], folder: Path, source: Source
) -> Result:
    name = str(source.path)
    if Path.cwd() != folder:  # a worker of a cluster
        source = replace(
            source, path=folder / name, against=source.against and folder / source.against
        )
    try:
        return replace(verify_source(source, settings, max_bytes, options), source=name)
    except Exception as error:
        return Failure.of(name, error)
