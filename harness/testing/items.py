"""What `pytest --schedproof` collects: one test for each schedule."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from schedproof.acceptance import Acceptance, unused_notes, used, with_accepted
from schedproof.api import Request, verify_source
from schedproof.discovery import Source
from schedproof.proofs.passing import passes
from schedproof.running.gate import Gate, request_of
from schedproof.running.options import ACCEPT, AGAINST, PATHS, STRICT
from schedproof.running.project import project_defaults
from schedproof.specs.advice import PYTEST_PLUGIN
from schedproof.specs.errors import InputError, SchedproofError
from schedproof.specs.report import text_of
from schedproof.specs.text.prose import printable
from schedproof.specs.text.style import Style
from schedproof.writers.results import Failure

#: The name, among a test's properties, of each warning and accepted finding of its schedule.
_WARNING = "schedproof-warning"
#: Likewise of the entries of `accept` that it has used. Properties reach us from xdist's workers.
_USED = "schedproof-accept"


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What this run of pytest is to check. Paths are absolute, since a test may change folder."""

    paths: list[Path]
    against: Path | None
    request: Request
    strict: bool
    accept: tuple[Acceptance, ...]


ASKED = pytest.StashKey[Asked]()


def asked_of(config: pytest.Config) -> Asked:
    """The command line wins, then pytest's ini options, then `[tool.schedproof]`."""
    here = config.invocation_params.dir
    try:
        project = project_defaults(here)
        request = request_of(project, PYTEST_PLUGIN)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    paths: list[str | Path] = []
    for given in config.getoption("--schedproof") or config.getini("schedproof"):
        if given is True and not PATHS.of(project):
            raise pytest.UsageError("--schedproof needs a DIR, or `paths` under [tool.schedproof]")
        paths += PATHS.of(project) if given is True else [given]
    against = config.getoption("--schedproof-against")
    if "" in (*paths, against):
        raise pytest.UsageError("a path of --schedproof is empty; is a shell variable unset?")
    in_ini = config.getini("schedproof_against")
    if len(in_ini) > 1:
        raise pytest.UsageError(f"schedproof_against takes one path, not {len(in_ini)}")
    against = against or next(iter(in_ini), AGAINST.of(project))
    return Asked(
        paths=[here / path for path in paths],
        against=here / against if against else None,
        request=request,
        strict=config.getoption("--schedproof-strict") or STRICT.of(project),
        accept=ACCEPT.of(project),
    )


class ScheduleCollector(pytest.Collector):
    def collect(self) -> Iterator["ScheduleItem"]:
        asked = self.config.stash[ASKED]
        gate, seen = Gate(asked.request), set()
        for path in asked.paths:
            gate.add(path, asked.against)
        for entry in gate.entries:
            path = entry.path if isinstance(entry, Source) else Path(entry.source)
            shown = printable(Path(os.path.relpath(path, self.config.rootpath)).as_posix())
            if shown not in seen:  # the folders given may overlap
                seen.add(shown)
                yield ScheduleItem.from_parent(self, name=shown, path=path, entry=entry)


class ScheduleItem(pytest.Item):
    def __init__(self, *, name: str, entry: Source | Failure, **node: Any) -> None:
        super().__init__(name=name, nodeid=f"{name}::schedproof", **node)
        self.entry = entry
        self.add_marker("schedproof")

    def runtest(self) -> None:
        if isinstance(self.entry, Failure):
            raise InputError(self.entry.error)
        asked = self.config.stash[ASKED]
        report = with_accepted(verify_source(self.entry, asked.request), asked.accept)
        if asked.accept:
            self.user_properties.append((_USED, sorted(used(asked.accept, report))))
        report = replace(report, source=self.name)
        if not passes(report, strict=asked.strict):
            why = "\na strict gate allows no warning" if passes(report, strict=False) else ""
            style = Style(verbose=self.config.option.verbose > 0)
            pytest.fail(text_of(report, style) + why, pytrace=False)
        self.add_report_section("call", "schedproof", str(report))
        lines = [f"accepted: {f.code}: {f.message} ({f.accepted})" for f in report.findings]
        lines += [f"{warning.code}: {warning.message}" for warning in report.warnings]
        self.user_properties += [(_WARNING, printable(f"{self.name}: {line}")) for line in lines]

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, SchedproofError):
            return f"error: {printable(str(excinfo.value))}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def show_warnings(terminal: "pytest.TerminalReporter") -> None:
    """A test that passes shows no report. Python's warnings would not do: `-W error` fails them."""
    passed = terminal.getreports("passed")
    lines = [str(text) for test in passed for key, text in test.user_properties if key == _WARNING]
    checked = [*passed, *terminal.getreports("failed")]
    uses: list[Any] = [use for test in checked for key, use in test.user_properties if key == _USED]
    if uses:
        notes = unused_notes(terminal.config.stash[ASKED].accept, set().union(*uses))
        lines += map(printable, notes)
    if lines:
        terminal.section("schedproof warnings")
        terminal.line("\n".join(lines))
