"""Checks an MSCCL algorithm in every form in which the runtime may run it.

A file serves calls in place, out of place or both, and a large call makes the runtime cut messages
into pieces that fit a slot. Each form is a plan, and a claim is proved only if it holds in each.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from schedproof.proofs.blame import wants_blame
from schedproof.proofs.msccl.collective import CLAIM, check_collective
from schedproof.proofs.msccl.doubts import doubt_about, doubt_about_streams
from schedproof.proofs.msccl.limits import rejections
from schedproof.proofs.msccl.slots import slots_note
from schedproof.proofs.msccl.wording import AlgorithmWording
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend, withdraw
from schedproof.specs.msccl.algorithm import Algorithm
from schedproof.specs.msccl.collectives import DEFINED, NESTED, ROOTED
from schedproof.specs.msccl.lowering import Lowering
from schedproof.specs.plan import Plan
from schedproof.specs.report import Report, ReportWarning, Verdict, conjunction
from schedproof.specs.text.prose import counted, listed

#: The largest `cnt` that is cut. Each piece size is a plan, so a huge one must not be.
_MOST_CUT = 128
#: The most tasks that cutting may add, over all piece sizes.
_MOST_PIECES = 2_000_000
#: The claims that are not proved if the runtime may run something other than the plans.
_ABOUT_RUNS = ("deadlock-free", "race-free", "dependencies", CLAIM)
_NOT_IN_EVERY_BUILD = {"rcs", "rrs", "rrc", "rrcs"}
_MOST_SHOWN = 6


def algorithm_plan(algorithm: Algorithm) -> Plan:
    """The plan of whole steps; in place, if the algorithm serves such calls."""
    return Lowering(algorithm, algorithm.placements[0], algorithm.slots).plan


def check_algorithm(algorithm: Algorithm, against: Algorithm | None, settings: Settings) -> Report:
    report = _check(algorithm, against, settings)
    if against and wants_blame(report, settings):
        from schedproof.proofs.msccl.blame import with_step_blame

        of_copies = partial(_check, settings=settings.for_copies())
        report = with_step_blame(report, algorithm, against, of_copies)
    if not report.findings or settings.verdicts_only:
        return report
    from schedproof.proofs.hints.msccl import with_algorithm_edits

    return with_algorithm_edits(
        report, algorithm, lambda copy: _check(copy, against, settings.for_copies())
    )


def _check(algorithm: Algorithm, against: Algorithm | None, settings: Settings) -> Report:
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
    if doubt := doubt_about(algorithm) or uncut:
        report = withdraw(report, _ABOUT_RUNS, doubt)
    rejected = [] if report.verdict is Verdict.REFUTED else _rejected(algorithm)
    return replace(
        report,
        assumptions=[*_assumptions(algorithm), *report.assumptions],
        notes=[*report.notes, *_departure_notes(algorithm)],
        warnings=[*rejected, *report.warnings],
    )


def _checked(
    lowering: Lowering, baseline: Plan | None, settings: Settings, earlier: list[Report]
) -> Report:
    """The report on one form, without the kinds of fault that an earlier form has shown."""
    wording = AlgorithmWording(lowering)
    report = check_plan(lowering.plan, against=baseline, settings=settings, wording=wording)
    if not lowering.cut and (doubt := doubt_about_streams(lowering)):
        report = withdraw(report, ["race-free"], doubt)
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
    warned = {warning.code for each in earlier for warning in each.warnings}
    notes = report.notes + result.notes
    if not settings.verdicts_only and any(finding.code == "deadlock" for finding in findings):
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
        warnings=[w for w in report.warnings + result.warnings if w.code not in warned],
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


def _assumptions(algorithm: Algorithm) -> Iterator[str]:
    fit = "a larger step is cut into pieces that fit" if algorithm.cuts() else "each step fits one"
    yield (
        f"the transport is the runtime's {algorithm.protocol} protocol: a connection has "
        f"{algorithm.slots} slots of {algorithm.message_bytes // 1024:,} KiB, and {fit}"
    )
    if algorithm.protocol == "Simple" and algorithm.collective in ROOTED:
        yield (
            "no connection crosses a network, where RCCL's proxy would count the slots of a "
            f"{algorithm.collective} otherwise than its kernel"
        )
    if algorithm.protocol == "LL" and any(step.type == "s" for step in algorithm.steps()):
        yield "all threads of a tb end a send before it goes on, although LL has no barrier there"
    if types := sorted({step.type for step in algorithm.steps()} & _NOT_IN_EVERY_BUILD):
        yield (
            f"the runtime is built with steps of type {listed(types)}; "
            "RCCL's stock build fails each call that needs them"
        )
    if True in algorithm.placements and algorithm.collective not in (*DEFINED, *NESTED):
        yield "in place, the buffers i and o start at the same address"


def _departure_notes(algorithm: Algorithm) -> list[str]:
    notes = [str(remark) for remark in algorithm.departures[:_MOST_SHOWN]]
    if hidden := len(algorithm.departures[_MOST_SHOWN:]):
        notes.append(f"the runtime departs from the file in {counted(hidden, 'more place')}")
    steps = (step for step in algorithm.steps() if step.type != "nop")
    if odd := next((step for step in steps if step.label not in (None, step.number)), None):
        notes.append(
            f'the step at line {odd.line} has s="{odd.label}", but the runtime numbers steps by '
            f"position, so deps knows it as {odd.number}"
        )
    return notes


def _rejected(algorithm: Algorithm) -> list[ReportWarning]:
    return [
        ReportWarning(
            code="runtime-rejects", message=text, where={"the cause": f"{algorithm.path}:{line}"}
        )
        for line, text in rejections(algorithm)[:_MOST_SHOWN]
    ]
