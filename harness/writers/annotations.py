"""Results as a CI system wants them: one entry for each thing to act on, at a file and a line."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from schedproof.proofs.passing import open_questions, standing
from schedproof.specs.report import Finding, Report, Verdict, finding_title
from schedproof.specs.text.prose import printable
from schedproof.writers.results import SourceResult

#: `where` is text that users write in their plans, as `file:line` or `file:line:column`.
_WHERE = re.compile(r"(.+?):(\d{1,9})(?::\d+)?")
_PLACES_SHOWN = 4


class Location(NamedTuple):
    #: Relative to the repository if it lies inside it, with forward slashes.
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
    #: Whether it fails the gate. Only a warning or an accepted finding may not.
    fails: bool = True
    #: The reason for which the project accepts it, if it does.
    accepted: str = ""


def annotations(result: SourceResult, *, strict: bool) -> Iterator[Annotation]:
    """Warnings come last."""
    source = result.source
    if not isinstance(result, Report):
        place = _location(source, result.line or 1)
        yield Annotation(source, "error", printable(result.error), [place], "")
        return
    lines = _lines_in_plan_file(result)
    for finding in result.findings:
        text = "\n".join(printable(line.removeprefix("  ")) for line in finding_lines(finding))
        places = _places(source, finding.tasks, finding.where, lines)
        subject, reason = " ".join(finding.tasks[:2]), printable(finding.accepted)
        yield Annotation(source, finding.code, text, places, subject, not reason, reason)
    if standing(result) is Verdict.UNKNOWN:
        text = "\n".join(map(printable, open_questions(result)))
        yield Annotation(source, "unknown", text, [_location(source, 1)], "")
    for warning in result.warnings:
        text = printable(f"{warning.code}: {warning.message}")
        places = _places(source, warning.shown_at, warning.where, lines)
        yield Annotation(source, warning.code, text, places, warning.message, fails=strict)


def finding_lines(finding: Finding) -> Iterator[str]:
    """With no excerpts, since a CI system shows the lines itself."""
    yield f"  {finding_title(finding)}: {finding.message}"
    if finding.accepted:
        yield f"    reason: {finding.accepted}"
    yield from where_lines(finding.where)
    for step in finding.witness:
        yield f"    | {step}"
    if finding.hint:
        yield f"    hint: {finding.hint}"


def where_lines(where: Mapping[str, str]) -> list[str]:
    return [f"    {name} is at {place}" for name, place in list(where.items())[:_PLACES_SHOWN]]


def _places(
    source: str, tasks: Sequence[str], where: Mapping[str, str], lines: Mapping[str, int]
) -> list[Location]:
    """At least one. A task's own `where` counts only if that file is there to be shown."""
    places = []
    for task in dict.fromkeys([*tasks, *where]):
        own = _WHERE.fullmatch(where.get(task, ""))
        if own and _is_file(own[1]):
            places.append(_location(own[1], int(own[2])))
        elif task in lines:
            places.append(_location(source, lines[task]))
    return list(dict.fromkeys(places))[:8] or [_location(source, 1)]


def _lines_in_plan_file(report: Report) -> dict[str, int]:
    from schedproof.specs.plan.file import lines_of

    tasks = {task for finding in report.findings for task in finding.tasks[:8]}
    tasks.update(task for warning in report.warnings for task in warning.shown_at)
    return lines_of(Path(report.source), tasks) if tasks and _is_file(report.source) else {}


def _location(file: str, line: int) -> Location:
    path = Path(file)
    if os.path.lexists(file) or path.is_absolute():  # a source may be a name, such as a theorem's
        path = _in_repository(path)
    return Location(path.as_posix(), max(line, 1))


def _in_repository(path: Path) -> Path:
    """GitHub counts from the repository's root, in whichever folder the command ran."""
    here = Path.cwd()
    full = Path(os.path.normpath(here / path))
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or here)
    # A checkout may lie below the working folder, and one that was downloaded has no .git.
    root = _checkout_of(here) or _checkout_of(full) or workspace
    for spelling in (full, Path(os.path.realpath(full))):
        for base in (root, Path(os.path.realpath(root)), here):
            if spelling.is_relative_to(base):
                return spelling.relative_to(base)
    return full


def _checkout_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if os.path.lexists(each / ".git")), None)


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:  # such as a name that is too long
        return False
