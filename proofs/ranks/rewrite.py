"""Checks one rank after a pass that adds or removes operators, such as bucketing.

That comes down to ordinary checks. The new program is checked on its own. Then both programs are
cut down to the operators that they share, and the one is checked as a reorder of the other.

Left out: whether the added operators compute what the removed ones did.
"""

from collections.abc import Collection
from dataclasses import replace

from schedproof.proofs.ranks.check import NO_BASELINE, check_under
from schedproof.proofs.ranks.transports import chosen, report_under
from schedproof.proofs.ranks.wording import ALL_RANKS
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend, withdraw
from schedproof.specs.ranks.program import Program
from schedproof.specs.ranks.shared import new_demand_on_peers, shared_parts, with_transfers_ended
from schedproof.specs.ranks.transports import Transport
from schedproof.specs.ranks.works import under
from schedproof.specs.report import Report, Verdict
from schedproof.specs.text.prose import counted, listed


def check_rewrite(
    new: Program,
    old: Program,
    settings: Settings,
    *,
    changed: Collection[str],
    transport: str = "auto",
) -> Report:
    """`changed` names the shared operators that the front end finds to compute something else."""
    return report_under(
        chosen(transport, [new], [old]),
        lambda rules: _check(rules, new, old, settings, changed),
    )


def _check(
    transport: Transport, new: Program, old: Program, settings: Settings, changed: Collection[str]
) -> Report:
    def check(program: Program, against: Program | None = None) -> Report:
        return check_under(transport, [program], [against] if against else None, settings)[0]

    now, then = ([each.name for each in side.operators()] for side in (new, old))
    shared = set(now).intersection(then)
    new, old = under(new, transport), under(old, transport)
    report = check(with_transfers_ended(new, old))
    notes = [
        f"not compared: {counted(len(names), f'{verb} node')}: {listed(names, most=12)}"
        for verb, side in (("added", now), ("removed", then))
        if (names := [name for name in side if name not in shared])
    ]
    report = replace(report, notes=[*notes, *(n for n in report.notes if n != NO_BASELINE)])
    if not shared:
        return withdraw(report, ["dependencies"], "the graphs share no node by name")
    if demand := new_demand_on_peers(new, old):
        reason = f"{demand}, and the other ranks may not be ready; check them all: {ALL_RANKS}"
        report = withdraw(report, ["deadlock-free"], reason)
    order = check(*shared_parts(new, old, changed))
    for name in ("permutation", "dependencies"):
        claim = order.claim(name)
        if claim.verdict is Verdict.REFUTED:
            shown = [(finding.claim, finding.tasks) for finding in report.findings]
            findings = [f for f in order.findings if (f.claim, f.tasks) not in shown]
            return amend(report, [claim], findings)
        if claim.verdict is Verdict.UNKNOWN:
            return withdraw(report, [name], claim.reason)
    if check(old).claim("race-free").verdict is not Verdict.PROVED:
        reason = "the baseline is not proved race-free, so defines no order"
        return withdraw(report, ["dependencies"], reason)
    own = report.claim("dependencies")
    covered = f"{own.covered}, and the order of {len(shared):,} shared nodes"
    return amend(report, [replace(own, covered=covered)])
