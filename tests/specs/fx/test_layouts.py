"""How many views a split may ask for before their layouts are left unknown."""

import pytest

from schedproof.specs.fx.layouts import _run

MANY = 10**9
ATEN = "torch.ops.aten."


@pytest.mark.parametrize(
    ("target", "arguments", "keywords", "pieces"),
    [
        (f"{ATEN}unbind.int", (), (), 4),
        (f"{ATEN}unbind.int", (1,), (), None),
        ("unbind", (-1,), ("dim",), None),
        (f"{ATEN}split.Tensor", (2,), (), 2),
        (f"{ATEN}split.Tensor", (2, 1), (), None),
        (f"{ATEN}split.Tensor", (MANY // 2, 1), (), 2),
        ("split", (1, 2), ("dim", "split_size"), None),
        ("split", ((1, 3),), (), 2),
        (f"{ATEN}chunk.default", (3, 1), (), 3),
        (f"{ATEN}chunk.default", (MANY, 1), (), None),
    ],
)
def test_a_split_into_too_many_pieces_is_not_run(target, arguments, keywords, pieces):
    found = _run(target, (4, MANY), (MANY, 1), 0, arguments, keywords)
    assert (found and len(found)) == pieces
