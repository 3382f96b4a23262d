"""Turns a counterexample into a finding, and runs the kernel at its shape."""

from math import prod

from schedproof.proofs.fusion.decide import Demand
from schedproof.proofs.fusion.sites import PARAMETER, Program
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import evaluate
from schedproof.specs.fusion.fault import KernelFault
from schedproof.specs.fusion.interpreter import run
from schedproof.specs.report import Finding

_SEEDS = 4
_MOST_STEPS = 300_000
_HINTS = {
    "empty-extent": "add a launch check that keeps it positive",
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


def parameters_of(program: Program) -> list[str]:
    kernel = program.kernel
    exprs = [check.condition for check in kernel.checks] + list(kernel.dimensions.values())
    exprs += [x for each in kernel.inputs + kernel.outputs for x in (*each.shape, *each.strides)]
    for site in program.accesses:
        exprs += site.runs
        exprs += [x for a in (site.target, *site.sources) for x in (a.address, a.buffer.size)]
    names = {name for expr in exprs for name in expr.variables if PARAMETER.fullmatch(name)}
    return sorted(names)


def finding(program: Program, claim: str, demand: Demand, values: dict[str, int]) -> Finding:
    free = demand.witnesses[0] if demand.witnesses else {}
    launch = {name: values.get(name, 0) for name in parameters_of(program)}
    launch |= {name: value for name, value in values.items() if PARAMETER.fullmatch(name)}
    place = {name: value for name, value in values.items() if name not in {*launch, *free}}
    witness = [f"launch with {_listed(launch)}"] if launch else []
    for opening, primed in (("at", False), ("and again at", True)):
        part = {n.rstrip("'"): v for n, v in place.items() if n.endswith("'") == primed}
        shown = {n: v for n, v in part.items() if v or n[-2:] not in ("_y", "_z")}
        witness += [f"{opening} {_listed(shown)}"] if shown else []
    if claim != "defined":
        witness.append(_replayed(program, launch))
    return Finding(
        code=demand.code,
        claim=claim,
        message=f"it is false that {demand.sentence}",
        witness=witness,
        hint=_HINTS[demand.code],
        counterexample=launch | place,
    )


def _listed(values: dict[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _replayed(program: Program, launch: dict[str, int]) -> str:
    kernel = program.kernel
    steps = sum(prod(evaluate(x, launch) for x in site.extents.values()) for site in program.sites)
    steps += sum(evaluate(each.buffer.size, launch) for each in kernel.inputs + kernel.outputs)
    if steps > _MOST_STEPS:
        return "not replayed: this launch is too large for the interpreter"
    offsets = {f"{each.buffer.name}_offset": 0 for each in kernel.inputs}
    results = set()
    try:
        for seed in range(_SEEDS):
            results.add(tuple(x.tobytes() for x in run(kernel, offsets | launch, seed=seed)))
    except KernelFault as fault:
        return f"replayed: the interpreter stops, as {fault}"
    except FusionError as error:
        return f"not replayed: {error}"
    if len(results) > 1:
        return "replayed: the outputs differ from one interleaving to another"
    return f"replayed: {_SEEDS} interleavings run to the end and agree; their values were not checked"
