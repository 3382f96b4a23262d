"""The z3 engine of `same-values`, on programs that are written by hand or run with numpy."""

from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof.proofs.problem import Undecided
from schedproof.proofs.smt.budget import Budget
from schedproof.proofs.smt.values.engine import Unequal, unequal
from schedproof.specs.values.program import (
    Apply,
    Exchange,
    Fill,
    Move,
    Observe,
    ValueProgram,
    ValueStorage,
    View,
    contiguous_strides,
)

X, Y, T, U = range(4)
STORAGES = [ValueStorage(name, 48, "input") for name in "xytu"]


def part(storage, start=0, count=4, dtype="int32"):
    return View(storage, dtype, np.dtype(dtype).itemsize, (count,), (1,), start)


def program(*steps, seen=None, packing=""):
    return ValueProgram(STORAGES, [*steps, Observe("out", seen or part(T), "output")], {}, packing)


def differ(after, before, ranks=1, groups=None):
    sides = (each if isinstance(each, list) else [each] * ranks for each in (after, before))
    return unequal(*sides, groups, Budget(10))


@st.composite
def moves(draw):
    itemsize, shape = (
        draw(st.sampled_from([1, 2, 4])),
        draw(st.sampled_from([(1, 3), (2, 2), (3, 2)])),
    )
    strides = st.sampled_from([(shape[1], 1), (1, shape[0]), (4, 1), (1, 4)])

    def view(strides):
        made = View(draw(st.integers(0, 1)), f"V{itemsize}", itemsize, shape, draw(strides))
        return made._replace(offset=draw(st.integers(0, min(3, (48 - made.end) // itemsize))))

    return Move("move", view(strides | st.just((0, 1))), view(strides))


def with_numpy(steps, seen):
    memory = np.arange(96, dtype=np.uint8).reshape(2, 48)

    def array(view):
        strides = [stride * view.itemsize for stride in view.strides]
        start = view.offset * view.itemsize
        return np.ndarray(view.shape, view.dtype, memory[view.storage], start, strides)

    for step in steps:
        array(step.target)[...] = array(step.source).copy()
    return array(seen).tobytes()


@settings(max_examples=settings().max_examples // 5)
@given(st.lists(moves(), min_size=2, max_size=4), moves(), st.data())
def test_moves_of_mixed_widths_agree_exactly_when_numpy_says_so(steps, look, data):
    others = data.draw(st.permutations(steps))[data.draw(st.integers(0, 1)) :]
    found = differ(program(*others, seen=look.source), program(*steps, seen=look.source))
    assert (found is None) == (with_numpy(others, look.source) == with_numpy(steps, look.source))


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        ((2, 2), (1, 2), 1),
        ((2, 2), (9, 3), 0),
        ((2, 2), (2, 3), 0),
        ((2, 3), (1, 2), 1),
        ((2, 2, 3), (16, 3, 1), 0),
        ((2, 1, 3, 2), (1, 0, 12, 4), 5),
    ],
)
def test_a_strided_move_is_the_moves_of_its_elements(shape, strides, offset):
    places = [offset + int(np.dot(index, strides)) for index in np.ndindex(shape)]
    strided = View(X, "uint8", 1, shape, strides, offset)
    dense = View(T, "uint8", 1, shape, contiguous_strides(shape))
    pairs = [(part(X, at, 1, "uint8"), part(T, i, 1, "uint8")) for i, at in enumerate(places)]
    for way, seen in ((1, part(T, 0, 48, "uint8")), (-1, part(X, 0, 48, "uint8"))):
        singly = program(*(Move("m", *pair[::way]) for pair in pairs), seen=seen)
        assert not differ(program(Move("m", *(strided, dense)[::way]), seen=seen), singly)


def test_a_write_changes_nothing_before_it_or_between_its_elements():
    odd = Fill("f", View(T, "int32", 4, (5,), (2,), 3), 0)
    seen = [part(T, start, 1) for start in range(6)]
    changed = [bool(differ(program(odd, seen=view), program(seen=view))) for view in seen]
    assert changed == [False, False, False, True, False, True]


def test_a_word_is_its_bytes_in_order():
    bytewise = [Move("m", part(X, at, 1, "uint8"), part(T, at, 1, "uint8")) for at in range(4)]
    seen = part(T, 0, 1)
    assert not differ(program(*bytewise, seen=seen), program(seen=part(X, 0, 1)))


def test_tensors_with_no_elements_are_alike_and_change_nothing():
    nothing = part(T, 0, 0)
    assert not differ(program(Fill("f", nothing, 1)), program())
    assert not differ(program(seen=nothing), program(seen=nothing._replace(storage=X)))


@pytest.mark.parametrize(
    ("dtype", "one", "other", "same"),
    [
        ("float32", 1, 1.0, True),
        ("float32", 2**53 - 1, 2.0**53 - 1, True),
        ("float32", 0, -0.0, False),
        ("float32", 2**53, 2**53 + 1, False),
        ("int32", 1, 1.0, False),
    ],
)
def test_a_fill_is_known_by_the_number_that_it_stores(dtype, one, other, same):
    view = part(T, dtype=dtype)
    assert same != bool(differ(*(program(Fill("f", view, n), seen=view) for n in (one, other))))


def call(source, function="f", **more):
    return Apply("call", function, (source,), (part(T),), **more)


def test_a_function_gives_equal_results_on_equal_elements_only():
    direct = program(call(part(X)))
    assert not differ(program(Move("m", part(X), part(U, 3)), call(part(U, 3))), direct)
    assert differ(program(Move("m", part(X, 0, 3), part(U, 0, 3)), call(part(U))), direct)
    assert differ(program(call(part(X), "g")), direct) == Unequal(0, "out")


def test_a_call_on_trust_needs_a_twin_in_the_baseline_even_if_nothing_reads_it():
    trusting = program(call(part(X), on_trust=True), seen=part(Y))
    assert not differ(trusting, program(call(part(X)), seen=part(Y)))
    assert not differ(program(call(part(X), on_trust=True)), program(call(part(X))))
    assert differ(trusting, program(call(part(Y)), seen=part(Y))) == Unequal(0, "call")


def test_a_conversion_is_no_copy_and_fills_differ_by_their_value():
    half = part(U, dtype="float16")
    assert differ(
        program(Move("m", part(X), half), Move("n", half, part(T))),
        program(Move("m", part(X), part(T))),
    )
    assert not differ(program(Fill("a", part(T, 0, 8), 1)), program(Fill("b", part(T), 1)))
    assert differ(program(Fill("a", part(T), 1)), program(Fill("a", part(T), 2)))


def test_the_packing_and_each_type_must_be_the_same():
    assert not differ(program(), program())
    assert differ(program(packing="list"), program()).what == "the packing of the outputs"
    assert differ(program(seen=part(T, dtype="float32")), program())
    assert differ(program()._replace(steps=[]), program())


def reduce(source, target, reduction="sum"):
    return Exchange("r", "all_reduce", "0", source, target, reduction=reduction)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_reduction_goes_element_by_element(ranks):
    whole = program(reduce(part(X), part(T)))
    halves = [reduce(part(X, start, 2), part(T, start, 2)) for start in (2, 0)]
    assert not differ(program(*halves), whole, ranks)
    assert differ(program(reduce(part(X), part(T), "max")), whole, ranks)
    assert differ(program(Move("m", part(X), part(T))), whole, ranks)


def test_a_reduction_is_known_by_its_members_or_else_by_its_groups_name():
    named = [program(reduce(part(X), part(T))._replace(group=name)) for name in "01"]
    assert not differ(*named, 2)
    alone = [[{"0": [0], "1": [0]}, {"0": [1], "1": [1]}], [{"0": [0, 1], "1": [1, 0]}] * 2]
    assert [bool(differ(*named, 2, groups)) for groups in alone] == [False, True]
    assert differ(*named)
    ones = [each._replace(steps=[Fill("f", part(X), 1), *each.steps]) for each in named]
    assert differ(*ones)


def broadcast(root, count=4):
    step = Exchange("b", "broadcast", "0", part(X, 0, count), part(T, 0, count), root=root)
    return program(step, seen=step.target)


@pytest.mark.parametrize("root", [1, 64, 128, 2**20])
def test_a_lone_rank_tells_every_root_from_another(root):
    assert differ(broadcast(root), broadcast(0))


def test_a_broadcast_is_one_members_part_of_a_gather():
    gathered = program(Exchange("g", "all_gather", "0", part(X), part(U, 0, 8)), seen=part(U, 4))
    assert not differ(gathered, broadcast(1))
    assert not differ(gathered, broadcast(1), 2)
    assert differ(gathered, broadcast(0), 2)


def test_an_all_to_all_brings_each_rank_its_own_column():
    exchanged = program(Exchange("a", "all_to_all", "0", part(X), part(T)))
    gather = Exchange("g", "all_gather", "0", part(X), part(U, 0, 8), 2)
    columns = [View(U, "int32", 4, (2, 2), (4, 1), start) for start in (0, 2)]
    square = View(T, "int32", 4, (2, 2), (2, 1))
    picked = [program(gather, Move("m", column, square)) for column in columns]
    assert not differ(picked, exchanged, 2)
    assert differ(picked[::-1], exchanged, 2)


def test_a_reduce_scatter_is_the_own_part_of_an_all_reduce():
    scattered = program(Exchange("s", "reduce_scatter", "0", part(X, 0, 8), part(T), 2, "sum"))
    whole = reduce(part(X, 0, 8), part(U, 0, 8))
    assert not differ([program(whole, seen=part(U, start)) for start in (0, 4)], scattered, 2)


@pytest.mark.parametrize(
    ("starts", "fits"),
    [((4, 6), True), ((2, 8), True), ((4, 4), False), ((3, 6), False), ((4, 7), False)],
)
def test_a_gather_within_one_storage_reads_its_own_part_or_none(starts, fits):
    steps = [Exchange("g", "all_gather", "0", part(T, at, 2), part(T, 4), 2) for at in starts]
    programs = list(map(program, steps))
    with nullcontext() if fits else pytest.raises(Undecided, match="in place"):
        assert not differ(programs, programs)


def test_a_rank_finds_its_own_shard_at_its_place_in_the_group():
    gather = Exchange("g", "all_gather", "0", part(X), part(U, 0, 8), 2)
    picked = [program(gather, seen=part(U, start)) for start in (0, 4)]
    own = program(seen=part(X))
    assert not differ(picked, own, 2)
    assert differ(picked, own, 2, groups=[{"0": [1, 0]}] * 2)
    assert differ(picked[0], own)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_reduce_scatter_reads_every_chunk_on_some_rank(ranks):
    scatter = Exchange("s", "reduce_scatter", "0", part(X, 0, 8), part(T), 2, "sum")
    assert not differ(program(Fill("f", part(X, 8), 0), scatter), program(scatter), ranks)
    found = differ(program(Fill("f", part(X, 7, 1), 0), scatter), program(scatter), ranks)
    assert found == Unequal(ranks - 1, "out")


def test_a_collective_that_is_not_followed_depends_on_its_peers_operands():
    plain, changed = (program(call(part(each), group="0")) for each in (X, Y))
    blind = changed._replace(steps=changed.steps[:1])
    assert not differ([plain, plain], [plain, plain])
    assert differ([plain, blind], [plain, plain._replace(steps=plain.steps[:1])]).rank == 0


@pytest.mark.parametrize(
    ("programs", "reason"),
    [
        ([program(reduce(part(X), part(T))), program()], "different numbers"),
        ([program(reduce(part(X), part(T), op)) for op in ("sum", "max")], "do not match"),
        ([program(Exchange("a", "all_to_all", "0", part(X), part(T)))], "how many ranks"),
        ([program(Exchange("a", "all_to_all", "0", part(X), part(T), 3))], "do not fit"),
        ([program(Exchange("b", "broadcast", "0", part(X), part(T), root=2))] * 2, "not suit"),
        ([program(Exchange("g", "all_gather", "0", part(T), part(T, 0, 8), 2))] * 2, "in place"),
        ([program(*[Move("m", part(T, 1), part(T))] * 30)], "too large"),
        ([program(*[Fill("f", part(T), 0)] * 2000)], "too large"),
    ],
)
def test_what_cannot_be_encoded_is_undecided(programs, reason):
    with pytest.raises(Undecided, match=reason):
        differ(programs, programs)


def test_a_collective_that_is_not_followed_depends_on_each_members_operands_and_place():
    def ranks(*sources):
        return [program(call(part(each), group="0")) for each in sources]

    assert differ(ranks(Y, X), ranks(X, X)) and differ(ranks(X, Y), ranks(X, X))
    gather = Exchange("g", "all_gather", "0", part(T), part(U, 0, 8), 2)
    first, second = (program(call(part(X), group="0"), gather, seen=part(U, at)) for at in (0, 4))
    assert differ(first, second, 2)
