from dataclasses import replace
from itertools import product

import pytest

from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.obligations import discharge
from schedproof.proofs.smt.symbolic import as_int
from schedproof.proofs.theorems import pipeline
from tests.support.mutants import broken_obligation, mutants

VECTOR_SIZES = (pipeline.local_experts, pipeline.dispatch, pipeline.activation, pipeline.combine)
VECTOR_CASES = [
    (experts * sum(sizes), (experts, *sizes))
    for experts in range(1, 5)
    for sizes in product(range(1, 4), repeat=3)
]
CUBE_SIZES = (pipeline.local_experts, 2, pipeline.cores)
CUBE_CASES = [(4 * e * c, (e, 2, c)) for e, c in product(range(1, 5), repeat=2)]


@pytest.mark.parametrize("stride", [6, pytest.param(1, marks=pytest.mark.nightly)])
@pytest.mark.parametrize(
    ("name", "theorem", "sizes", "cases", "at_least"),
    [
        ("vector_pipeline_source", pipeline.vector_permutation, VECTOR_SIZES, VECTOR_CASES, 120),
        ("cube_pipeline_source", pipeline.cube_permutation, CUBE_SIZES, CUBE_CASES, 60),
    ],
)
def test_mutants_that_are_no_permutation_are_refuted(
    monkeypatch, name, theorem, sizes, cases, at_least, stride
):
    original = getattr(pipeline, name)
    assert broken_obligation(original, cases) is None
    refuted = 0
    for text, mutant in list(mutants(original))[::stride]:
        for case in cases:
            if broken := broken_obligation(mutant, [case]):
                monkeypatch.setattr(pipeline, name, mutant)
                obligation = [each for each in theorem() if each.name.endswith(broken)][-1]
                # Unaided, Z3 can take half a minute to find sizes that fail.
                pins = [as_int(size) == value for size, value in zip(sizes, case[1], strict=True)]
                pinned = replace(obligation, given=[*obligation.given, *pins])
                assert discharge(pinned, Budget(30)).verdict == "refuted", text
                refuted += 1
                break
    assert refuted >= at_least // stride


def test_a_permutation_that_moves_tasks_between_cores_is_refuted(monkeypatch):
    def reverse(slot, experts, stages, cores):
        return 2 * experts * stages * cores - 1 - slot

    monkeypatch.setattr(pipeline, "cube_pipeline_source", reverse)
    verdicts = {discharge(each, Budget(30)).verdict for each in pipeline.cube_keeps_cores()}
    assert verdicts == {"refuted"}
