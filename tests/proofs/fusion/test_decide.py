import pytest

from schedproof.proofs.fusion.decide import Decider, Requirement
from schedproof.specs.fusion.expr import var

i, m, n = var("i"), var("T0_size0"), var("T0_size1")


@pytest.mark.parametrize(
    ("multiple", "whole", "unit", "verdict"),
    [
        (m * n, i * (n * m) + i * 4, 4, "proved"),
        (m * n, i * (n * m), 2, "proved"),
        (m * n, i * (n * m), 8, "refuted"),
        (m * n, i * (n * m) + 2, 4, "refuted"),
        (m * n, i * n, 4, "refuted"),
        (m * m, i * m, 4, "refuted"),
        (m * n * 2, i * (n * m), 4, "refuted"),
        (m * n + m, i * m, 4, "refuted"),
    ],
)
def test_what_follows_from_a_product_being_a_multiple_of_4(multiple, whole, unit, verdict):
    decider = Decider([(multiple % 4).equals(0)], None)
    assert decider.decide(Requirement("", "", (), (whole % unit).equals(0))).verdict == verdict
