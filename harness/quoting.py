"""Gives a report's findings and warnings the lines that they name, for the text report to show.

A schedule from someone else may name any file as a place, so a place alone opens no file. Lines
come from the file that was checked, or from `source_lines`, as on a timeline's page. For recordings
and dumps that does read the user's scripts, within the limits of `specs/io/code_lines.py`.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from schedproof.kinds.kind import Kind
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import as_text, read_bytes
from schedproof.specs.report import Finding, Report, ReportWarning
from schedproof.specs.text.places import Excerpt, Quote

#: A deadlock may name thousands of tasks.
_MOST_TASKS = 8
_MOST_BYTES = 2**26
_LINE = re.compile(r":(\d{1,9})$")


def with_quotes(report: Report, kind: Kind[Any], schedule: object, file: str) -> Report:
    """`file` is the one that `schedule` was just read from, if any."""
    remarks: list[Finding | ReportWarning] = [*report.findings, *report.warnings]
    if not remarks:
        return report
    places = {place for remark in remarks for place in remark.where.values()}
    code = kind.source_lines(schedule) if places else {}
    numbered = {at: int(m[1]) for at in places & code.keys() if (m := _LINE.search(at))}
    excerpts = {at: Excerpt.of(line, code[at]) for at, line in numbered.items()}
    declared: dict[str, Excerpt] = {}
    if kind.is_text and (text := _text_of(file)):
        inside = re.compile(rf"{re.escape(file)}:(\d{{1,9}})(?::(\d{{1,9}}))?").fullmatch
        cells = {at: (int(m[1]), int(m[2] or 0)) for at in places if (m := inside(at))}
        found = kind.excerpts_at(text, set(cells.values()))
        excerpts |= {at: found[cell] for at, cell in cells.items() if cell in found}
        declared = kind.declarations(text, {task for each in remarks for task in _tasks(each)})

    def quotes(remark: Finding | ReportWarning) -> tuple[Quote, ...]:
        tasks = {task: declared[task] for task in _tasks(remark) if task in declared}
        return (
            *(Quote(name, at, excerpts[at]) for name, at in remark.where.items() if at in excerpts),
            *(Quote(task, f"{file}:{each.line}", each) for task, each in tasks.items()),
        )

    return replace(
        report,
        findings=[replace(finding, quotes=quotes(finding)) for finding in report.findings],
        warnings=[replace(warning, quotes=quotes(warning)) for warning in report.warnings],
    )


def _tasks(remark: Finding | ReportWarning) -> list[str]:
    return list((remark.tasks if isinstance(remark, Finding) else remark.shown_at)[:_MOST_TASKS])


def _text_of(file: str) -> str:
    """Nothing for a pipe, which cannot be read again, or for a file that is too large for this."""
    with suppress(InputError, OSError):
        if Path(file).is_file():
            return as_text(read_bytes(Path(file), max_bytes=_MOST_BYTES), errors="replace")
    return ""
