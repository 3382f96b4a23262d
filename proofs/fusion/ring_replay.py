"""Looks for a launch and an interleaving in which a ringed kernel differs from its plain one."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import satisfy
from schedproof.proofs.smt.symbolic import Bool, Int, as_bool, as_int, variables
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import Expr, evaluate
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import run
from schedproof.specs.fusion.loops import LoopKernel
from schedproof.specs.fusion.ring_sites import site_of
from schedproof.specs.report import Finding

_SEEDS = 8
_ELEMENTS = (1 << 6, 1 << 9, 1 << 11, 1 << 13, 1 << 15, 1 << 18)
_CODES = {"deadlock": "ring-deadlock", "out_of_range": "ring-out-of-range", "uninitialised": "race"}
_HINTS = {
    "race": "put a block barrier between setting up the ring's barriers and their first use",
    "ring-deadlock": "compare the first arrivals, the released slot and each role's barriers",
    "ring-out-of-range": "a load that runs ahead needs its own guard, and a long enough loop",
    "ring-wrong-data": "look at the slots, the parities, and when a slot is released",
}


def symbolic(expr: Expr, bound: Mapping[str, Int] | None = None) -> Any:
    return evaluate(expr, {name: variables(name)[0] for name in expr.variables} | dict(bound or {}))


def failing_run(
    plain: LoopKernel, ringed: LoopKernel, counterexample: Mapping[str, int], budget: Budget
) -> Finding | None:
    for sizes in _launches(plain, ringed, counterexample, budget):
        try:
            expected = run(plain, sizes)
        except (KernelFault, FusionError):
            continue  # not the rings' doing
        for seed in range(_SEEDS):
            if budget.seconds <= 0:
                return None
            if fault := _fault(ringed, sizes, seed, expected):
                code, message = fault
                launch = ", ".join(f"{name} = {value}" for name, value in sizes.items())
                return Finding(
                    code=code,
                    claim="ring",
                    message=message,
                    witness=[f"the interpreter shows it with {launch or 'any input'}, seed {seed}"],
                    hint=_HINTS[code],
                    counterexample={**sizes, "seed": seed},
                )
    return None


def _fault(
    ringed: LoopKernel, sizes: dict[str, int], seed: int, expected: list[Any]
) -> tuple[str, str] | None:
    try:
        results = run(ringed, sizes, seed=seed)
    except KernelFault as fault:
        return _CODES.get(fault.kind, "ring-wrong-data"), str(fault)
    except FusionError:
        return None
    for output, got, wanted in zip(ringed.outputs, results, expected, strict=True):
        # Threads may combine in another order, so rounding may differ.
        wrong = np.argwhere(~np.isclose(got, wanted, rtol=1e-2, atol=1e-3, equal_nan=True))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            place = f"{output.buffer.name}{list(at)}"
            return "ring-wrong-data", f"{place} is {got[at]:g}, and {wanted[at]:g} without rings"
    return None


def _launches(
    plain: LoopKernel, ringed: LoopKernel, counterexample: Mapping[str, int], budget: Budget
) -> Iterator[dict[str, int]]:
    """Small ones: some laps of each ring, then the solver's sizes, then the shortest loops."""
    arguments = ringed.inputs + ringed.outputs
    extents = [e for each in arguments for e in (*each.shape, *each.strides, each.buffer.size)]
    checks = [check.condition for check in ringed.checks]
    names = sorted({name for expr in extents + checks for name in expr.variables})
    parameters = dict(zip(names, variables(" ".join(names)), strict=True))
    allowed = [as_bool(symbolic(check)) for check in checks]
    allowed += [v == 0 if n.endswith("_offset") else v >= 1 for n, v in parameters.items()]
    laps: list[Bool] = []
    single: list[Bool] = []
    for name, (ring, loop) in plain.rings.items():
        try:
            site = site_of(plain.body, name, None if ring.specialized_on else loop)
        except FusionError:
            continue
        laps.append(as_int(symbolic(site.items)) > 3 * ring.stages)
        laps += [as_int(symbolic(e.extent)) > 1 for e in site.loops if e.extent.variables]
        single.append(as_int(symbolic(site.items)) == 1)
    shapes = {name for each in arguments for extent in each.shape for name in extent.variables}
    # Whole tiles keep every thread busy, and hide no read behind a guard.
    whole = [parameters[max(shapes)] % 32 == 0] if shapes else []
    pinned = [parameters[n] == value for n, value in counterexample.items() if n in parameters]
    tried = []
    for wish in (laps + whole, laps, pinned, single):
        for most in _ELEMENTS:
            small = [as_int(symbolic(each.buffer.size)) <= most for each in arguments]
            answer = satisfy([*allowed, *wish, *small], budget.part(1))
            if answer.status == "sat":
                sizes = {f"{each.buffer.name}_offset": 0 for each in ringed.inputs} | answer.values
                if sizes not in tried:
                    tried.append(sizes)
                    yield sizes
                break
