"""Boxes are held against the bytes that they stand for, listed one by one."""

import itertools
import random

import pytest

from schedproof.proofs.values import boxes, contents
from schedproof.proofs.values.boxes import (
    Box,
    TooIntricateError,
    box,
    box_of,
    compose,
    disagreements,
    run,
    uncovered,
)
from schedproof.proofs.values.contents import ContentTable
from schedproof.specs.values.program import View


def listed(*boxes):
    pairs = [
        (
            start + sum(i * step for i, (_, step, _) in zip(index, axes, strict=True)),
            (source, offset + sum(i * s for i, (_, _, s) in zip(index, axes, strict=True))),
        )
        for start, axes, source, offset in boxes
        for index in itertools.product(*(range(length) for length, _, _ in axes))
    ]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def nested(rng, source):
    axes, reach = [], 0
    for _ in range(rng.randint(0, 3)):
        length, step = rng.randint(1, 6), reach + rng.choice([1, 1, 1, 2, 4])
        axes.append((length, step, rng.choice([0, 1, 1, 2, 3, 6, 7, 12, step])))
        reach += (length - 1) * step
    return box(rng.randint(0, 9), axes, source, rng.randint(0, 14))


def test_a_composition_gives_each_byte_once():
    rng, hits = random.Random(0), 0
    for _ in range(1500):
        outer, inner = nested(rng, 0), nested(rng, 1)
        inside, outside = compose(outer, inner)
        pointers, held = listed(outer), listed(inner)
        assert listed(*inside) == {at: held[to] for at, (_, to) in pointers.items() if to in held}
        assert listed(*outside) == {at: to for at, to in pointers.items() if to[1] not in held}
        hits += bool(inside and outside)
    assert hits > 200


def columns(rng, rows, width):
    """A matrix of bytes from one source, cut at random, and sometimes with one part shifted."""
    cuts = sorted({0, width, *rng.sample(range(width), 3)})
    boxes = []
    for low, high in itertools.pairwise(cuts):
        for first, last in rng.choice([[(0, rows)], [(0, 1), (1, rows)]]):
            start, stride = first * width + low, width + (rng.random() < 0.05)
            axes = [(last - first, width, stride), (high - low, 1, 1)]
            boxes.append(box(start, axes, int(rng.random() < 0.03), start + (rng.random() < 0.03)))
    return boxes


def test_contents_are_one_just_if_their_bytes_are():
    rng, table, equal = random.Random(1), ContentTable(), 0
    for _ in range(120):
        one, other = (table.of(columns(rng, 3, 7), 21) for _ in range(2))
        ours, theirs = listed(*one.boxes), listed(*other.boxes)
        assert (table.normal(one) is table.normal(other)) == (ours == theirs)
        assert all(ours[at] != theirs[at] for at in one.differences(other))
        equal += ours == theirs
        pointer = nested(rng, 0)
        if max(to for _, to in listed(pointer).values()) < 21:
            expected = {at: ours[to] for at, (_, to) in listed(pointer).items()}
            assert listed(*one.through(pointer)) == expected
    assert 15 < equal < 105


def test_some_columns_of_a_huge_matrix_are_one_box():
    rows, width = 10**5, 10**12
    part = box_of(View(0, "uint8", 1, (rows, 10**9), (width, 1), 10**10)).inverse()
    inside, outside = compose(run(rows * width), part)
    assert (inside, len(outside)) == ([part], 2)


def test_layouts_that_fit_badly_are_given_up_on_quickly():
    diagonal = box(0, [(10**6, 1, 10**6 + 10**4)], 0, 0)
    with pytest.raises(TooIntricateError):
        compose(diagonal, box(0, [(10**7, 10**6 + 3, 7), (9, 1, 1)], 1, 0))


def test_a_box_has_one_form():
    merged = box(5, [(3, 4, 6), (1, 9, 9), (2, 2, 3)], 1, 7)
    assert (merged, merged.end) == (Box(5, ((6, 2, 3),), 1, 7), 16)
    assert [run(size) for size in (1, 2)] == [box(0, [(size, 1, 1)], 0, 0) for size in (1, 2)]


def test_two_boxes_disagree_just_where_their_bytes_do():
    rng = random.Random(2)
    for _ in range(100):
        one = nested(rng, 0)
        axes = [(n, step, stride + (rng.random() < 0.3)) for n, step, stride in one.axes]
        other = box(one.start, axes, 0, one.offset)
        ours, theirs = listed(one), listed(other)
        found = list(disagreements(one, other))
        assert all(ours[at] != theirs[at] for at in found) and bool(found) == (ours != theirs)


@pytest.mark.parametrize(
    ("axes", "missed"),
    [
        ([(12, 1, 1)], False),
        ([(5, 12, 0), (12, 1, 1)], False),
        ([(3, 2, 4), (2, 1, 1)], True),
        ([(2, 6, 6), (3, 2, 2), (2, 1, 0)], False),
        ([(2, 3, 3), (3, 1, 2)], True),
        ([(2, 3, 4), (3, 1, 2)], True),  # Windows that overlap are not looked into.
    ],
)
def test_a_byte_is_uncovered_unless_another_box_is_seen_to_take_it(axes, missed):
    evens, other = box(0, [(3, 1, 2)], 0, 0), box(0, axes, 0, 0)
    assert uncovered(evens, [other]) == missed
    assert not uncovered(other, [other])


def test_a_pointer_finds_its_bytes_among_the_columns_of_a_bucket():
    parts = [box(start, [(3, 7, 5), (n, 1, 1)], start, 0) for start, n in ((0, 1), (1, 2), (3, 4))]
    content, held = ContentTable().of(parts, 21), listed(*parts)
    for offset, length, stride in itertools.product(range(9), (1, 2, 3), (1, 6)):
        pointer = box(0, [(length, 1, stride)], 0, offset)
        expected = {at: held[to] for at, (_, to) in listed(pointer).items()}
        assert listed(*content.through(pointer)) == expected


def test_contents_that_cannot_be_compared_are_not_one(monkeypatch):
    table = ContentTable()
    one, other = (table.of([run(n), Box(n, ((9 - n, 1, 2),), 0, n)], 9) for n in (3, 5))
    monkeypatch.setattr(boxes, "_MOST_CUTS", 0)
    assert table.normal(one) is not table.normal(other)


def test_a_content_of_too_many_boxes_is_given_up_on(monkeypatch):
    monkeypatch.setattr(contents, "MOST_BOXES", 2)
    singles = [Box(at, (), at, 0) for at in range(3)]
    assert ContentTable().of(singles[:2], 2).size == 2
    with pytest.raises(TooIntricateError):
        ContentTable().of(singles, 3)
