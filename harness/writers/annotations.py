"""Results as a CI system wants them: one entry for each thing to act on, at a file and a line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from schedproof.specs.report import Finding, Report, Verdict, finding_lines
from schedproof.specs.text.prose import printable
from schedproof.writers.results import Result

_WHERE = re.compile(r"(.+?):(\d{1,9})(?::\d+)?")


class Location(NamedTuple):
    #: Relative to the working folder if it lies inside it, with forward slashes.
    file: str
    line: int = 1


@dataclass(frozen=True)
class Annotation:
    source: str
    code: str
    text: str
    #: The first is where to show it.
    locations: list[Location]
    #: What it is about, with no line number, so that it is recognised after an edit.
    subject: str


def annotations(result: Result) -> Iterator[Annotation]:
    source = result.source
    top = _location(source, 1)
    if not isinstance(result, Report):
        line = re.search(r"\bline (\d{1,9})\b", result.error.removeprefix(f"{source}: ")[:200])
        own = line and result.error.startswith(f"{source}: ")
        place = _location(source, int(line[1])) if own and line else top
        yield Annotation(source, "error", printable(result.error), [place], "")
        return
    lines = _lines_in_plan_file(result)
    for finding in result.findings:
        text = "\n".join(printable(line.removeprefix("  ")) for line in finding_lines(finding))
        places = list(dict.fromkeys(_places(source, finding, lines))) or [top]
        yield Annotation(source, finding.code, text, places[:8], " ".join(finding.tasks[:2]))
    undecided = [claim for claim in result.claims if claim.verdict is Verdict.UNKNOWN]
    if result.verdict is Verdict.UNKNOWN:
        text = "\n".join(printable(f"{c.claim} is unknown: {c.reason}") for c in undecided)
        yield Annotation(source, "unknown", text, [top], "")


def _places(source: str, finding: Finding, lines: dict[str, int]) -> Iterator[Location]:
    """A task's own `where` counts only if that file is there to be shown."""
    for task in dict.fromkeys([*finding.tasks, *finding.where]):
        where = _WHERE.fullmatch(finding.where.get(task, ""))
        if where and _is_file(where[1]):
            yield _location(where[1], int(where[2]))
        elif task in lines:
            yield _location(source, lines[task])


def _lines_in_plan_file(report: Report) -> dict[str, int]:
    from schedproof.specs.plan.file import lines_of

    tasks = {task for finding in report.findings for task in finding.tasks[:8]}
    return lines_of(Path(report.source), tasks) if tasks and _is_file(report.source) else {}


def _location(file: str, line: int) -> Location:
    path = Path(file)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return Location(path.as_posix(), max(line, 1))


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:  # such as a name that is too long
        return False
