"""The terms of random programs stand for the bytes that ranks would hold, followed one by one."""

import functools
import math
import random

import numpy as np
import pytest

from schedproof.proofs.values import terms
from schedproof.proofs.values.evaluation import evaluated
from schedproof.proofs.values.origins import Origins
from schedproof.specs.values.program import (
    Exchange,
    Fill,
    Move,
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
            run = runs[0 if alone else rank]
            for (step, content), expected in zip(run.observed.values(), storages, strict=True):
                places = sorted(listed(*content.boxes).items())
                assert [byte(*place, rank) for _, place in places] == expected
                for at in range(0, 16, 2):
                    if found := Origins(table, run).ancestry(content, at, step.view, rank, members):
                        assert found.leaves == leaves(expected[at : at + 2])
                        traced += 1
    assert traced > 300
