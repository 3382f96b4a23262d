"""Known findings that a project accepts. `proofs/passing.py` says what that does to a gate."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase

from schedproof.proofs.passing import open_questions, standing
from schedproof.specs.errors import InputError
from schedproof.specs.report import Finding, Report, Verdict
from schedproof.specs.text.prose import clipped

_LINE = re.compile(r":\d+(:\d+)?$")


@dataclass(frozen=True)
class Acceptance:
    code: str
    #: A shell pattern for the end of a path.
    file: str
    reason: str

    def covers(self, finding: Finding, source: str) -> bool:
        """A finding that names no place lies in the file that was checked."""
        files = finding.files or [_LINE.sub("", place) for place in finding.where.values()]
        return finding.code == self.code and any(map(self._matches, files or [source]))

    def _matches(self, file: str) -> bool:
        pattern = self.file.removeprefix("./")
        path = os.path.abspath(file)  # noqa: PTH100, since a link keeps the name that it is known by
        return fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")


def acceptances(entries: object) -> tuple[Acceptance, ...]:
    """The value of `accept`, as a project's table or a caller gives it."""
    if not isinstance(entries, list | tuple):
        raise InputError(
            "accept must be a list of tables; in TOML, start each with [[tool.schedproof.accept]]"
        )
    for number, entry in enumerate(entries, 1):
        if fault := next(_faults(entry), None):
            raise InputError(f"entry {number} of accept {fault}")
    return tuple(Acceptance(**entry) for entry in entries)


def with_accepted(report: Report, accept: Sequence[Acceptance]) -> Report:
    """Marks each finding that an entry covers, and says so if that cannot pass the gate."""
    findings = []
    for finding in report.findings:
        entry = next((each for each in accept if each.covers(finding, report.source)), None)
        findings.append(replace(finding, accepted=entry.reason) if entry else finding)
    report = replace(report, findings=findings)
    if report.verdict is not Verdict.REFUTED or standing(report) is Verdict.REFUTED:
        return report
    outcome = (
        f"but the gate still fails, since {questions[0]}"
        if (questions := open_questions(report))
        else "and all else is proved"
    )
    return replace(report, notes=[f"each finding is accepted, {outcome}", *report.notes])


def used(accept: Sequence[Acceptance], report: Report) -> set[int]:
    """The indices of the entries that cover a finding."""
    return {
        index
        for index, entry in enumerate(accept)
        if any(entry.covers(finding, report.source) for finding in report.findings)
    }


def unused_notes(accept: Sequence[Acceptance], indices_used: set[int]) -> list[str]:
    return [
        f"entry {index + 1} of accept ({entry.code} in {entry.file}) matches no finding"
        for index, entry in enumerate(accept)
        if index not in indices_used
    ]


def _faults(entry: object) -> Iterator[str]:
    from schedproof.writers.codes import CODES

    keys = [each.name for each in fields(Acceptance)]
    if not isinstance(entry, Mapping):
        yield f"must be a table with code, file and reason, not {clipped(repr(entry))}"
        return
    for key in entry:
        if key not in keys:
            yield f"has the key `{key}`; it takes code, file and reason"
    for key in keys:
        if key not in entry:
            yield f"needs a `{key}`"
        elif not isinstance(entry[key], str) or not entry[key].strip():
            yield f"needs some text for its `{key}`, not {clipped(repr(entry[key]))}"
    codes = [name for name, code in CODES.items() if not code.summary.endswith("(a warning)")]
    codes = [name for name in codes if name not in ("unknown", "error")]
    if (code := entry["code"]) not in codes:
        close = difflib.get_close_matches(code, codes, n=1)
        advice = f"did you mean `{close[0]}`?" if close else "only a refutation can be accepted"
        yield f"has the code `{clipped(code)}`, which no finding has; {advice}"
    if _LINE.search(entry["file"]):
        yield "has a line number in its `file`; give only the file"
