"""Turns a counterexample into a finding, and runs the kernel at its shape."""

import numpy as np

from schedproof.proofs.fusion.accesses import address_of
from schedproof.proofs.fusion.decide import Requirement
from schedproof.proofs.fusion.meaning import intended
from schedproof.proofs.fusion.sites import PARAMETER, KernelSites, NotModelled
from schedproof.specs.fusion.expr import evaluate, product
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import run
from schedproof.specs.fusion.operators import FLOATING, ITEMSIZE
from schedproof.specs.report import Finding

_SEEDS = 4
_GROWTH = (1, 8)
_MOST_STEPS = 300_000
_HINTS = {
    "empty-extent": "add a launch check that keeps it positive",
    "not-the-fusion": "the schedule is not at fault: report this as a bug of the lowering",
    "out-of-range": "look for a missing guard on a split that does not divide",
    "wrong-address": "compare the address with the tensor's strides",
    "stray-point": "look for a missing guard on a split that does not divide",
    "repeated-point": "guard the inner part of a split, where it is split again or is padded",
    "missed-point": "look for a guard that is too strong, or a loop that is too short",
    "wrong-element": "inline the producer less deeply, or put it in memory that the reader sees",
    "race": "add a barrier between the two, or leave the write to one thread",
    "broken-vector": "check at launch that the width divides the extent, strides and offset",
    "weak-hoist": "test the largest value of each index: a remainder's is not at the last step",
}


def parameters_of(program: KernelSites) -> list[str]:
    kernel = program.kernel
    exprs = [check.condition for check in kernel.checks] + list(kernel.dimensions.values())
    exprs += [x for each in kernel.arguments for x in (*each.shape, *each.strides)]
    for site in program.accesses:
        exprs += site.runs
        exprs += [x for a in (site.target, *site.sources) for x in (a.address, a.buffer.size)]
    names = {name for expr in exprs for name in expr.variables if PARAMETER.fullmatch(name)}
    return sorted(names)


def finding(
    program: KernelSites, claim: str, requirement: Requirement, values: dict[str, int]
) -> Finding:
    free = requirement.witnesses[0] if requirement.witnesses else {}
    launch = {name: values.get(name, 0) for name in parameters_of(program)}
    launch |= {name: value for name, value in values.items() if PARAMETER.fullmatch(name)}
    place = {name: value for name, value in values.items() if name not in {*launch, *free}}
    witness = [f"launch with {_listed(launch)}"] if launch else []
    for opening, primed in (("at", False), ("and again at", True)):
        part = {n.rstrip("'"): v for n, v in place.items() if n.endswith("'") == primed}
        shown = {n: v for n, v in part.items() if v or n[-2:] not in ("_y", "_z")}
        witness += [f"{opening} {_listed(shown)}"] if shown else []
    if claim not in ("defined", "definition"):  # a run is judged by the domains
        witness.append(_replayed(program, launch))
    return Finding(
        code=requirement.code,
        claim=claim,
        message=f"it is false that {requirement.sentence}",
        witness=witness,
        hint=_HINTS[requirement.code],
        counterexample=launch | place,
    )


def _listed(values: dict[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _replayed(program: KernelSites, launch: dict[str, int]) -> str:
    """The smallest shape can hide a fault, as when the term that a sum loses is only padding."""
    if not _runnable(program, launch):
        return "not replayed: the interpreter cannot hold this launch"
    if fault := misbehaviour(program, launch):
        return f"replayed: {fault}"
    for extra in _GROWTH:
        larger = {name: value + extra * ("_size" in name) for name, value in launch.items()}
        if _runnable(program, larger) and (fault := misbehaviour(program, larger)):
            return f"replayed with {_listed(larger)}: {fault}"
    return f"replayed: it did no harm that showed in {_SEEDS} interleavings"


def _runnable(program: KernelSites, launch: dict[str, int]) -> bool:
    kernel = program.kernel
    arguments = kernel.arguments
    conditions = [check.condition for check in kernel.checks]
    conditions += [address_of(x, [n - 1 for n in x.shape]) < x.buffer.size for x in arguments]
    steps = [product(site.extents.values()) for site in program.sites]
    steps += [buffer.size for site in program.sites for buffer in site.live]
    small = sum(evaluate(each, launch) for each in steps) <= _MOST_STEPS
    return small and all(evaluate(each, launch) for each in conditions)


def misbehaviour(program: KernelSites, launch: dict[str, int]) -> str:
    """What the interpreter shows to be wrong at this launch, if anything."""
    kernel = program.kernel
    launch = {f"{each.buffer.name}_offset": 0 for each in kernel.inputs} | launch
    try:
        runs = [run(kernel, launch, seed=seed) for seed in range(_SEEDS)]
    except KernelFault as fault:
        return f"the interpreter stops, as {fault}"
    try:
        wanted = intended(program, launch)
    except (KeyError, NotModelled):  # the domains do not say, so another interleaving has to
        wanted = [dict(np.ndenumerate(array)) for array in runs[0]]
    for arrays in runs:
        for output, array, values in zip(kernel.outputs, arrays, wanted, strict=True):
            dtype = output.buffer.dtype
            # A sum is rounded in another order.
            slack = (0.05 if ITEMSIZE[dtype] == 2 else 1e-4) if dtype in FLOATING else 0
            for index, got in np.ndenumerate(array):
                if not np.isclose(got, values.get(index, got), slack, slack, equal_nan=True):
                    return f"{output.buffer.name}{list(index)} is {got:g}, not {values[index]:g}"
    return ""
