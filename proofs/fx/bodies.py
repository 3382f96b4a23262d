"""Checks each body as a graph of its own, and makes its verdicts part of the whole graph's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from schedproof.specs.claims import amend, withdraw
from schedproof.specs.evidence import Overtaking
from schedproof.specs.fx.alike import DistinctGraph
from schedproof.specs.fx.bodies import Body, bodies_to_check
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.report import Finding, Report, Verdict
from schedproof.specs.text.prose import listed


def with_bodies(
    report: Report,
    graphs: Sequence[DistinctGraph],
    against: Sequence[DistinctGraph] | None,
    check: Callable[[Body], Report],
    *,
    apart: bool,
) -> Report:
    """`report` is about these ranks, and took each body for its baseline's."""
    first_ranks: dict[tuple[DistinctGraph, DistinctGraph | None], int] = {}
    for rank, graph in enumerate(graphs):
        first_ranks.setdefault((graph, against[rank] if against else None), rank)
    names = []
    for (new, old), rank in first_ranks.items():
        for body in bodies_to_check(new.records, old.records if old else None, apart=apart):
            inner = _doubted(check(body), body, alone=len(graphs) == 1)
            names.append(prefix(rank, len(graphs)) + body.name)
            report = _merged(report, inner, names[-1])
    notes = [f"checked as a graph of its own: {listed(names)}"] if names else []
    return replace(report, notes=[*report.notes, *notes])


def _doubted(report: Report, body: Body, *, alone: bool) -> Report:
    if node := body.tangled():
        reason = (
            f"the place of {node} matters if the body's operands share memory, with each other "
            "or with what else it can reach, or if its meta['val'] has their layouts wrong, and "
            "that may be so"
        )
        report = withdraw(report, ["race-free", "dependencies"], reason)
    if alone or not body.launches():
        return report
    reason = "its launches are not matched across ranks; inline it, as run_decompositions() does"
    report = withdraw(report, ["deadlock-free", "messages"], reason)
    # A new order of launches is wrong for one rank, and may be right if every rank has it.
    broken = [finding.evidence for finding in report.findings if finding.claim == "dependencies"]
    if broken and all(isinstance(each, Overtaking) and each.conflict is None for each in broken):
        return withdraw(report, ["dependencies"], reason, refutations=True)
    return report


def _merged(outer: Report, inner: Report, name: str) -> Report:
    refuted = [
        replace(claim, covered=outer.claim(claim.claim).covered)
        for claim in inner.claims
        if claim.verdict is Verdict.REFUTED
    ]
    report = amend(outer, refuted, [_inside(finding, name) for finding in inner.findings])
    for claim in inner.claims:
        if claim.verdict is Verdict.UNKNOWN:
            reason = f"in {name}, {claim.reason}"
            report = withdraw(report, [claim.claim], reason)
    return replace(
        report,
        assumptions=list(dict.fromkeys([*report.assumptions, *inner.assumptions])),
        notes=[*report.notes, *(f"in {name}, {n}" for n in inner.notes if n not in report.notes)],
        warnings=[
            *report.warnings,
            *(replace(each, message=f"in {name}, {each.message}") for each in inner.warnings),
        ],
    )


def _inside(finding: Finding, name: str) -> Finding:
    """Its evidence is about the body's plan, which no picture shows."""
    return replace(
        finding,
        tasks=[f"{name}.{task}" for task in finding.tasks],
        message=f"in {name}, {finding.message}",
        where={f"{name}.{task}": line for task, line in finding.where.items()},
        evidence=None,
    )
