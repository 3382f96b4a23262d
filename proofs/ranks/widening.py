"""A fault that rests on a widened access makes a claim unknown, and never refutes it.

The first check takes each access at its widest, so what it proves holds. If it fails, a second one
takes only what is surely touched, so what that refutes is a real fault. A claim that falls between
the two is unknown, and names the fact that would decide it.
"""

from collections.abc import Iterator
from dataclasses import replace

from schedproof.specs.claims import amend, unknown
from schedproof.specs.evidence import Misfit, Misfits, Overtaking
from schedproof.specs.ranks.lowering import Lowered, prefix
from schedproof.specs.ranks.program import TRANSFER
from schedproof.specs.report import Claim, Finding, Report, Verdict


def may_rest_on_widening(report: Report, new: Lowered) -> bool:
    """Whether the second check could say anything else than `report`."""
    undecided = any(_is_undecided(claim) for claim in report.claims)
    if not (undecided or any(map(_rests_on_accesses, report.findings))):
        return False
    return any(rank.ranges.causes or rank.plan.doubts for rank in new.ranks)


def without_widening(widest: Report, surest: Report, new: Lowered, old: Lowered | None) -> Report:
    doubtful = list(filter(_rests_on_accesses, widest.findings))
    claims, findings = [], []
    for claim in widest.claims:
        if claim.verdict is Verdict.PROVED:
            continue
        sure = surest.claim(claim.claim)
        own = [finding for finding in widest.findings if finding.claim == claim.claim]
        if sure.verdict is Verdict.REFUTED:
            claims.append(replace(sure, covered=claim.covered))
            findings += [finding for finding in surest.findings if finding.claim == claim.claim]
        elif standing := [finding for finding in own if not _rests_on_accesses(finding)]:
            findings += standing
        elif own or (doubtful and _is_undecided(claim) and sure.verdict is Verdict.PROVED):
            reason = f"it depends on {_cause((own or doubtful)[0], new, old)}"
            claims.append(replace(unknown(claim.claim, reason), covered=claim.covered))
    return amend(replace(widest, findings=[]), claims, findings)


def _is_undecided(claim: Claim) -> bool:
    """It was checked, and is unknown. A baseline that seems to race makes it so."""
    return claim.verdict is Verdict.UNKNOWN and claim.unmet is None


def _rests_on_accesses(finding: Finding) -> bool:
    match finding.evidence:
        case Overtaking(conflict=conflict, held=held):
            return conflict is not None or held.task.endswith(TRANSFER)
        case Misfits(how=how):
            return how is Misfit.CHANGED
    return False


def _cause(finding: Finding, new: Lowered, old: Lowered | None) -> str:
    # The shortest names one operator, where another may list them all.
    causes = list(_causes(finding, new)) or list(_causes(finding, old) if old else ())
    others = (c for rank in new.ranks for c in (*rank.ranges.causes, *rank.plan.doubts.values()))
    return min(causes or others, key=len)


def _causes(finding: Finding, lowered: Lowered) -> Iterator[str]:
    """Why those accesses of the finding's tasks are widened that it is about."""
    evidence = finding.evidence
    assert evidence is not None
    conflict = evidence.conflict if isinstance(evidence, Overtaking) else None
    for task in evidence.tasks:
        rank, role = lowered.find(task)
        doubts = lowered.ranks[rank].plan.doubts
        if role and role.transfer and role.operator.name in doubts:
            yield doubts[role.operator.name]
        for place, _ in role.accesses if role else ():
            buffer = prefix(rank, len(lowered.ranks)) + place.buffer
            widening = lowered.ranks[rank].ranges.widening(place)
            if widening and (conflict is None or conflict.buffer == buffer):
                yield widening.cause
