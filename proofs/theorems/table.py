"""Every theorem by name, and how one is proved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import Obligation, discharge
from schedproof.proofs.theorems import (
    balanced,
    compact,
    interleave,
    loops,
    mhc,
    pipeline,
    ratr,
    ring,
    routing,
    sink,
)
from schedproof.specs.errors import InputError
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import clipped


@dataclass(frozen=True)
class Theorem:
    statement: str
    obligations: Callable[[], list[Obligation]]


THEOREMS = {
    "ratr-permutation": Theorem(
        "RATR permutes a segment if ep = 1, count < experts, or count % experts < ep",
        ratr.permutation,
    ),
    "ratr-loses-tasks": Theorem(
        "RATR loses a task if ep > 1, count >= experts and count % experts >= ep",
        ratr.loses_tasks,
    ),
    "ratr-distinct-peers": Theorem(
        "if experts divides count, no two ranks address the same peer at a RATR slot",
        ratr.distinct_peers,
    ),
    "interleave-permutation": Theorem(
        "the GMM interleave permutes its slots if act_grad_count = local_experts * cores",
        interleave.permutation,
    ),
    "interleave-loses-tasks": Theorem(
        "the GMM interleave loses a task if act_grad_count is not local_experts * cores",
        interleave.loses_tasks,
    ),
    "interleave-keeps-cores": Theorem(
        "where the GMM interleave is a permutation, it keeps each task on its core",
        interleave.keeps_cores,
    ),
    "vector-pipeline-permutation": Theorem(
        "the vector pipeline permutes the dispatch, SwiGLU and combine slots",
        pipeline.vector_permutation,
    ),
    "cube-pipeline-permutation": Theorem(
        "the cube pipeline permutes the cube queue, forward and backward", pipeline.cube_permutation
    ),
    "cube-pipeline-keeps-cores": Theorem(
        "the cube pipeline keeps each task on its core", pipeline.cube_keeps_cores
    ),
    "balanced-permutation": Theorem(
        "both steps of the balanced order permute a block, whatever it takes the work to be",
        balanced.permutation,
    ),
    "routing-partition": Theorem(
        "if each range fits its tiles, those of all sources and experts partition the buffer",
        routing.partition,
    ),
    "compact-pieces-partition": Theorem(
        "the compact transfer tasks of a range share its rows evenly, each row once",
        compact.pieces_partition,
    ),
    "compact-tiles-partition": Theorem(
        "the compact activation tasks of an expert take each of its rows once",
        compact.tiles_partition,
    ),
    "compact-task-counts": Theorem(
        "compact lowering plans the fewest tasks that occupy the vector workers, and at least one",
        compact.task_counts,
    ),
    "compact-queue-orders": Theorem(
        "RATR groups compact transfers by expert, and each queue position goes to one worker",
        compact.queue_orders,
    ),
    "mhc-events-fit": Theorem(
        "for any token count, the resolved mHC tile keeps every event in the table", mhc.events_fit
    ),
    "mhc-ring-is-safe": Theorem(
        "the mHC forward ring never reuses a slot that is still to be read", mhc.ring_is_safe
    ),
    "ring-specialized": Theorem(
        "a warp-specialised ring reads each item once landed, overwrites none in use, and ends",
        ring.specialized,
    ),
    "ring-pipelined": Theorem(
        "a pipelined ring loads each item where it is read, and overwrites none in use",
        ring.pipelined,
    ),
    "sink-permutation": Theorem("sinking a node permutes the graph's nodes", sink.permutation),
    "sink-keeps-edges": Theorem(
        "sinking a node reverses no edge exactly when it stops short of its first dependent",
        sink.keeps_edges,
    ),
    "split-in-range": Theorem(
        "if a split's input and inner index are in range, so is its outer index",
        loops.split_in_range,
    ),
    "split-needs-guard": Theorem(
        "a split's loops stay within its input exactly when the factor divides the extent",
        loops.split_needs_guard,
    ),
    "merge-in-range": Theorem(
        "a merge's outer input is in range exactly when its output is",
        loops.merge_in_range,
    ),
    "padding-in-range": Theorem(
        "an index in range stays in range when its axis is padded",
        loops.padding_in_range,
    ),
    "split-commutes-with-merge": Theorem(
        "splitting an inner axis commutes with a merge if the factor divides its extent, and with "
        "two rows or more only then",
        loops.split_commutes_with_merge,
    ),
    "splits-compose": Theorem(
        "a split by n, then of the outer part by m, is a split by m * n, then of the inner by n",
        loops.splits_compose,
    ),
    "index-rules": Theorem(
        "the rules by which a kernel's indices are simplified hold for all positive divisors",
        loops.index_rules,
    ),
}


def selected(names: Sequence[str]) -> list[str]:
    """`names` without repeats, or every theorem if there are none."""
    for name in names:
        if name not in THEOREMS:
            known = ", ".join(THEOREMS)
            raise InputError(f"no theorem is named {clipped(name)!r}; the theorems are {known}")
    return list(dict.fromkeys(names or THEOREMS))


def prove_theorem(name: str, *, seed: int = 0, seconds: float = 60.0) -> Report:
    """A report with one claim for each obligation.

    Each may take as many of Z3's steps as a quiet core does in about `seconds`.
    """
    theorem = THEOREMS[name]
    claims, findings = [], []
    for obligation in theorem.obligations():
        outcome = discharge(obligation, Budget(seconds), seed=seed)
        claims.append(
            Claim(
                claim=obligation.name,
                verdict=outcome.verdict,
                engines=[] if outcome.verdict is Verdict.UNKNOWN else ["z3"],
                covered=obligation.sentence,
                reason=outcome.reason,
            )
        )
        if outcome.verdict is Verdict.REFUTED:
            values = ", ".join(f"{name} = {value}" for name, value in outcome.values.items())
            findings.append(
                Finding(
                    code="counterexample",
                    claim=obligation.name,
                    message=f"with {values}, it is false that {obligation.sentence}",
                    counterexample=outcome.values,
                )
            )
    notes = [f"the theorem: {theorem.statement}"]
    assumptions = ["integers do not overflow"]
    return Report(
        source=name, claims=claims, findings=findings, notes=notes, assumptions=assumptions
    )
