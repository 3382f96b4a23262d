"""Checks an MSCCL algorithm in every form in which the runtime may run it.

A file serves calls in place, out of place or both, and a large call makes the runtime cut messages
into pieces that fit a slot. Each form is a plan, and a claim is proved only if it holds in each.
The runtime's limits on the numbers of blocks, steps and channels are left out.
"""

from collections import Counter
from dataclasses import replace

from schedproof.proofs.msccl.collective import CLAIM, check_collective
from schedproof.proofs.msccl.slots import slots_note
from schedproof.proofs.msccl.wording import AlgorithmWording
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend, withdraw
from schedproof.specs.msccl.algorithm import SLOT_BYTES, Algorithm
from schedproof.specs.msccl.collectives import DEFINED
from schedproof.specs.msccl.lowering import Lowering
from schedproof.specs.plan import Plan
from schedproof.specs.report import Report, Verdict, conjunction
from schedproof.specs.text.prose import counted

#: The largest `cnt` that is cut. Each piece size is a plan, so a huge one must not be.
_MOST_CUT = 128
#: The most tasks that cutting may add, over all piece sizes.
_MOST_PIECES = 2_000_000
#: The claims that are not proved if the runtime may run something other than the plans.
_ABOUT_RUNS = ("deadlock-free", "race-free", "dependencies", CLAIM)


def algorithm_plan(algorithm: Algorithm) -> Plan:
    """The plan of whole steps; in place, if the algorithm serves such calls."""
    return Lowering(algorithm, algorithm.placements[0], algorithm.slots).plan


def check_algorithm(algorithm: Algorithm, against: Algorithm | None, settings: Settings) -> Report:
    uncut = _why_uncut(algorithm)
    reports: list[Report] = []
    for in_place in algorithm.placements:
        baseline = Lowering(against, in_place, against.slots).plan if against else None
        for cut in (None, *(() if uncut else algorithm.cuts())):
            lowering = Lowering(algorithm, in_place, algorithm.slots, cut)
            # One second opinion is enough: there can be dozens of cuts.
            alone = cut is not None and settings.engine == "auto"
            chosen = replace(settings, engine="graph") if alone else settings
            reports.append(_checked(lowering, None if cut else baseline, chosen, reports))
            if reports[-1].claim("deadlock-free").verdict is Verdict.REFUTED:
                break
    report = conjunction(reports) if len(reports) > 1 else replace(reports[0], source="")
    # A claim may quote its premise's verdict in one form, and another form has a worse one.
    report = amend(report, [])
    if doubt := _why_unconnected(algorithm) or uncut:
        report = withdraw(report, _ABOUT_RUNS, doubt)
    return replace(
        report,
        assumptions=[*_assumptions(algorithm), *report.assumptions],
        notes=[*report.notes, *_numbering_notes(algorithm)],
    )


def _checked(
    lowering: Lowering, baseline: Plan | None, settings: Settings, earlier: list[Report]
) -> Report:
    """The report on one form, without the kinds of fault that an earlier form has shown."""
    wording = AlgorithmWording(lowering)
    report = check_plan(lowering.plan, against=baseline, settings=settings, wording=wording)
    settings.progress("replay: collective")
    # A cut cannot save a result that is not proved of whole steps.
    lost = lowering.cut and any(
        claim.claim == CLAIM and claim.verdict is not Verdict.PROVED
        for each in earlier
        for claim in each.claims
    )
    result = Report(claims=[]) if lost else check_collective(lowering, report)
    shown = {finding.code for each in earlier for finding in each.findings}
    findings = [f for f in report.findings + result.findings if f.code not in shown]
    notes = report.notes + result.notes
    if any(finding.code == "deadlock" for finding in findings):
        notes += filter(None, [slots_note(lowering)])
    form = f"the {lowering.call}"
    if lowering.cut:
        form += f" with messages cut to {counted(lowering.cut, 'chunk')}"
    return replace(
        report,
        source=form,
        claims=report.claims + result.claims,
        findings=findings,
        assumptions=report.assumptions + result.assumptions,
        warnings=report.warnings + result.warnings,
        notes=[note for note in notes if all(note not in each.notes for each in earlier)],
    )


def _why_uncut(algorithm: Algorithm) -> str | None:
    """Why the cuts that the runtime may make are too many to check, if they are."""
    cuts, longest = algorithm.cuts(), algorithm.longest_message
    counts = Counter(step.count for step in algorithm.steps() if step.sends or step.receives)
    if cuts and longest > _MOST_CUT:
        limit = f"steps are cut only up to cnt={_MOST_CUT}"
    elif sum((cnt - 1) // cut * n for cut in cuts for cnt, n in counts.items()) > _MOST_PIECES:
        limit = f"cutting the steps would add more than {_MOST_PIECES:,} tasks"
    else:
        return None
    return f"a step with cnt={longest} may not fit one slot, and {limit}; lower cnt or maxBytes"


def _why_unconnected(algorithm: Algorithm) -> str | None:
    if algorithm.channels is None:
        return None
    for block in algorithm.blocks:
        link = block.outgoing or block.incoming
        used = any(step.sends or step.receives for step in block.steps)
        if link and used and link.channel >= algorithm.channels:
            return (
                f"{block.name} uses chan={link.channel}, but the runtime connects only the "
                f"channels below nchannels={algorithm.channels}; raise nchannels"
            )
    return None


def _assumptions(algorithm: Algorithm) -> list[str]:
    fit = "a larger step is cut into pieces that fit" if algorithm.cuts() else "each step fits one"
    lines = [
        f"the transport is the runtime's {algorithm.protocol} protocol: a connection has "
        f"{algorithm.slots} slots of {SLOT_BYTES[algorithm.protocol] // 1024:,} KiB, and {fit}"
    ]
    if True in algorithm.placements and algorithm.collective not in DEFINED:
        lines.append("in place, the buffers i and o start at the same address")
    return lines


def _numbering_notes(algorithm: Algorithm) -> list[str]:
    odd = [step for step in algorithm.steps() if step.type != "nop" and step.label != step.number]
    if not odd:
        return []
    return [
        f'the step at line {odd[0].line} has s="{odd[0].label}", but the runtime numbers steps by '
        f"position, so deps knows it as {odd[0].number}"
    ]
