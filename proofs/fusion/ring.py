"""Proves that a kernel with rings computes what its plain kernel does, for all sizes.

`ring`: it is the plain kernel with the loads moved (`ring_patterns`), and its own slots, parities
and guards keep the protocol (`ring_protocol`). Any other kernel is run in the interpreter beside
the plain one: it is refuted if it goes wrong there, and otherwise unknown.
`registers`: the register counts fit the block. That is necessary, and not known to be sufficient.

Left out: that the plain kernel is right, which is proved on its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from math import prod
from typing import Any

from schedproof.proofs.fusion.ring_patterns import Pattern, hole
from schedproof.proofs.fusion.ring_protocol import (
    Handshake,
    Pipeline,
    handshake_obligations,
    pipeline_obligations,
)
from schedproof.proofs.fusion.ring_replay import failing_run, symbolic
from schedproof.proofs.settings import Settings
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Obligation, discharge
from schedproof.proofs.smt.symbolic import Int, as_bool, as_int
from schedproof.specs.claims import unknown
from schedproof.specs.errors import InputError
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ONE, TRUE, Expr, var
from schedproof.specs.fusion.loops import LoopKernel
from schedproof.specs.fusion.ring_sites import RingSite
from schedproof.specs.fusion.tensors import BLOCK, Ring
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_EFFORT = 20
_LOADERS = 128
_ASSUMPTION = "register counts that fit the block's budget can be handed over"


def check_rings(plain: LoopKernel, ringed: LoopKernel, settings: Settings) -> Report:
    ring, failures = _ring_claim(plain, ringed, settings)
    registers, excesses = _register_claim(ringed)
    shares = any(each.registers for each, _ in ringed.rings.values())
    return Report(
        claims=[ring, registers],
        findings=failures + excesses,
        assumptions=[_ASSUMPTION] if shares else [],
    )


def _ring_claim(
    plain: LoopKernel, ringed: LoopKernel, settings: Settings
) -> tuple[Claim, list[Finding]]:
    if not plain.rings and plain == ringed:
        return Claim(claim="ring", verdict=Verdict.PROVED, covered="no rings"), []
    doubt, values = "", {}
    try:
        obligations = list(_obligations(plain, ringed))
    except InputError as error:
        obligations, doubt = [], str(error)
    for name, obligation in obligations:
        settings.progress(f"{name}: {obligation.sentence}")
        outcome = discharge(obligation, Budget(_EFFORT, settings.timeout))
        if outcome.verdict is Verdict.REFUTED:
            doubt, values = f"for {name}, it is false that {obligation.sentence}", outcome.values
            break
        if outcome.verdict is Verdict.UNKNOWN:
            doubt = f"for {name}, whether {obligation.sentence}: {outcome.reason}"
    rings = counted(len(plain.rings), "ring")
    covered = f"{counted(len(obligations), 'obligation')} on {rings}, for any trip count"
    if not doubt:
        return Claim(claim="ring", verdict=Verdict.PROVED, engines=["z3"], covered=covered), []
    settings.progress("looking for a run that goes wrong")
    if finding := failing_run(plain, ringed, values, Budget(_EFFORT, settings.timeout)):
        claim = Claim(claim="ring", verdict=Verdict.REFUTED, engines=["interpreter"], covered=rings)
        return claim, [replace(finding, witness=[doubt, *finding.witness])]
    reason = f"{doubt}; no run that was tried went wrong"
    return Claim(claim="ring", verdict=Verdict.UNKNOWN, covered=rings, reason=reason), []


def _obligations(plain: LoopKernel, ringed: LoopKernel) -> Iterator[tuple[str, Obligation]]:
    pattern = Pattern(plain)
    found = pattern.match(ringed)
    if found is None or not plain.rings:
        raise FusionError("the kernel is not the plain one with its loads moved into rings")
    seen = set()
    for name, (ring, _) in plain.rings.items():
        for each in _of_ring(ringed, pattern.sites[name], ring, found):
            # Rings on one loop mostly ask the same questions.
            if (key := tuple(formula.key() for formula in each.failure())) not in seen:
                seen.add(key)
                yield name, each


def _of_ring(
    ringed: LoopKernel, site: RingSite, ring: Ring, found: dict[str, Expr]
) -> list[Obligation]:
    name, sizes, stages = site.buffer.name, site.items.variables, as_int(ring.stages)

    def emitted(role: str) -> Expr:
        if (expr := found.get(hole(name, role).args[0])) is None:
            raise FusionError(f"{name} has no {role.replace('_', ' ')}")
        return expr

    def function(role: str, kind: Callable[[Any], Any] = as_int) -> Callable[[Int], Any]:
        argument = var(f"{name}_first") if role.startswith("first") else site.counter
        expr = _abstracted(emitted(role), argument)
        if not expr.variables <= {"?", *sizes}:
            raise FusionError(f"the {role.replace('_', ' ')} of {name} does not follow its counter")
        return lambda item: kind(symbolic(expr, {"?": item}))

    if ring.specialized_on is not None:
        if not (count := emitted("first_arrivals").value) or count < 0:
            raise FusionError(f"the compute threads do not begin by releasing a slot of {name}")
        handshake = Handshake(*(function(field.name) for field in fields(Handshake)))
        return handshake_obligations(handshake, stages, as_int(count - 1))
    # The pattern lacks these if there is no prefetch, or if every item is the same data.
    absent = {
        "first_slot": var(f"{name}_first"),
        "loads_at": site.counter < site.items,
        "loaded": site.counter + ring.prefetch,
    }
    found = {hole(name, role).args[0]: expr for role, expr in absent.items()} | found
    pipeline = Pipeline(
        first_slot=function("first_slot"),
        loaded=function("loaded"),
        loads_at=function("loads_at", as_bool),
        write_slot=function("write_slot"),
        read_slot=function("read_slot"),
    )
    checks = [check.condition for check in ringed.checks if check.condition.variables <= sizes]
    given = [as_bool(symbolic(condition)) for condition in checks if condition is not TRUE]
    items = as_int(symbolic(site.items))
    return pipeline_obligations(pipeline, stages, as_int(ring.prefetch), items, given)


def _abstracted(expr: Expr, argument: Expr) -> Expr:
    if expr is argument:
        return var("?")
    if expr.op in ("var", "const"):
        return expr
    return Expr(expr.op, *(_abstracted(each, argument) for each in expr.args))


def _register_claim(kernel: LoopKernel) -> tuple[Claim, list[Finding]]:
    pairs = {ring.registers for ring, _ in kernel.rings.values() if ring.registers}
    if not pairs:
        return Claim(claim="registers", verdict=Verdict.PROVED, covered="no register sharing"), []
    threads = prod(kernel.dimensions.get(each, ONE).value or 0 for each in BLOCK)
    if len(pairs) > 1 or threads <= _LOADERS or threads % _LOADERS:
        reason = f"it needs one pair of counts, and a constant multiple of {_LOADERS} threads"
        return unknown("registers", reason), []
    ((loader, compute),) = pairs
    start = min(255, 65536 // threads // 8 * 8)
    wanted = _LOADERS * loader + (threads - _LOADERS) * compute
    covered = f"{threads} threads start with {start} registers each, and ask for {wanted} in all"
    if loader <= start <= compute and wanted <= threads * start:
        return Claim(claim="registers", verdict=Verdict.PROVED, covered=covered), []
    finding = Finding(
        code="register-budget",
        claim="registers",
        message=f"the hand-over to ({loader}, {compute}) registers cannot be satisfied: {covered}",
        hint=f"keep loader <= {start} <= compute, and the total within {threads * start}",
        counterexample={"threads": threads, "loader": loader, "compute": compute},
    )
    return Claim(claim="registers", verdict=Verdict.REFUTED, covered=covered), [finding]
