"""Scheduled fusions. The proof is of the kernel that `manual_execute` would run."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from schedproof.kinds.kind import Kind
from schedproof.specs.errors import InputError
from schedproof.specs.report import Report

if TYPE_CHECKING:
    from schedproof.core.fusion.definition import FusionDefinition
    from schedproof.kinds.options import Given
    from schedproof.proofs.settings import Settings
    from schedproof.specs.fusion.tensors import Fusion

_ASSUMPTION = "cache_after, cache_before and rfactor keep what the fusion computes"


class FusionKind(Kind["Fusion | FusionDefinition"]):
    name = "scheduled fusion"
    if_unknown = (
        "no option changes this; undo the latest scheduling steps until it is proved, to find "
        "the one that cannot be followed"
    )
    objects = "a FusionDefinition"

    def recognise(self, value: object) -> Fusion | FusionDefinition | None:
        if "schedproof.specs.fusion.tensors" in sys.modules:
            from schedproof.specs.fusion.tensors import Fusion

            if isinstance(value, Fusion):
                return value
        if "schedproof.core.fusion.definition" in sys.modules:
            from schedproof.core.fusion.definition import FusionDefinition

            if isinstance(value, FusionDefinition):
                return value
        return None

    def check(
        self,
        subject: Fusion | FusionDefinition,
        against: Fusion | FusionDefinition | None,
        settings: Settings,
        given: Given,
    ) -> Report:
        from schedproof.core.fusion.lowering import lower
        from schedproof.core.fusion.ring import with_rings
        from schedproof.proofs.fusion.check import check_kernel
        from schedproof.proofs.fusion.ring import check_rings
        from schedproof.specs.fusion.tensors import Fusion

        if against is not None:
            raise InputError("a scheduled fusion is proved on its own, and takes no baseline")
        fusion = subject if isinstance(subject, Fusion) else subject.fusion
        plain = lower(fusion)
        ringed = with_rings(plain)
        # Rings add launch checks, and some launch must pass them all.
        launched = replace(plain, checks=ringed.checks)
        reports = [check_kernel(launched, settings, fusion), check_rings(plain, ringed, settings)]
        return Report(
            claims=[claim for report in reports for claim in report.claims],
            findings=[finding for report in reports for finding in report.findings],
            assumptions=[_ASSUMPTION, *(line for r in reports for line in r.assumptions)],
            notes=[note for report in reports for note in report.notes],
            warnings=[warning for report in reports for warning in report.warnings],
        )
