"""Proves a lowered kernel for every launch that passes its checks.

The proof reads the same address and guard expressions that the executors run. Each store's `Domain`
says which points it is to compute and from which elements, and the claims hold it to that. The
claim `definition` holds the domains to the fusion.

Left out: empty inputs, for which no kernel is launched, rounding, and index overflow.
"""

from collections.abc import Callable, Iterator
from functools import partial

from schedproof.proofs.fusion import accesses
from schedproof.proofs.fusion.decide import Decider, Requirement
from schedproof.proofs.fusion.definition import follows
from schedproof.proofs.fusion.races import races
from schedproof.proofs.fusion.reads import reads
from schedproof.proofs.fusion.replay import finding, parameters_of
from schedproof.proofs.fusion.sites import KernelSites, NotModelled
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import amend, skipped, unknown
from schedproof.specs.fusion.expr import ZERO, var
from schedproof.specs.fusion.loops import LoopKernel
from schedproof.specs.fusion.tensors import Fusion
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_Requirements = Callable[[KernelSites], Iterator[Requirement]]
_CLAIMS: dict[str, _Requirements] = {
    "defined": accesses.well_formed,
    "hoisted": accesses.hoisted,
    "in-range": accesses.in_range,
    "once": accesses.once,
    "reached": accesses.reached,
    "race-free": races,
    "reads": reads,
    "vectors": accesses.vectors,
}
_ASSUMPTIONS = (
    "no input is empty, and no stride is negative",
    "index arithmetic does not overflow, and rounding is outside the proof",
)


def check_kernel(kernel: LoopKernel, settings: Settings, fusion: Fusion | None = None) -> Report:
    """Without the `fusion` that it was lowered from, the kernel is held only to its domains."""
    wanted = _CLAIMS | ({"definition": partial(follows, fusion=fusion)} if fusion else {})
    assumptions = [*_ASSUMPTIONS, *(f"at launch, {check.sentence}" for check in kernel.checks)]

    def nothing_proved(reason: str) -> Report:
        return Report(claims=[unknown(name, reason) for name in wanted], assumptions=assumptions)

    try:
        program = KernelSites(kernel)
    except NotModelled as error:
        return nothing_proved(f"not modelled: {error}")
    if cause := _never_launched(kernel):
        return nothing_proved(f"no launch passes the checks, so a proof would say nothing: {cause}")
    sizes = [var(name) > ZERO for name in parameters_of(program) if "_size" in name]
    launch = [*sizes, *(check.condition for check in kernel.checks)]
    decider = Decider(launch, settings.timeout)
    example = decider.example()
    if example.status != "sat":
        what = "no launch passes" if example.status == "unsat" else "Z3 found no launch that passes"
        return nothing_proved(f"{what} the checks, so a proof would say nothing")
    claims: dict[str, Claim] = {}
    findings: list[Finding] = []
    for name, requirements in wanted.items():
        # Only a well-formed kernel has the other requirements. Without any other premise they
        # can still be refuted, so they are tried, and `amend` withdraws what is proved.
        if claims and claims["defined"].verdict is not Verdict.PROVED:
            claims[name] = skipped(name, claims["defined"])
            continue
        settings.progress(name)
        claims[name] = _claim(name, requirements, program, decider, findings)
    shown = ", ".join(f"{name} = {value}" for name, value in example.values.items())
    notes = [f"the launch checks pass with {shown}"] if shown else []
    return amend(Report(claims=[], assumptions=assumptions, notes=notes), claims.values(), findings)


def _never_launched(kernel: LoopKernel) -> str | None:
    """A cause that needs no solver."""
    causes = [f"{each.buffer.name} is always empty" for each in kernel.inputs if ZERO in each.shape]
    causes += [f"it is false that {x.sentence}" for x in kernel.checks if x.condition.value == 0]
    return causes[0] if causes else None


def _claim(
    name: str,
    requirements: _Requirements,
    program: KernelSites,
    decider: Decider,
    findings: list[Finding],
) -> Claim:
    """Stops at the first counterexample, since one fault tends to fail many obligations."""
    count, reason = 0, ""
    try:
        for requirement in requirements(program):
            count += 1
            outcome = decider.decide(requirement)
            if outcome.verdict is Verdict.REFUTED:
                findings.append(finding(program, name, requirement, outcome.values))
                return Claim(claim=name, verdict=Verdict.REFUTED, engines=["z3"])
            if outcome.verdict is Verdict.UNKNOWN:
                reason = reason or f"whether {requirement.sentence}: {outcome.reason}"
    except NotModelled as error:
        reason = f"not modelled: {error}"
    if reason:
        return unknown(name, reason)
    stores = counted(len(program.stores), "store")
    covered = f"{counted(count, 'obligation')} on {stores}, for all sizes"
    return Claim(claim=name, verdict=Verdict.PROVED, engines=["z3"], covered=covered)
