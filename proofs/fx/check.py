"""Checks FX graphs: lowers them to a `Plan`, checks that, and answers in the graph's terms.

The first check assumes the worst of every operator whose effects are a guess, so what it proves
holds. If it fails, a second one assumes only what is known, so what that refutes is a real fault.
A claim that falls between the two is unknown.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from torch.fx import GraphModule

from schedproof.proofs.fx.findings import ALL_RANKS, reworded
from schedproof.proofs.fx.memory import with_memory_claim
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.fx.behaviour import Effects
from schedproof.specs.fx.exported import ExportedGraph
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.groups import recorded_groups
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.lowering import Lowered, Ranks, lower
from schedproof.specs.plan import Plan
from schedproof.specs.ranks.groups import Groups, check_groups
from schedproof.specs.report import Claim, Report, Verdict
from schedproof.specs.text.prose import counted, listed

_ORDER_CLAIMS = ("deadlock-free", "race-free", "dependencies", "messages")
_RANK_CLAIMS = ("deadlock-free", "messages")
_DECLARE = "state them with schedproof.declare_effects"


def check_graphs(
    graphs: Sequence[GraphModule],
    against: Sequence[GraphModule] | None,
    settings: Settings,
    *,
    groups: Groups | None = None,
    max_memory_growth: float | None = None,
) -> Report:
    """The index in each list is the rank. A list of one is a rank whose peers are unseen."""
    settings.progress("reading the graphs")
    if groups is None:
        groups = recorded_groups(graphs, against)
    compared = against is not None
    ranks = [read_graph(graph, values=compared) for graph in graphs]
    old = None if against is None else [read_graph(graph) for graph in against]
    report = check_records(ranks, old, settings, groups=groups)
    if max_memory_growth is None:
        return report
    return with_memory_claim(report, graphs, against, max_memory_growth)


def check_exported(
    graphs: Sequence[ExportedGraph],
    against: Sequence[ExportedGraph] | None,
    settings: Settings,
    *,
    groups: Groups | None = None,
    max_memory_growth: float | None = None,
) -> Report:
    if max_memory_growth is not None:
        raise InputError("max_memory_growth needs live graphs")
    old = None if against is None else [graph.records for graph in against]
    return check_records([graph.records for graph in graphs], old, settings, groups=groups)


def graphs_plan(graphs: Sequence[GraphModule], *, groups: Groups | None = None) -> Plan:
    ranks = [read_graph(graph, values=False) for graph in graphs]
    return lower(ranks, groups=groups or recorded_groups(graphs, None))[0].plan


def exported_plan(graphs: Sequence[ExportedGraph], *, groups: Groups | None = None) -> Plan:
    return lower([graph.records for graph in graphs], groups=groups)[0].plan


def check_records(
    ranks: Ranks, against: Ranks | None, settings: Settings, *, groups: Groups | None = None
) -> Report:
    _check_arguments(ranks, against, groups)

    def check(*, guesses: bool) -> tuple[Report, Lowered, Lowered | None]:
        new, old = lower(ranks, against, groups=groups, guesses=guesses)
        report = check_plan(new.plan, against=old.plan if old else None, settings=settings)
        return report, new, old

    report, new, old = check(guesses=True)
    guessed = _operators(new, lambda effects: effects.guessed)
    if guessed and not report:
        report = _without_guesses(report, check(guesses=False)[0], new, guessed)
    for claims, reason, refutations_too in _doubts(new, old):
        report = _doubted(report, claims, reason, refutations_too=refutations_too)
    return replace(
        report,
        findings=reworded(report.findings, new, old),
        assumptions=[*report.assumptions, *_assumptions(new, groups)],
        notes=[*report.notes, *_notes(new, old)],
    )


def _check_arguments(ranks: Ranks, against: Ranks | None, groups: Groups | None) -> None:
    if not ranks:
        raise InputError("there is no graph to check")
    if against is not None and len(against) != len(ranks):
        raise InputError(
            f"the subject has {counted(len(ranks), 'rank')}, but the baseline has {len(against)}"
        )
    if groups is not None:
        check_groups(groups, len(ranks))


def _operators(lowered: Lowered, chosen: Callable[[Effects], bool]) -> list[str]:
    nodes = (footprint for rank in lowered.ranks for footprint in rank)
    return list(dict.fromkeys(f.node.operator for f in nodes if chosen(f.effects)))


def _without_guesses(worst: Report, sure: Report, new: Lowered, guessed: list[str]) -> Report:
    known = set(new.plan.ids)
    named = [task for finding in worst.findings for task in finding.tasks if task in known]
    stages = {new.plan.task(task).stage for task in named}
    suspects = [operator for operator in guessed if operator in stages] or guessed
    reason = f"it depends on {listed(suspects)}, whose effects are not known; {_DECLARE}"
    claims = []
    for claim in worst.claims:
        other = sure.claim(claim.claim)
        if claim.verdict is not Verdict.PROVED and other.verdict is not Verdict.PROVED:
            claim = other
        elif claim.verdict is not Verdict.PROVED:
            claim = _unknown(claim, reason)
        claims.append(claim)
    refuted = {claim.claim for claim in claims if claim.verdict is Verdict.REFUTED}
    return replace(worst, claims=claims, findings=[f for f in sure.findings if f.claim in refuted])


def _doubts(new: Lowered, old: Lowered | None) -> Iterator[tuple[Sequence[str], str, bool]]:
    """Claims that the plan cannot settle, why, and whether their refutations are void too."""
    for doubt in new.meetings.doubts[:1]:
        yield _RANK_CLAIMS, doubt, True
    if unmodelled := _operators(new, lambda effects: effects.unmodelled):
        yield _ORDER_CLAIMS, f"{listed(unmodelled)} cannot be modelled yet", False
    if opaque := _operators(new, lambda effects: effects.opaque):
        reason = (
            f"the effects of {listed(opaque)} are not known, and may include communication; "
            f"{_DECLARE}"
        )
        # An opaque node may be the missing partner, or close a cycle. Against a baseline that did
        # work, it is enough that no rank now waits for its peers any sooner.
        if new.meetings.incomplete or old is None or not _same_communication(new, old):
            yield _RANK_CLAIMS, reason, new.meetings.incomplete


def _same_communication(new: Lowered, old: Lowered) -> bool:
    """Every rank keeps the order of its launches, and no wait has risen above one."""
    if len(new.ranks) == 1:
        return True  # `dependencies` demands this of a lone rank.
    for now, then in zip(new.ranks, old.ranks, strict=True):
        (launches, waits), (old_launches, old_waits) = _communication(now), _communication(then)
        if launches != old_launches or any(n < old_waits.get(w, 0) for w, n in waits.items()):
            return False
    return True


def _communication(nodes: Sequence[Footprint]) -> tuple[list[str], dict[str, int]]:
    """The launches in order, and how many of them stand above each wait."""
    launches: list[str] = []
    waits = {}
    for node, effects, *_ in nodes:
        if effects.launch is not None:
            launches.append(node.name)
        elif effects.wait:
            waits[node.name] = len(launches)
    return launches, waits


def _doubted(report: Report, names: Sequence[str], reason: str, *, refutations_too: bool) -> Report:
    void = (Verdict.PROVED, Verdict.REFUTED) if refutations_too else (Verdict.PROVED,)
    claims = [
        _unknown(claim, reason) if claim.claim in names and claim.verdict in void else claim
        for claim in report.claims
    ]
    if any(c.claim == "deadlock-free" and c.verdict is Verdict.UNKNOWN for c in claims):
        claims = [
            _unknown(claim, "it rests on deadlock-free, which is unknown")
            if claim.claim in ("race-free", "dependencies") and claim.verdict is Verdict.PROVED
            else claim
            for claim in claims
        ]
    findings = [f for f in report.findings if not (refutations_too and f.claim in names)]
    return replace(report, claims=claims, findings=findings)


def _unknown(claim: Claim, reason: str) -> Claim:
    return replace(claim, verdict=Verdict.UNKNOWN, engines=[], reason=reason)


def _assumptions(new: Lowered, groups: Groups | None) -> Iterator[str]:
    yield (
        "values have their traced layouts and are tensors where nothing says otherwise, "
        "and inputs share memory only where meta['val'] shows it"
    )
    if opaque := _operators(new, lambda effects: effects.opaque):
        yield (
            f"{listed(opaque)} can reach no tensor but arguments and attributes, and any "
            "communication in there is matched across ranks"
        )
    if not new.meetings.seats:
        return
    yield "the caller waits for any result that is returned in flight"
    yield "process groups progress independently, and .item() waits for no transfer"
    if new.meetings.point_to_point:
        yield "a send or receive in flight holds up no other; on NCCL, batch those that cross"
    if len(new.ranks) == 1:
        yield f"the other ranks launch what matches this one; {ALL_RANKS} checks that"
    elif groups is None:
        yield "a group's members are the ranks that name it"
    if unsized := list(dict.fromkeys(new.meetings.unsized)):
        yield f"the ranks agree on the sizes of {listed(unsized)}, which the graphs leave open"


def _notes(new: Lowered, old: Lowered | None) -> Iterator[str]:
    for stranger in list(dict.fromkeys(new.meetings.strangers.values()))[:1]:
        yield f"{stranger}: every rank must create every group, in the same order"
    if old is None:
        yield (
            "with no baseline, a swap of two writes, random draws or look-alike collectives "
            "cannot be seen: pass against="
        )
        return
    shared = len(set(new.plan.ids) & set(old.plan.ids))
    if 2 * shared < len(old.plan):
        yield (
            f"only {shared:,} of the baseline's {len(old.plan):,} tasks are found by name. "
            "Tracing again renames nodes: compare with a snapshot taken before the pass"
        )
