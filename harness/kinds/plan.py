"""Plans, and plan files."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FileFormat, has_suffix
from schedproof.kinds.kind import LoweredKind
from schedproof.specs.errors import InputError
from schedproof.specs.io.files import read_bytes

if TYPE_CHECKING:
    from collections.abc import Set

    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report
    from schedproof.specs.text.places import Excerpt


class PlanKind(LoweredKind["Plan"]):
    name = "plan"
    objects = "a Plan"
    is_text = True

    def recognise(self, value: object) -> Plan | None:
        from schedproof.specs.plan import Plan

        return value if isinstance(value, Plan) else None

    def check(
        self, subject: Plan, against: Plan | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.proofs.blame.check import check_plan_with_blame
        from schedproof.proofs.plan.similar_names import with_similar_names

        report = check_plan_with_blame(subject, against=against, settings=settings)
        if report.findings and not settings.verdicts_only:
            from schedproof.proofs.hints.plans import with_plan_edits

            report = with_plan_edits(report, subject, against, settings)
        return with_similar_names(report, subject)

    def lower(self, schedule: Plan, given: Given) -> Plan:
        return schedule

    def declarations(self, text: str, tasks: Set[str]) -> dict[str, Excerpt]:
        from schedproof.specs.plan.file import declarations

        return declarations(text, tasks)

    def copy(self, schedule: Plan) -> Plan:
        # A plan is immutable, but `verify` refuses an object that is its own baseline.
        return schedule.with_queues(schedule.queues)


class PlanFormat(FileFormat):
    suffix = ".json"

    def claims(self, path: Path, head: bytes, max_bytes: int) -> bool:
        from schedproof.specs.plan.file import FORMAT, declares_plan

        named = has_suffix(path, self.suffix)
        if not named and not head.lstrip().startswith(b"{"):
            return False
        if re.match(rb'\s*\{\s*"format"\s*:\s*"%b"' % FORMAT.encode(), head):
            return True
        try:
            return declares_plan(read_bytes(path, max_bytes=max_bytes))
        except InputError:
            if named or FORMAT.encode() in head:
                raise
            return False

    def read(self, path: Path, max_bytes: int) -> Plan:
        from schedproof.specs.plan.file import decode_plan

        return decode_plan(read_bytes(path, max_bytes=max_bytes))
