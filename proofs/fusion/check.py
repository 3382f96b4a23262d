"""Proves a lowered kernel for every launch that passes its checks.

The proof reads the same address and guard expressions that the executors run. Each store's `Domain`
says which points it is to compute and from which elements, and the claims hold it to that. The
claim `definition` holds the domains to the fusion.

Left out: empty inputs, for which no kernel is launched, rounding, and index overflow.
"""

from collections.abc import Callable, Iterator
from functools import partial

from schedproof.proofs.fusion import accesses
from schedproof.proofs.fusion.decide import Decider, Demand
from schedproof.proofs.fusion.definition import follows
from schedproof.proofs.fusion.races import races
from schedproof.proofs.fusion.reads import reads
from schedproof.proofs.fusion.replay import finding, parameters_of
from schedproof.proofs.fusion.sites import Program, Unmodelled
from schedproof.proofs.settings import Settings
from schedproof.specs.fusion.expr import ZERO, var
from schedproof.specs.fusion.loops import Kernel
from schedproof.specs.fusion.tensors import Fusion
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_SECONDS = 20.0
_Demands = Callable[[Program], Iterator[Demand]]
#: Each claim, and those that its proof leans on, apart from `defined` and `hoisted`.
_CLAIMS: dict[str, tuple[_Demands, tuple[str, ...]]] = {
    "defined": (accesses.well_formed, ()),
    "hoisted": (accesses.hoisted, ()),
    "in-range": (accesses.in_range, ()),
    "once": (accesses.once, ()),
    "reached": (accesses.reached, ("in-range", "once")),
    "race-free": (races, ("in-range", "once", "reached")),
    "reads": (reads, ("in-range", "once", "reached", "race-free")),
    "vectors": (accesses.vectors, ()),
}
_ASSUMPTIONS = (
    "no input is empty, and no stride is negative",
    "index arithmetic does not overflow, and rounding is outside the proof",
)


def check_kernel(kernel: Kernel, settings: Settings, fusion: Fusion | None = None) -> Report:
    """Without the `fusion` that it was lowered from, the kernel is held only to its domains."""
    wanted = _CLAIMS | ({"definition": (partial(follows, fusion=fusion), ())} if fusion else {})
    assumptions = [*_ASSUMPTIONS, *(f"at launch, {check.sentence}" for check in kernel.checks)]

    def nothing_proved(reason: str) -> Report:
        return Report(claims=[_unknown(name, reason) for name in wanted], assumptions=assumptions)

    try:
        program = Program(kernel)
    except Unmodelled as error:
        return nothing_proved(f"not modelled: {error}")
    if cause := _never_launched(kernel):
        return nothing_proved(f"no launch passes the checks, so a proof would say nothing: {cause}")
    sizes = [var(name) > ZERO for name in parameters_of(program) if "_size" in name]
    launch = [*sizes, *(check.condition for check in kernel.checks)]
    decider = Decider(launch, settings.timeout or _SECONDS)
    example = decider.example()
    if example.status != "sat":
        what = "no launch passes" if example.status == "unsat" else "Z3 found no launch that passes"
        return nothing_proved(f"{what} the checks, so a proof would say nothing")
    claims: dict[str, Claim] = {}
    findings: list[Finding] = []
    for name, (demands, leans_on) in wanted.items():
        if name != "defined" and claims["defined"].verdict is not Verdict.PROVED:
            claims[name] = _unknown(name, "not checked: it rests on defined, which is not proved")
            continue
        settings.progress(name)
        claims[name] = _claim(name, demands, program, decider, findings)
        for other in ("hoisted", *leans_on):
            doubtful = other in claims and claims[other].verdict is not Verdict.PROVED
            if doubtful and claims[name].verdict is Verdict.PROVED:
                claims[name] = _unknown(name, f"it rests on {other}, which is not proved")
    shown = ", ".join(f"{name} = {value}" for name, value in example.values.items())
    notes = [f"the launch checks pass with {shown}"] if shown else []
    return Report(
        claims=list(claims.values()), findings=findings, assumptions=assumptions, notes=notes
    )


def _never_launched(kernel: Kernel) -> str | None:
    """A cause that needs no solver."""
    causes = [f"{each.buffer.name} is always empty" for each in kernel.inputs if ZERO in each.shape]
    causes += [f"it is false that {x.sentence}" for x in kernel.checks if x.condition.value == 0]
    return causes[0] if causes else None


def _claim(
    name: str, demands: _Demands, program: Program, decider: Decider, findings: list[Finding]
) -> Claim:
    """Stops at the first counterexample, since one fault tends to fail many obligations."""
    count, reason = 0, ""
    try:
        for demand in demands(program):
            count += 1
            outcome = decider.decide(demand)
            if outcome.verdict is Verdict.REFUTED:
                findings.append(finding(program, name, demand, outcome.values))
                return Claim(claim=name, verdict=Verdict.REFUTED, engines=["z3"])
            if outcome.verdict is Verdict.UNKNOWN:
                reason = reason or f"whether {demand.sentence}: {outcome.reason}"
    except Unmodelled as error:
        reason = f"not modelled: {error}"
    if reason:
        return _unknown(name, reason)
    stores = counted(len(program.stores), "store")
    covered = f"{counted(count, 'obligation')} on {stores}, for all sizes"
    return Claim(claim=name, verdict=Verdict.PROVED, engines=["z3"], covered=covered)


def _unknown(name: str, reason: str) -> Claim:
    return Claim(claim=name, verdict=Verdict.UNKNOWN, reason=reason)
