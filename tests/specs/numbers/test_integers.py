import numpy as np

from schedproof.proofs.smt.symbolic import variables
from schedproof.proofs.smt.terms import evaluate
from schedproof.specs.numbers.integers import where


def test_where_keeps_python_ints_unbounded():
    assert where(True, 2**80, 0) + 1 == 2**80 + 1
    assert type(where(False, 1, 2)) is int


def test_where_chooses_by_element():
    values = np.arange(4)
    assert where(values < 2, values, -1).tolist() == [0, 1, -1, -1]


def test_where_chooses_symbolically():
    (x,) = variables("x")
    assert [evaluate(where(x < 2, x, -1), {"x": v}) for v in range(4)] == [0, 1, -1, -1]
