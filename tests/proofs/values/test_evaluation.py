"""The terms of random programs stand for the bytes that ranks would hold, followed one by one."""

import functools
import math
import random

import numpy as np
import pytest

from schedproof.proofs.values import terms
from schedproof.proofs.values.boxes import Box, run
from schedproof.proofs.values.evaluation import evaluated
from schedproof.proofs.values.origins import Origins
from schedproof.specs.values.program import (
    Apply,
    Exchange,
    Fill,
    Move,
    NotFollowedError,
    Observe,
    ValueProgram,
    ValueStorage,
    View,
)
from tests.proofs.values.test_boxes import listed

SIZE = 48
SIZES = {"uint8": 1, "float16": 2, "float32": 4}
STORAGES = [ValueStorage(name, SIZE, "input") for name in "xy"]
INPUTS = {s.name: View(i, "float16", 2, (SIZE // 2,), (1,)) for i, s in enumerate(STORAGES)}
KINDS = ["all_gather", "reduce_scatter", "all_reduce", "broadcast", "all_to_all"]


def some_view(rng, dtype, shape, *, written=False):
    while True:
        strides = (
            rng.choice([0, 1, shape[1], shape[1], shape[1] + 1]),
            rng.choice([0, 1, 1, 1, 3]),
        )
        view = View(rng.randrange(2), dtype, SIZES[dtype], shape, strides, rng.randrange(7))
        if view.end <= SIZE and (view.is_nested() or not written):
            return view


def some_steps(rng, ranks, alike):
    """One step for each rank."""
    dtype, other = rng.choices(list(SIZES), [1, 5, 1], k=2)
    kind, shape = rng.choice([*KINDS, "move", "move", "fill"]), (ranks, rng.randint(1, 2))
    small, reduction, root = (1, shape[1]), rng.choice(["sum", "max"]), rng.randrange(ranks)

    def step():
        source = some_view(rng, dtype, small if kind == "all_gather" else shape)
        if kind == "move":
            return Move("m", source, some_view(rng, other, shape, written=True))
        target = some_view(rng, dtype, small if kind == "reduce_scatter" else shape, written=True)
        if kind == "fill":
            return Fill("f", target, float(root))
        target = target._replace(storage=1 - source.storage)
        return Exchange("e", kind, "0", source, target, ranks, reduction, root)

    return [step()] * ranks if alike or rng.random() < 0.5 else [step() for _ in range(ranks)]


def made(how, *elements):
    return how, elements


def by_hand(rows, ranks):
    """Each rank's storages. A byte is a word and a place in it."""
    memory = [[[((r, s.name), at) for at in range(SIZE)] for s in STORAGES] for r in range(ranks)]

    def starts(view):
        places = (view.offset + int(np.dot(i, view.strides)) for i in np.ndindex(view.shape))
        return [at * view.itemsize for at in places]

    def read(rank, view):
        return [tuple(memory[rank][view.storage][at : at + view.itemsize]) for at in starts(view)]

    for steps in rows:
        sent = [read(r, s.source) for r, s in enumerate(steps) if not isinstance(s, Fill)]
        for rank, step in enumerate(steps):
            target = step.target
            elements = result(step, sent, rank, target.numel)
            for at, element in zip(starts(target), elements, strict=True):
                memory[rank][target.storage][at : at + target.itemsize] = element
    return memory


def result(step, sent, rank, count):
    dtype = step.target.dtype

    def bytes_of(word):
        return [(word, at) for at in range(SIZES[dtype])]

    if isinstance(step, Fill):
        return [bytes_of(made(f"{dtype} {step.value}"))] * count
    if isinstance(step, Move):
        same = step.source.dtype == dtype
        return sent[rank] if same else [bytes_of(made(dtype, each)) for each in sent[rank]]
    if step.kind == "broadcast":
        return sent[step.root]
    if step.kind == "all_gather":
        return [each for own in sent for each in own]
    if step.kind == "all_to_all":
        return [
            each for own in sent for each in own[rank * count // len(sent) :][: count // len(sent)]
        ]
    reduced = [bytes_of(made(step.reduction, *each)) for each in zip(*sent, strict=True)]
    return reduced if step.kind == "all_reduce" else reduced[rank * count :][:count]


def meaning(table, ranks):
    """The byte of a source, as the docstring of its term defines it."""

    def element(source, start, size, rank):
        return tuple(byte(source, start + at, rank) for at in range(size))

    @functools.cache
    def byte(source, at, rank):
        assert 0 <= at < table.spans[source]
        match table.terms[source]:
            case terms.InitialTerm(storage):
                return (rank, storage.name), at
            case terms.FillTerm(dtype, value):
                return made(f"{dtype} {float(value)}"), at
            case terms.CastTerm(inner, (_, was), (dtype, now)):
                return made(dtype, element(inner, at // now * was, was, rank)), at % now
            case terms.GatherTerm(_, inner, pitch):
                return byte(inner, at % pitch, at // pitch)
            case terms.ShardTerm(_, inner, stride):
                return byte(inner, at + rank * stride, rank)
            case terms.SealedTerm(content):
                return byte(*listed(*content.boxes)[at], rank)
            case terms.ReduceTerm(_, reduction, dtype, parts):
                size, parts = SIZES[dtype], parts * (ranks // len(parts))
                each = (element(p, at - at % size + d, size, r) for r, (p, d) in enumerate(parts))
                return made(reduction, *each), at % size

    return byte


def leaves(element):
    """The elements of inputs that it is made of."""
    (how, what), at = element[0]
    return {(how, what, at)} if type(how) is int else set().union(*map(leaves, what))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.nightly) for s in (1, 2, 3))]
)
@pytest.mark.parametrize("alone", [True, False])
def test_each_byte_is_what_the_steps_put_there(alone, seed):
    rng, traced = random.Random(seed), 0
    for _ in range(20):
        ranks, table = rng.choice([1, 2, 2, 3]), terms.TermTable()
        rows = [some_steps(rng, ranks, alone) for _ in range(6)]
        seen = [Observe(name, view, "input") for name, view in INPUTS.items()]
        programs = [
            ValueProgram(STORAGES, [*own, *seen], INPUTS, "") for own in zip(*rows, strict=True)
        ]
        members = [{"0": tuple(range(ranks))}] * ranks
        runs = evaluated(
            programs[: 1 if alone else ranks], None if alone else members, table, math.inf
        )
        byte = meaning(table, ranks)
        for rank, storages in enumerate(by_hand(rows, ranks)):
            own = runs[0 if alone else rank]
            for (step, content), expected in zip(own.observed.values(), storages, strict=True):
                places = sorted(listed(*content.boxes).items())
                assert [byte(*place, rank) for _, place in places] == expected
                for at in range(0, 16, 2):
                    if found := Origins(table, own).ancestry(content, at, step.view, rank, members):
                        assert found.leaves == leaves(expected[at : at + 2])
                        traced += 1
    assert traced > 300


def words(start=0, count=4, storage=0):
    return View(storage, "float16", 2, (count,), (1,), start)


def seen_after(*ranks, table=None):
    programs = [
        ValueProgram(STORAGES, [*steps, Observe("y", INPUTS["y"], "input")], INPUTS, "")
        for steps in ranks
    ]
    members = [dict.fromkeys("01", tuple(range(len(ranks))))] * len(ranks)
    runs = evaluated(programs, members, table or terms.TermTable(), math.inf)
    return [each.observed["y"][1] for each in runs]


REDUCE = Exchange("e", "all_reduce", "0", words(), words(storage=1), reduction="sum")
GATHER = Exchange("e", "all_gather", "0", words(4, 2, 1), words(4, 4, 1), 2)


@pytest.mark.parametrize(
    ("ranks", "reason"),
    [
        ([[REDUCE._replace(size=3)]] * 2, "does not suit a group of 2"),
        ([[REDUCE._replace(root=2)]] * 2, "does not suit a group of 2"),
        ([[GATHER]] * 2, "is not member 1's part"),
        ([[REDUCE], []], "do not all reach e of rank 0"),
    ],
)
def test_collectives_that_cannot_run_are_not_followed(ranks, reason):
    with pytest.raises(NotFollowedError, match=reason):
        seen_after(*ranks)


def test_a_member_may_gather_from_its_own_part_of_the_result():
    ours, theirs = seen_after([GATHER], [GATHER._replace(source=words(6, 2, 1))])
    assert ours is theirs


@pytest.mark.parametrize(
    "others",
    [
        [REDUCE._replace(reduction=op, source=words(at)) for op in ("sum", "max") for at in (0, 1)],
        [Apply("a", f, (words(at),), (words(storage=1),), "0") for f in "fg" for at in (0, 1)],
    ],
)
def test_a_result_depends_on_all_that_another_member_brings(others):
    table = terms.TermTable()
    found = [seen_after([others[0]], [other], table=table)[0] for other in [*others, *others]]
    assert len(set(found)) == 4 and found[:4] == found[4:]


def test_a_fill_is_known_by_the_number_that_it_stores():
    table = terms.TermTable()

    def same(dtype, one, other):
        return table.filled(dtype, 4, one, 4) is table.filled(dtype, 4, other, 4)

    assert same("float32", 1, 1.0) and same("float32", 2**53 - 1, 2.0**53 - 1)
    assert not (same("float32", 0, -0.0) or same("float32", 2**53, 2**53 + 1))
    assert not same("int32", 1, 1.0)


@pytest.mark.parametrize(
    ("axes", "offset", "kept"),
    [
        ([(2, 8, 6), (2, 4, 10), (2, 1, 1)], 2, True),
        ([(2, 8, 6), (2, 4, 11), (2, 1, 1)], 2, False),
        ([(2, 8, 7), (2, 4, 10), (2, 1, 1)], 2, False),
        ([(2, 4, 6), (3, 1, 1)], 2, False),
        ([(2, 1, 1)], 1, False),
        ([(2, 1, 2)], 0, False),
        ([(2, 2, 1)], 0, False),
        ([], 0, False),
    ],
)
def test_a_box_that_cuts_an_element_is_sealed(axes, offset, kept):
    table = terms.TermTable()
    content = table.of([Box(0, tuple(axes), 0, offset)], 16)
    assert (table.in_elements(content, 2) is content) == kept
    assert table.in_elements(content, 1) is content


def test_a_cast_of_any_size_is_exact():
    table = terms.TermTable()
    content = table.filled("float32", 4, 0, 2**60 + 4)
    assert table.cast(content, ("float32", 4), ("uint8", 1)).size == 2**58 + 1


@pytest.mark.parametrize("starts", [(12, 15), (12, 12), (15, 12)])
def test_a_lone_ranks_shard_follows_columns_that_were_written_row_by_row(starts):
    left = View(1, "float16", 2, (2, 2), (4, 1))
    steps = [
        Move("m", left._replace(storage=0, strides=(5, 1)), left),
        *(Move("m", words(at, 2), words(to, 2, 1)) for at, to in zip(starts, (2, 6), strict=True)),
        Exchange("e", "reduce_scatter", "0", words(0, 8, 1), words(), 2, "sum"),
    ]
    table = terms.TermTable()
    program = ValueProgram(STORAGES, [*steps, Observe("x", words(), "input")], INPUTS, "")
    (own,) = evaluated([program], None, table, math.inf)
    places, byte = sorted(listed(*own.observed["x"][1].boxes).items()), meaning(table, 2)
    for rank, (expected, _) in enumerate(by_hand([[step] * 2 for step in steps], 2)):
        assert [byte(*place, rank) for _, place in places] == expected[:8]
    assert any(type(term) is terms.SealedTerm for term in table.terms) == (starts[0] > starts[1])


def test_ranks_of_two_groups_all_run_to_their_end():
    program = ValueProgram(STORAGES, [REDUCE, Observe("y", INPUTS["y"], "input")], INPUTS, "")
    members = [{"0": (0, 1)}] * 2 + [{"0": (2, 3)}] * 2
    runs = evaluated([program] * 4, members, terms.TermTable(), math.inf)
    assert [list(each.observed) for each in runs] == [["y"]] * 4


def test_steps_on_no_elements_change_nothing():
    table, nothing = terms.TermTable(), words(1, 0, 1)
    steps = [
        Move("m", words(0, 0), nothing),
        Exchange("e", "all_to_all", "0", words(0, 0), nothing, 1),
        Apply("a", "f", (nothing,), (nothing,)),
    ]
    (content,) = seen_after(steps, table=table)
    assert content is seen_after([], table=table)[0] and content.boxes == (
        run(SIZE, content.boxes[0].source),
    )


def test_members_that_disagree_get_what_neither_call_would_give():
    table, other = terms.TermTable(), REDUCE._replace(reduction="max")
    pairs = [(REDUCE, other), (REDUCE, REDUCE), (other, other)]
    assert len({seen_after([one], [two], table=table)[0] for one, two in pairs}) == 3
