"""Lowers a scheduled fusion, and proves the kernel that `manual_execute` would run."""

from typing import Any

from schedproof.core.fusion.lowering import lower
from schedproof.core.fusion.ring import with_rings
from schedproof.proofs.fusion.check import check_kernel
from schedproof.proofs.fusion.ring import check_rings
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.report import Report

_ASSUMPTION = "the lowering gives each store its tensor's operator, box and operands"


def check_fusion(subject: Any, against: object, settings: Settings) -> Report:
    if against is not None:
        raise InputError("a scheduled fusion is proved on its own, and takes no baseline")
    plain = lower(getattr(subject, "fusion", subject))
    ringed = with_rings(plain)
    reports = [check_kernel(plain, settings), check_rings(plain, ringed, settings)]
    added = [f"at launch, {each.sentence}" for each in ringed.checks if each not in plain.checks]
    return Report(
        claims=[claim for report in reports for claim in report.claims],
        findings=[finding for report in reports for finding in report.findings],
        assumptions=[_ASSUMPTION, *(line for r in reports for line in r.assumptions), *added],
        notes=[note for report in reports for note in report.notes],
    )
