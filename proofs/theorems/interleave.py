"""The backward GMM interleave, on the first 2 * local_experts * cores slots of the cube queue."""

from schedproof.core.megakernel.index_maps import interleave_source
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.permutation import permutation_obligations
from schedproof.proofs.smt.symbolic import Int, below, variables
from schedproof.proofs.smt.tracing import Traced, trace

slot, act_grad_count, local_experts, cores = variables("slot act_grad_count local_experts cores")
_half = local_experts * cores
_SIZES = [act_grad_count >= 0, local_experts >= 1, cores >= 1]


def _source(slot: Int) -> Traced:
    return trace(interleave_source, slot, act_grad_count, cores)


def permutation() -> list[Obligation]:
    return permutation_obligations(_source, 2 * _half, [*_SIZES, act_grad_count == _half])


def loses_tasks() -> list[Obligation]:
    given = [*_SIZES, below(slot, 2 * _half)]
    source = _source(slot)
    return [
        Obligation(
            "too-few",
            "with a smaller count, no slot receives the last task of the range",
            [*given, act_grad_count < _half],
            source.defined & (source.value != 2 * _half - 1),
        ),
        Obligation(
            "too-many",
            "with a larger count, no slot receives the task at offset local_experts * cores",
            [*given, act_grad_count > _half],
            source.defined & (source.value != _half),
        ),
    ]


def keeps_cores() -> list[Obligation]:
    # With the count written as its product, linear lemmas show that it is a multiple of `cores`.
    source = trace(interleave_source, slot, _half, cores)
    return [
        Obligation(
            "same-core",
            "a task's old and new slots are dealt to the same core",
            [*_SIZES, below(slot, 2 * _half)],
            source.defined & (source.value % cores == slot % cores),
        )
    ]
