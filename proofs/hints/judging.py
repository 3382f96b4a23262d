"""Whether some edits have removed a finding and added none, by the reports before and after.

A report shows one pair of tasks for each cause, and one deadlock however many there are. So any
finding that the first report lacks counts as added: it may be the old fault under other names, or
one that the edits made. And a claim that is still unchecked, as behind a deadlock, may hide a fault
that the edits made, so whatever keeps it unchecked has to be mended as well.
"""

from collections import Counter

from schedproof.proofs.copies import identity
from schedproof.proofs.plan.check import MOST_FINDINGS
from schedproof.specs.report import Finding, Report, Verdict


def works(target: Finding, before: Report, after: Report) -> bool:
    return not in_the_way(target, before, after) and _is_decided(before, after)


def in_the_way(target: Finding, before: Report, after: Report) -> list[Finding]:
    """The findings of `after` that further edits would have to remove."""
    # A race and a broken dependency of the same two tasks are one fault.
    others = {
        identity(each): each.count
        for each in before.findings
        if each is not target and not (each.tasks and set(each.tasks) == set(target.tasks))
    }
    hiding = {claim.unmet[0] for claim in after.claims if claim.unmet}
    shown = Counter(each.claim for each in after.findings)
    hiding |= {claim for claim, count in shown.items() if count >= MOST_FINDINGS}
    return [
        each
        for each in after.findings
        if each.claim in hiding or each.count > others.get(identity(each), 0)
    ]


def _is_decided(before: Report, after: Report) -> bool:
    """A claim may stay unknown only for the reason that it had, which the edits have no part in."""
    open_before = {c.claim: c.reason for c in before.claims if c.verdict is Verdict.UNKNOWN}
    return all(
        claim.claim in open_before and (claim.unmet or claim.reason == open_before[claim.claim])
        for claim in after.claims
        if claim.verdict is Verdict.UNKNOWN
    )
