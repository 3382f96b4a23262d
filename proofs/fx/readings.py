"""Compares graphs with their baselines under what each of the two says of its values.

Where they disagree, one of them is stale, and neither shows which. So a proof must hold under
both. A fault is sure if the subject's own values show it, or if the baseline's do and the
subject's leave it open.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from schedproof.proofs.ranks.memory import with_memory_claim
from schedproof.specs.claims import amend, withdraw
from schedproof.specs.fx.alike import DistinctGraph, DistinctGraphs
from schedproof.specs.fx.memory import Storages
from schedproof.specs.fx.readings import first_difference, readings
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.program import Allocate, Program
from schedproof.specs.report import Report, Verdict

Graphs = Sequence[DistinctGraph]


def check_readings(
    graphs: Graphs,
    against: Graphs,
    distinct: DistinctGraphs,
    check: Callable[[Graphs, Graphs], Report],
) -> Report:
    """The index in each list is the rank. Bodies count as unchanged."""
    if len(graphs) != len(against):
        return check(graphs, against)  # which says so
    pairs = list(zip(graphs, against, strict=True))
    read = {
        (new, old): [
            (
                new if now is new.records else distinct.find(now),
                old if then is old.records else distinct.find(then),
            )
            for now, then in readings(new.records, old.records)
        ]
        for new, old in dict.fromkeys(pairs)
    }

    def checked(which: int) -> Report:
        return check([read[p][which][0] for p in pairs], [read[p][which][1] for p in pairs])

    report = checked(0)
    rank = next((rank for rank, pair in enumerate(pairs) if len(read[pair]) > 1), None)
    if rank is None or report.verdict is Verdict.REFUTED:
        return report
    node = first_difference(graphs[rank].records, against[rank].records)
    return _under_both(report, checked(-1), prefix(rank, len(pairs)) + node)


def with_memory_readings(
    report: Report,
    graphs: Sequence[tuple[DistinctGraph, Storages]],
    against: Sequence[tuple[DistinctGraph, Storages]],
    growth: float,
) -> Report:
    """Both orders have the same results, so the peaks of two sets of sizes say nothing."""
    new, old = ([graph.sized(sizes) for graph, sizes in side] for side in (graphs, against))
    differing = [rank for rank, twins in enumerate(zip(new, old, strict=True)) if _differ(*twins)]
    if not differing or report.claim("permutation").verdict is not Verdict.PROVED:
        return weighed(report, new, old, growth)
    ours, theirs = (list(new), list(old)), (list(new), list(old))
    for rank in differing:
        (graph, sizes), (baseline, old_sizes) = graphs[rank], against[rank]
        ours[1][rank] = baseline.sized(sizes)
        if old[rank].unsized:
            theirs[1][rank] = ours[1][rank]
        else:
            theirs[0][rank] = graph.sized(old_sizes)
    first, second = (weighed(report, *sides, growth) for sides in (ours, theirs))
    return _under_both(first, second, "the sizes")


def weighed(
    report: Report, programs: Sequence[Program], against: Sequence[Program], growth: float
) -> Report:
    """With the claim on memory, and with what these programs' allocations take for granted."""
    assumed = [line for each in dict.fromkeys([*programs, *against]) for line in each.assumptions]
    report = replace(report, assumptions=list(dict.fromkeys([*report.assumptions, *assumed])))
    return with_memory_claim(report, programs, against, growth)


def _differ(new: Program, old: Program) -> bool:
    def sizes(program: Program) -> dict[str, int]:
        return {e.buffer: e.size for e in program.instructions if isinstance(e, Allocate)}

    return not new.unsized and (bool(old.unsized) or sizes(new) != sizes(old))


def _under_both(ours: Report, theirs: Report, where: str) -> Report:
    """`ours` took the subject's values, and `theirs` the baseline's."""
    sure = [
        claim
        for claim in theirs.claims
        if claim.verdict is Verdict.REFUTED and ours.claim(claim.claim).verdict is Verdict.UNKNOWN
    ]
    shown = {claim.claim for claim in sure}
    report = amend(ours, sure, [each for each in theirs.findings if each.claim in shown])
    for claim in theirs.claims:
        if claim.verdict is not Verdict.PROVED:
            fault = next(
                (f.message for f in theirs.findings if f.claim == claim.claim), claim.reason
            )
            reason = (
                f"the graph and its baseline differ in meta['val'], first in {where}, and by the "
                f"baseline's, {fault}"
            )
            report = withdraw(report, [claim.claim], reason)
    return replace(
        report,
        assumptions=list(dict.fromkeys([*report.assumptions, *theirs.assumptions])),
        warnings=[*report.warnings, *(w for w in theirs.warnings if w not in report.warnings)],
    )
