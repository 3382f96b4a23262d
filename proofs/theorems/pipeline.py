"""The two expert-pipelined orders. That they do not deadlock is proved plan by plan."""

from dataclasses import replace
from functools import partial

from schedproof.core.megakernel.index_maps import cube_pipeline_source, vector_pipeline_source
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.permutation import permutation_obligations
from schedproof.proofs.smt.symbolic import Int, below, variables
from schedproof.proofs.smt.tracing import Traced, trace

slot, local_experts, cores = variables("slot local_experts cores")
dispatch, activation, combine = variables("dispatch activation combine")
_CUBE_SIZES = [local_experts >= 1, cores >= 1]
#: The matmuls on each side of SwiGLU.
_STAGES = {"forward": 1, "backward": 2}


def _vector_source(slot: Int) -> Traced:
    return trace(vector_pipeline_source, slot, local_experts, dispatch, activation, combine)


def _cube_source(stages: int, slot: Int) -> Traced:
    return trace(cube_pipeline_source, slot, local_experts, stages, cores)


def _cube_slots(stages: int) -> Int:
    return 2 * stages * local_experts * cores


def vector_permutation() -> list[Obligation]:
    given = [local_experts >= 1, dispatch >= 1, activation >= 1, combine >= 1]
    slots = local_experts * (dispatch + activation + combine)
    return permutation_obligations(_vector_source, slots, given)


def cube_permutation() -> list[Obligation]:
    return [
        replace(each, name=f"{direction}-{each.name}", sentence=f"{direction}, {each.sentence}")
        for direction, stages in _STAGES.items()
        for each in permutation_obligations(
            partial(_cube_source, stages), _cube_slots(stages), _CUBE_SIZES
        )
    ]


def cube_keeps_cores() -> list[Obligation]:
    obligations = []
    for direction, stages in _STAGES.items():
        source = _cube_source(stages, slot)
        obligations.append(
            Obligation(
                f"{direction}-same-core",
                f"{direction}, a task's old and new slots are dealt to the same core",
                [*_CUBE_SIZES, below(slot, _cube_slots(stages))],
                source.defined & (source.value % cores == slot % cores),
            )
        )
    return obligations
