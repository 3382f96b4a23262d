"""Checks an MSCCL algorithm in every form in which the runtime may run it.

A file serves calls in place, out of place or both, and a large call makes the runtime cut messages
into pieces that fit a slot. Each form is a plan, and a claim is proved only if it holds in each.
The runtime's limits on the numbers of blocks, steps and channels are left out.
"""

from dataclasses import replace

from schedproof.proofs.check import check_plan
from schedproof.proofs.msccl.collective import CLAIM, check_collective
from schedproof.proofs.msccl.findings import reworded, slots_note
from schedproof.proofs.settings import Settings
from schedproof.specs.msccl.algorithm import SLOT_BYTES, Algorithm
from schedproof.specs.msccl.collectives import DEFINED
from schedproof.specs.msccl.lowering import Lowering
from schedproof.specs.plan import Plan
from schedproof.specs.prose import counted
from schedproof.specs.report import Claim, Report, Verdict, conjunction

#: The largest `cnt` that is cut. Each piece size is a plan, so a huge one must not be.
MOST_CUT = 128


def algorithm_plan(algorithm: Algorithm) -> Plan:
    """The plan of whole steps; in place, if the algorithm serves such calls."""
    return Lowering(algorithm, algorithm.placements[0], algorithm.slots).plan


def check_algorithm(algorithm: Algorithm, against: Algorithm | None, settings: Settings) -> Report:
    cuts = algorithm.cuts()
    too_long = bool(cuts) and algorithm.longest_message > MOST_CUT
    reports: list[Report] = []
    for in_place in algorithm.placements:
        baseline = Lowering(against, in_place, against.slots).plan if against else None
        for cut in (None, *(() if too_long else cuts)):
            lowering = Lowering(algorithm, in_place, algorithm.slots, cut)
            # One second opinion is enough: there can be dozens of cuts.
            alone = cut is not None and settings.engine == "auto"
            chosen = replace(settings, engine="graph") if alone else settings
            reports.append(_checked(lowering, None if cut else baseline, chosen, reports))
            if reports[-1].claim("deadlock-free").verdict is Verdict.REFUTED:
                break
    report = conjunction(reports) if len(reports) > 1 else replace(reports[0], source="")
    return replace(
        report,
        claims=[_uncut(claim, algorithm) if too_long else claim for claim in report.claims],
        assumptions=[*_assumptions(algorithm), *report.assumptions],
        notes=[*report.notes, *_numbering_notes(algorithm)],
    )


def _checked(
    lowering: Lowering, baseline: Plan | None, settings: Settings, earlier: list[Report]
) -> Report:
    """The report on one form, without the kinds of fault that an earlier form has shown."""
    report = check_plan(lowering.plan, against=baseline, settings=settings)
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
    return Report(
        source=form,
        claims=report.claims + result.claims,
        findings=[reworded(finding, lowering) for finding in findings],
        assumptions=report.assumptions + result.assumptions,
        notes=[note for note in notes if all(note not in each.notes for each in earlier)],
    )


def _uncut(claim: Claim, algorithm: Algorithm) -> Claim:
    """What holds of whole steps is not proved of the pieces that were never checked."""
    if claim.verdict is not Verdict.PROVED or claim.claim in ("permutation", "messages"):
        return claim
    reason = (
        f"a step with cnt={algorithm.longest_message} may not fit one slot, and steps are cut only "
        f"up to cnt={MOST_CUT}; lower cnt or maxBytes"
    )
    return replace(claim, verdict=Verdict.UNKNOWN, engines=[], reason=reason)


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
    return [
        f'the step at line {step.line} has s="{step.label}", but the runtime numbers steps by '
        f"position, so deps knows it as {step.number}"
        for step in odd[:1]
    ]
