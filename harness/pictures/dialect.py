"""How a picture writes the checker's names, so that they are those of the user's file."""

from collections.abc import Iterable
from dataclasses import replace

from schedproof.specs.pipeline.actions import OLDER_KINDS, in_older_dialect
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.specs.report import Finding, Report
from schedproof.specs.text.places import Quote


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
        return in_older_dialect(text)

    def stage(self, stage: str) -> str:
        return OLDER_KINDS.get(stage, stage)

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
                quotes=self._quotes(finding.quotes),
                hint=self._hint(finding),
            )
            for finding in report.findings
        ]
        warnings = [
            replace(
                warning,
                message=self.text(warning.message),
                where=self._places(warning.where),
                quotes=self._quotes(warning.quotes),
            )
            for warning in report.warnings
        ]
        notes = [*report.notes, "this picture names the actions as that file does, with B and BW"]
        return replace(report, findings=findings, warnings=warnings, notes=notes)

    def _hint(self, finding: Finding) -> str:
        """Its edits, which follow the last colon, have the file's names already."""
        if not finding.edits:
            return self.text(finding.hint)
        cause, colon, edits = finding.hint.rpartition(": ")
        return self.text(cause) + colon + edits

    def _quotes(self, quotes: Iterable[Quote]) -> tuple[Quote, ...]:
        return tuple(quote._replace(name=self.text(quote.name)) for quote in quotes)

    def _places(self, where: dict[str, str]) -> dict[str, str]:
        return {self.text(name): place for name, place in where.items()}


def dialect_of(schedule: object) -> Dialect:
    older = isinstance(schedule, PipelineSchedule) and schedule.origin.older_dialect
    return OlderDialect() if older else Dialect()
