import pytest

from schedproof.core.megakernel import balanced as reorder
from schedproof.proofs.theorems import balanced
from schedproof.proofs.theorems.table import prove_theorem
from schedproof.specs.numbers.integers import where


def test_the_theorem_is_about_the_functions_that_the_pass_runs():
    assert balanced.remote_first_source is reorder.remote_first_source
    assert balanced.rotation_source is reorder.rotation_source


def forgets_its_own_rank(slot, others, tiles):
    return where(slot < tiles * others, slot, (slot - tiles * others) * (others + 1))


@pytest.mark.parametrize(
    ("name", "wrong", "broken"),
    [
        ("remote_first_source", forgets_its_own_rank, "sorting-injective"),
        ("rotation_source", lambda slot, size, turn: slot - turn, "rotating-in-range"),
    ],
)
def test_a_wrong_function_is_refuted(monkeypatch, name, wrong, broken):
    monkeypatch.setattr(balanced, name, wrong)
    (finding,) = prove_theorem("balanced-permutation").findings
    assert finding.claim == broken
    assert finding.counterexample
