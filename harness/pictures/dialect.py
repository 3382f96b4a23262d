"""How a picture writes the checker's names, so that they are those of the user's file."""

import re
from collections.abc import Iterable
from dataclasses import replace

from schedproof.specs.pipeline.actions import OLD_FULL
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.specs.report import Report

_BACKWARD = re.compile(r"(?<=\d)[IB](?=\d)")
_OLDER = {"I": "B", "B": OLD_FULL}


class Dialect:
    """Leaves every name as it is."""

    def text(self, text: str) -> str:
        return text

    def stage(self, stage: str) -> str:
        return stage

    def all(self, texts: Iterable[str]) -> list[str]:
        return list(texts)

    def report(self, report: Report) -> Report:
        """For reading only: its evidence still has the checker's names."""
        return report


class OlderDialect(Dialect):
    """Takes back the pipeline reader's translation: 3I0 is 3B0 again, and 3B0 is 3BW0."""

    def text(self, text: str) -> str:
        return _BACKWARD.sub(lambda kind: _OLDER[kind[0]], text)

    def stage(self, stage: str) -> str:
        return _OLDER.get(stage, stage)

    def all(self, texts: Iterable[str]) -> list[str]:
        return list(map(self.text, texts))

    def report(self, report: Report) -> Report:
        findings = [
            replace(
                finding,
                tasks=self.all(finding.tasks),
                message=self.text(finding.message),
                witness=self.all(finding.witness),
                where=self._places(finding.where),
                hint=self.text(finding.hint),
            )
            for finding in report.findings
        ]
        warnings = [
            replace(warning, message=self.text(warning.message), where=self._places(warning.where))
            for warning in report.warnings
        ]
        notes = [*report.notes, "this picture names the actions as that file does, with B and BW"]
        return replace(report, findings=findings, warnings=warnings, notes=notes)

    def _places(self, where: dict[str, str]) -> dict[str, str]:
        return {self.text(name): place for name, place in where.items()}


def dialect_of(schedule: object) -> Dialect:
    older = isinstance(schedule, PipelineSchedule) and schedule.origin.older_dialect
    return OlderDialect() if older else Dialect()
