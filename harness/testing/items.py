"""What `pytest --schedproof` collects: one test for each schedule."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from schedproof import discovery
from schedproof.api import verify_source
from schedproof.proofs.settings import Settings
from schedproof.running.project import project_defaults
from schedproof.specs.errors import InputError, SchedproofError
from schedproof.specs.io.files import MAX_BYTES
from schedproof.specs.text.prose import printable


@dataclass(frozen=True, kw_only=True)
class Gate:
    """Paths are absolute, since a test may change the working folder."""

    paths: list[Path]
    against: Path | None
    settings: Settings
    max_bytes: int
    options: dict[str, Any]


GATE = pytest.StashKey[Gate]()


def configured_gate(config: pytest.Config) -> Gate:
    """The command line wins, then pytest's ini options, then `[tool.schedproof]`."""
    here = config.invocation_params.dir
    try:
        project = project_defaults(here)
        settings = Settings(
            **{key: project[key] for key in ("engine", "timeout") if key in project}
        )
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    paths: list[str | Path] = []
    for given in config.getoption("--schedproof") or config.getini("schedproof"):
        if given is True and not project.get("paths"):
            raise pytest.UsageError("--schedproof needs a DIR, or `paths` under [tool.schedproof]")
        paths += project["paths"] if given is True else [given]
    against = config.getoption("--schedproof-against")
    if "" in (*paths, against):
        raise pytest.UsageError("a path of --schedproof is empty; is a shell variable unset?")
    in_ini = config.getini("schedproof_against")
    if len(in_ini) > 1:
        raise pytest.UsageError(f"schedproof_against takes one path, not {len(in_ini)}")
    against = against or next(iter(in_ini), project.get("against"))
    return Gate(
        paths=[here / path for path in paths],
        against=here / against if against else None,
        settings=settings,
        max_bytes=project.get("max_bytes", MAX_BYTES),
        options={key: project[key] for key in ("p2p", "reuse_buffers") if project.get(key)},
    )


class Schedules(pytest.Collector):
    def collect(self) -> Iterator["Schedule"]:
        gate, seen = self.config.stash[GATE], set()
        for path in gate.paths:
            for source, error in _sources(path, gate):
                shown = printable(
                    Path(os.path.relpath(source.path, self.config.rootpath)).as_posix()
                )
                if shown not in seen:  # the folders given may overlap
                    seen.add(shown)
                    yield Schedule.from_parent(self, name=shown, source=source, error=error)


def _sources(path: Path, gate: Gate) -> list[tuple[discovery.Source, str]]:
    """A path that gives nothing stands for itself, with the error that its test is to show."""
    try:
        found = discovery.find(path, gate.against, max_bytes=gate.max_bytes)
    except InputError as error:
        return [(discovery.Source(path), str(error))]
    return [(source, "") for source in found.sources]


class Schedule(pytest.Item):
    def __init__(self, *, name: str, source: discovery.Source, error: str, **node: Any) -> None:
        super().__init__(name=name, path=source.path, nodeid=f"{name}::schedproof", **node)
        self.source, self.error = source, error
        self.add_marker("schedproof")

    def runtest(self) -> None:
        if self.error:
            raise InputError(self.error)
        gate = self.config.stash[GATE]
        report = verify_source(self.source, gate.settings, gate.max_bytes, gate.options)
        text = str(replace(report, source=self.name))
        if not report:
            pytest.fail(text, pytrace=False)
        self.add_report_section("call", "schedproof", text)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, SchedproofError):
            return f"error: {printable(str(excinfo.value))}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
