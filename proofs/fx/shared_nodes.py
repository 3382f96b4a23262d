"""Holds the nodes that a rewrite has kept, by name, to what they did in the baseline.

A name is weak evidence: tracing again renumbers nodes, and a sound pass may change one. So once
`same-values` is proved, names decide only what values cannot show. Until then they are all there
is, and `checked` lets an output through on their word alone.
"""

from collections.abc import Sequence

from schedproof.proofs.ranks.rewrite import with_order_beyond_values, with_shared_order
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import withdraw
from schedproof.specs.fx.alike import DistinctGraph
from schedproof.specs.fx.changes import NodeChanges, is_state, node_changes, share_a_call
from schedproof.specs.fx.readings import with_bodies_of
from schedproof.specs.report import Report, Verdict
from schedproof.specs.text.prose import listed


def with_shared_nodes(
    report: Report,
    graphs: Sequence[DistinctGraph],
    against: Sequence[DistinctGraph],
    settings: Settings,
    *,
    transport: str,
) -> Report:
    """`report` has the other claims about these ranks. Bodies count as unchanged."""
    pairs = list(zip(graphs, against, strict=True))
    changes: dict[tuple[DistinctGraph, DistinctGraph], NodeChanges] = {
        (new, old): node_changes(with_bodies_of(new.records, old.records), old.records)
        for new, old in dict.fromkeys(pairs)
    }
    after, before = ([graph.program for graph in side] for side in (graphs, against))
    if any(c.claim == "same-values" and c.verdict is Verdict.PROVED for c in report.claims):
        changed = [changes[pair].beyond_values for pair in pairs]
        return with_order_beyond_values(
            report, after, before, settings, changed=changed, is_state=is_state, transport=transport
        )
    changed = [changes[pair].changed for pair in pairs]
    report = with_shared_order(
        report, after, before, settings, changed=changed, transport=transport
    )
    if not all(share_a_call(new.records, old.records) for new, old in changes):
        return withdraw(report, ["dependencies"], "the graphs share no operator node by name")
    if in_place := sorted({name for each in changes.values() for name in each.reinplaced}):
        reason = f"the pass has put {listed(in_place)} in place, which only same-values can judge"
        return withdraw(report, ["dependencies"], reason)
    return report
