"""Lowers a scheduled fusion, and proves the kernel that `manual_execute` would run."""

from dataclasses import replace
from typing import Any

from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ring import with_rings
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.fusion.ring import check_rings
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.report import Report

_ASSUMPTION = "cache_after, cache_before and rfactor keep what the fusion computes"


def check_fusion(subject: Any, against: object, settings: Settings) -> Report:
    if against is not None:
        raise InputError("a scheduled fusion is proved on its own, and takes no baseline")
    fusion = getattr(subject, "fusion", subject)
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
    )
