"""Checks ranks after a pass that adds or removes operators, such as bucketing.

That comes down to ordinary checks. `check_rewrite` checks the new programs on their own, and pays
no heed to names. `with_shared_order` then cuts both sides down to the operators that they share,
and checks the one as a reorder of the other.

Left out: whether the added operators compute what the removed ones did. That is `same-values`.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from schedproof.proofs.ranks.check import NO_BASELINE, check_programs, check_under
from schedproof.proofs.ranks.transports import chosen, report_under
from schedproof.proofs.ranks.wording import ALL_RANKS
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend, withdraw
from schedproof.specs.ranks.groups import Groups
from schedproof.specs.ranks.peers import delayed_launches, new_demand_on_peers
from schedproof.specs.ranks.program import Program
from schedproof.specs.ranks.shared import (
    beyond_values,
    shared_parts,
    with_devices_of,
    with_transfers_ended,
    without_transfers,
)
from schedproof.specs.ranks.transports import GLOO, Transport
from schedproof.specs.ranks.works import under
from schedproof.specs.report import Report, Verdict, with_scope
from schedproof.specs.text.prose import counted, listed


def check_rewrite(
    programs: Sequence[Program],
    against: Sequence[Program],
    settings: Settings,
    *,
    groups: Groups | None = None,
    transport: str = "auto",
) -> Report:
    """The index in each list is the rank. A list of one is a rank whose peers are unseen."""
    pairs = list(zip(programs, against, strict=True))
    transports = chosen(transport, programs, against)
    ended = {
        (new, old): with_transfers_ended(with_devices_of(new, old), old, transports)
        for new, old in dict.fromkeys(pairs)
    }
    subject = [ended[pair] for pair in pairs]
    report = check_programs(subject, None, settings, groups=groups, transport=transport)
    report = replace(report, notes=[note for note in report.notes if note != NO_BASELINE])
    if len(pairs) == 1 and (delayed := delayed_launches(*pairs[0])):
        alike = f"every rank delays {listed(delayed)} behind the same buckets"
        report = with_scope(report, alike)
    for rules in transports if len(pairs) == 1 else ():
        if demand := new_demand_on_peers(under(programs[0], rules), under(against[0], rules)):
            reason = f"{demand}, and the other ranks may not be ready; check them all: {ALL_RANKS}"
            report = withdraw(report, ["deadlock-free"], reason)
    if report.claim("dependencies").verdict is not Verdict.PROVED:
        return report
    for rules in transports or [GLOO]:
        baseline = check_under(rules, against, None, settings, groups=groups)[0]
        if baseline.claim("race-free").verdict is not Verdict.PROVED:
            reason = "the baseline is not proved race-free, so defines no order"
            return withdraw(report, ["dependencies"], reason)
    return report


def with_shared_order(
    report: Report,
    programs: Sequence[Program],
    against: Sequence[Program],
    settings: Settings,
    *,
    changed: Sequence[Collection[str]],
    transport: str = "auto",
) -> Report:
    """For each rank, `changed` names the shared operators that now compute something else."""
    report, shared = _with_names_listed(report, programs, against, "not compared")
    if not shared:
        return withdraw(report, ["dependencies"], "the graphs share no node by name")
    order = _order(list(zip(programs, against, strict=True)), changed, settings, transport)
    if (failed := _with_fault(report, order)) is not None:
        return failed
    own = report.claim("dependencies")
    covered = f"{own.covered}, and the order of {shared:,} shared nodes"
    return amend(report, [replace(own, covered=covered)])


def with_order_beyond_values(
    report: Report,
    programs: Sequence[Program],
    against: Sequence[Program],
    settings: Settings,
    *,
    changed: Sequence[Collection[str]],
    is_state: Callable[[str], bool],
    transport: str = "auto",
) -> Report:
    """The same, for programs that are proved to compute the same values.

    That leaves the order of a lone rank's launches, and the buffers of which `is_state` holds.
    """
    report, _ = _with_names_listed(report, programs, against, "compared by value")
    pairs = list(zip(programs, against, strict=True))
    left = {pair: beyond_values(*pair, is_state) for pair in dict.fromkeys(pairs)}
    if not any(shared_parts(*sides, ())[0].instructions for sides in left.values()):
        return report  # Not even the return has kept its name, so there is no order to keep.
    order = _order([left[pair] for pair in pairs], changed, settings, transport)
    failed = _with_fault(report, order)
    return report if failed is None else failed


def _with_names_listed(
    report: Report, programs: Sequence[Program], against: Sequence[Program], fate: str
) -> tuple[Report, int]:
    """With notes on the names that only one side has. The number counts those that both have."""
    now, then = (
        dict.fromkeys(each.name for program in dict.fromkeys(side) for each in program.operators())
        for side in (programs, against)
    )
    notes = [
        f"{fate}: {counted(len(names), f'{verb} node')}: {listed(names, most=12)}"
        for verb, side, other in (("added", now, then), ("removed", then, now))
        if (names := [name for name in side if name not in other])
    ]
    return replace(report, notes=[*notes, *report.notes]), len(now.keys() & then.keys())


def _order(
    pairs: Sequence[tuple[Program, Program]],
    changed: Sequence[Collection[str]],
    settings: Settings,
    transport: str,
) -> Report:
    """The report on the shared operators, as a reorder."""
    edits = dict(zip(pairs, changed, strict=True))

    def check(rules: Transport) -> Report:
        parts = {
            pair: shared_parts(under(pair[0], rules), under(pair[1], rules), edit)
            for pair, edit in edits.items()
        }
        if len(pairs) > 1:  # All peers are seen, so launches need keep no order of their own.
            parts = {p: (without_transfers(a), without_transfers(b)) for p, (a, b) in parts.items()}
        new, old = zip(*(parts[pair] for pair in pairs), strict=True)
        return check_under(rules, new, old, settings)[0]

    programs, against = zip(*pairs, strict=True)
    return report_under(chosen(transport, programs, against), check)


def _with_fault(report: Report, order: Report) -> Report | None:
    """None if the shared operators are in order."""
    for name in ("permutation", "dependencies"):
        claim = order.claim(name)
        if claim.verdict is Verdict.REFUTED:
            shown = [(finding.claim, finding.tasks) for finding in report.findings]
            findings = [f for f in order.findings if (f.claim, f.tasks) not in shown]
            return amend(report, [claim], findings)
        if claim.verdict is Verdict.UNKNOWN:
            return withdraw(report, [name], claim.reason)
    return None
