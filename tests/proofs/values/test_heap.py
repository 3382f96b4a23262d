"""Reads after strided writes, against numpy's."""

import itertools
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from schedproof.proofs.values import heap as heaps
from schedproof.proofs.values.heap import Heap
from schedproof.proofs.values.terms import FillTerm, TermTable
from schedproof.specs.values.program import ValueStorage, View
from tests.proofs.values.test_boxes import listed

SIZE = 48


def some_view(rng):
    while True:
        shape = tuple(rng.randint(1, 6) for _ in range(rng.randint(1, 3)))
        strides = tuple(rng.choice([0, 1, 1, 2, 3, 4, 6, 8, 12]) for _ in shape)
        view = View(0, "uint8", 1, shape, strides, rng.randrange(SIZE // 2))
        if view.end <= SIZE:
            return view


def test_a_read_gives_the_latest_write_of_each_byte():
    rng = random.Random(0)
    for _ in range(60):
        table = TermTable()
        heap, marks = Heap([ValueStorage("x", SIZE)], table), np.arange(SIZE)
        heap.read(View(0, "uint8", 1, (SIZE,), (1,)))
        for step in range(12):
            view = some_view(rng)
            strides = [stride * marks.itemsize for stride in view.strides]
            real = as_strided(marks[view.offset :], view.shape, strides)
            if view.is_nested() and rng.random() < 0.6:
                content = table.whole(FillTerm("uint8", str(step)), view.numel)
                heap.write(view, content)
                real[...] = 1000 * content.boxes[0].source + np.arange(view.numel).reshape(
                    view.shape
                )
            else:
                found = sorted(listed(*heap.read(view).boxes).items())
                assert [1000 * source + at for _, (source, at) in found] == real.ravel().tolist()


def test_a_read_in_too_many_parts_is_equal_only_to_the_same_read(monkeypatch):
    monkeypatch.setattr(heaps, "_MOST_PARTS", 0)
    table = TermTable()

    def read(value, start):
        heap = Heap([ValueStorage("x", SIZE)], table)
        heap.write(View(0, "uint8", 1, (2,), (1,), 4), table.filled("uint8", 1, value, 2))
        return heap.read(View(0, "uint8", 1, (8,), (1,), start))

    assert len(read(1, 0).boxes) == 1 and read(1, 0) is read(1, 0)
    assert len({read(1, 0), read(2, 0), read(1, 1)}) == 3


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (2, 0, 2), (2, 2, 0)])
def test_a_tensor_with_no_elements_holds_nothing_and_a_write_to_it_changes_nothing(shape):
    table = TermTable()
    heap = Heap([ValueStorage("x", SIZE)], table)
    for strides in itertools.product((0, 1, 4), repeat=len(shape)):
        empty, whole = View(0, "uint8", 1, shape, strides, 2), View(0, "uint8", 1, (SIZE,), (1,))
        nothing, before = heap.read(empty), heap.read(whole)
        assert (nothing.boxes, nothing.size) == ((), 0)
        assert table.whole(FillTerm("uint8", "1"), 0) is nothing
        heap.write(empty, nothing)
        assert heap.read(whole) is before
