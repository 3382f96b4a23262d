"""How many views a split may ask for before their layouts are left unknown."""

import pytest

from schedproof.specs.fx.layouts import _pieces, _run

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


@pytest.mark.parametrize(
    ("name", "positional", "named", "pieces"),
    [
        ("select", (1, 0), {}, 1),
        ("unbind", (), {}, 4),
        ("unbind", (1,), {}, 7),
        ("unbind", (), {"dim": -1}, 7),
        ("chunk", (2, 1), {}, 2),
        ("split", (2,), {}, 2),
        ("split", (2, 1), {}, 4),
        ("split", (), {"dim": 1, "split_size": 3}, 3),
        ("split", ((1, 3),), {}, 1),
        ("split", (0,), {}, 1),
    ],
)
def test_the_pieces_are_counted_where_one_number_decides_them(name, positional, named, pieces):
    assert _pieces(name, (4, 7), positional, named) == pieces


@pytest.mark.parametrize("target", ["unbind", f"{ATEN}unbind.int"])
def test_a_split_may_have_just_as_many_pieces_as_the_limit(monkeypatch, target):
    monkeypatch.setattr("schedproof.specs.fx.layouts._MOST_PIECES", 3)
    within, beyond = (_run.__wrapped__(target, (rows,), (1,), 0, ()) for rows in (3, 4))
    assert (len(within), beyond) == (3, None)
