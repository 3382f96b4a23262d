"""Checks the output of a pass that adds or removes nodes, such as bucketing.

The new graph is proved on its own. The nodes that both graphs have must compute the same, and keep
the order that their conflicts, data edges and launches had in the baseline.

Left out: whether the added nodes compute what the removed ones did.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.fx import GraphModule

from schedproof.proofs.fx.check import check_records
from schedproof.proofs.fx.findings import reworded
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.lowering import Lowered, lower
from schedproof.specs.fx.records import TRANSFER, NodeRecord, Ref
from schedproof.specs.plan.columns import Accesses, Needs
from schedproof.specs.report import Claim, Finding, Report, Verdict, worst
from schedproof.specs.text.prose import clipped, counted, listed


def check_shared_nodes(graph: GraphModule, against: GraphModule, settings: Settings) -> Report:
    new, old = read_graph(graph), read_graph(against)
    now, then = ({node.name: node for node in nodes} for nodes in (new, old))
    added, removed = ([name for name in a if name not in b] for a, b in ((now, then), (then, now)))
    report = check_records([new], None, settings)
    notes = [
        f"not compared: {counted(len(names), f'{verb} node')}: {listed(names, most=12)}"
        for verb, names in (("added", added), ("removed", removed))
        if names
    ]
    report = replace(report, notes=[*notes, *(n for n in report.notes if "no baseline" not in n)])
    shared = [name for name in now if name in then]
    unshared = {*added, *removed}
    if changed := [name for name in shared if not _alike(then[name], now[name], unshared)]:
        return _with_changed(report, [(then[name], now[name]) for name in changed])
    if report.claim("dependencies").verdict is not Verdict.PROVED:
        return report
    if not any(now[name].kind.startswith("call") for name in shared) and any(
        node.kind.startswith("call") for node in old
    ):
        return _with(report, _unknown("the graphs share no operator node by name"))
    if check_records([old], None, settings).claim("race-free").verdict is not Verdict.PROVED:
        return _with(report, _unknown("the baseline is not proved race-free, so defines no order"))
    order = _order(new, old, settings, guesses=True)
    claim = order.claim("dependencies")
    if claim.verdict is Verdict.REFUTED:
        order = _order(new, old, settings, guesses=False)
        if order.claim("dependencies").verdict is not Verdict.REFUTED:
            return _with(report, _unknown("it rests on a guess at some operator's effects"))
    covered = (
        f"{report.claim('dependencies').covered}, and the order of {len(shared):,} shared nodes"
    )
    return _with(report, replace(claim, covered=covered), order.findings)


def _alike(old: NodeRecord, new: NodeRecord, unshared: set[str]) -> bool:
    """An argument may move off a removed node or onto an added one. Nothing else may differ."""

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Ref) and isinstance(b, Ref):
            return a == b or a.name in unshared or b.name in unshared
        if isinstance(a, list | tuple) and isinstance(b, list | tuple):
            return len(a) == len(b) and all(map(same, a, b))
        if isinstance(a, dict) and isinstance(b, dict):
            return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
        return repr(a) == repr(b)

    return (old.kind, old.target, old.detail) == (new.kind, new.target, new.detail) and same(
        (old.args, dict(old.kwargs)), (new.args, dict(new.kwargs))
    )


def _order(
    new: list[NodeRecord], old: list[NodeRecord], settings: Settings, *, guesses: bool
) -> Report:
    """The new plan's queues and waits, held to what either plan says of the shared tasks."""
    now, then = lower([new], [old], guesses=guesses)
    assert then is not None
    plan, baseline = now.plan, then.plan
    index = {id: task for task, id in enumerate(plan.ids)}
    twin = np.array([index.get(id, -1) for id in baseline.ids])
    # A transfer runs between its launch and its wait, so right after its launch is one such order.
    names = (node.name + suffix for node, *_ in then.ranks[0] for suffix in ("", TRANSFER))
    serial = np.array([index[name] for name in names if name in index], np.int64)

    task, buffer, *rest = baseline.accesses
    theirs = np.stack([twin[task], buffer, *rest])
    task, buffer, *rest = plan.accesses
    ours = np.stack([task, buffer + len(baseline.buffers), *rest])
    accesses = np.concatenate([theirs, ours], axis=1)
    pairs = [*_launch_order(then, index), *_ended(now, then, index)]
    added = np.array(pairs, np.int64).reshape(-1, 2).T
    needs = np.concatenate([twin[np.stack(baseline.needs)], added], axis=1)
    demands = replace(
        plan,
        buffers=[*baseline.buffers, *plan.buffers],
        accesses=Accesses(*accesses[:, np.isin(accesses[0], serial)]),
        needs=Needs(*needs[:, (needs >= 0).all(axis=0)]),
    )
    everything = np.concatenate([serial, np.setdiff1d(np.arange(len(plan)), serial)])
    report = check_plan(demands, serial=everything, settings=settings)
    findings = [
        replace(finding, message=finding.message.replace("the serial order", "the baseline"))
        for finding in report.findings
        if finding.claim == "dependencies"
    ]
    return replace(report, findings=reworded(findings, now, then))


def _launch_order(baseline: Lowered, index: dict[str, int]) -> list[tuple[int, int]]:
    """No shared launch or wait may pass above an earlier shared launch: the peers are unseen."""
    pairs: list[tuple[int, int]] = []
    last = None
    for node, effects, *_ in baseline.ranks[0]:
        if node.name in index and (effects.wait or effects.launch is not None):
            pairs += [] if last is None else [(index[node.name], last)]
            last = last if effects.wait else index[node.name]
    return pairs


def _ended(new: Lowered, baseline: Lowered, index: dict[str, int]) -> list[tuple[int, int]]:
    """A caller that had no transfer to wait for is given none."""
    if baseline.left_in_flight:
        return []
    outputs = [index[node.name] for node, *_ in new.ranks[0] if node.kind == "output"]
    added = sorted(new.left_in_flight.difference(baseline.plan.ids))
    return [(output, index[task]) for output in outputs for task in added]


def _with_changed(report: Report, pairs: Sequence[tuple[NodeRecord, NodeRecord]]) -> Report:
    names = [new.name for _, new in pairs]
    finding = Finding(
        code="changed-task",
        claim="permutation",
        tasks=names[:100],
        message=f"the pass kept {listed(names)}, but changed an operator or an argument",
        count=len(names),
        witness=[
            f"{node.name}: op {verb} {clipped(node.computation(), 400)}"
            for verb, node in zip(("was", "is "), pairs[0], strict=True)
        ],
    )
    permutation = replace(report.claim("permutation"), verdict=Verdict.REFUTED)
    skipped = _unknown("not checked: it rests on permutation, which is refuted")
    return _with(_with(report, permutation, [finding]), skipped)


def _unknown(reason: str) -> Claim:
    return Claim(claim="dependencies", verdict=Verdict.UNKNOWN, reason=reason)


def _with(report: Report, claim: Claim, findings: Sequence[Finding] = ()) -> Report:
    claims = [
        claim
        if own.claim == claim.claim and worst([own.verdict, claim.verdict]) is claim.verdict
        else own
        for own in report.claims
    ]
    return replace(report, claims=claims, findings=[*report.findings, *findings])
