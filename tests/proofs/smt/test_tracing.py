import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from schedproof.proofs.smt.symbolic import as_int, variables
from schedproof.proofs.smt.terms import evaluate
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.errors import InputError

(x,) = variables("x")
RARE = {10**9: 0}
CALLS = []
COUNTER = itertools.count()
STRIDES = [3, 5]
kind_of = type


def swallows(i):
    try:
        return RARE[i]
    except Exception:
        return i


def counts_in_a_closure():
    calls = 0

    def function(i):
        nonlocal calls
        calls += 1
        return i + calls // 10**9

    return function


def counts_in_a_list(i):
    CALLS.append(i)
    return i + len(CALLS) // 10**9


def matches(i):
    match i:
        case int():
            return 0
    return i


def updates_an_alias(i):
    first = second = np.where(i > 0, i, 0)
    first += 1
    return second


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda i: i if i < 5 else 0, "a branch"),
        (lambda i: 0 if i in (3, 4) else i, "a branch"),
        (lambda i: np.where(0 < i < 5, 0, i), "a branch"),
        (lambda i: 0 if i in {3, 4} else i, "key of a dict"),
        (lambda i: RARE.get(i, i), "key of a dict"),
        (lambda i: STRIDES[i % 2], "an index"),
        (lambda i: sum(range(i)), "an index"),
        (lambda i: int(i / 2), "true division"),
        (lambda i: i * 1.0, "a float"),
        (lambda i: i == "3", "a str"),
        (lambda i: len(f"{i}"), "text"),
        (lambda i: i ^ (i >> 1), "a constant"),
        (lambda i: 2**i, "exponent"),
        (lambda i: np.where(~(i < 3), 0, i), "`~`"),
        (lambda i: (i < 3) + (i < 5), "truth value"),
        (lambda i: 0 if isinstance(i, int) else i, "isinstance"),
        (lambda i: 0 if kind_of(i) in (int,) else i, "type"),
        (lambda i: 0 if hasattr(i, "real") else i, "hasattr"),
        (lambda i: 0 if i.__class__ == int else i, "__class__"),  # noqa: E721
        (lambda i: 0 if i is STRIDES[0] else i, "`is`"),
        (lambda i: i + next(COUNTER), "next"),
        (lambda i: math.gcd(i, 6), "gcd"),
        (lambda i: any(i // k > 0 for k in (1, 0)), "generator"),
        (lambda i: i.bit_length(), "bit_length"),
        (swallows, "`try`"),
        (matches, "class pattern"),
        (counts_in_a_closure(), "nonlocal"),
        (counts_in_a_list, "a list"),
        (updates_an_alias, "in place"),
    ],
)
def test_what_could_differ_on_ints_is_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        trace(function, x)


def updating(passed_on):
    """Updates in place what `passed_on` makes of an array, and returns that array."""

    def function(i):
        array = np.where(i > 0, i, 0)
        other = passed_on(array, i)
        other -= 1
        return array

    return function


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda a, i: max(a, 0),
        lambda a, i: max(0, a),
        lambda a, i: min([9, a, i + 1]),
        lambda a, i: max(min(a, 9), -1),
        lambda a, i: max([a]),
        lambda a, i: max(each for each in (a, -1)),
        lambda a, i: sum([], a),
        lambda a, i: math.prod([], start=a),
        lambda a, i: tuple(reversed((a, 0)))[1],
    ],
)
def test_an_array_is_still_one_after_a_call_that_hands_it_back(passed_on):
    function = updating(passed_on)
    assert function(3) == 2
    with pytest.raises(InputError, match="in place"):
        trace(function, x)


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda a, i: np.maximum(a, 0),
        lambda a, i: np.minimum(9, a),
        lambda a, i: int(a),
        lambda a, i: abs(a),
        lambda a, i: sum([a]),
        lambda a, i: math.prod([a]),
        lambda a, i: a**1,
        lambda a, i: divmod(a, 1)[0],
        lambda a, i: max(i, 0),
    ],
)
def test_a_new_number_made_of_an_array_may_be_updated_in_place(passed_on):
    function = updating(passed_on)
    assert evaluate(as_int(trace(function, x).value), {"x": 3}) == function(3) == 3


def clamp(i, low=None, *, high=4):
    return min(max(i, -2 if low is None else low), high)


def doubled(i, times):
    return i if times == 0 else doubled(2 * i, times - 1)


@dataclass
class Tiles:
    width: int

    @property
    def area(self):
        return self.width**2

    def row(self, i):
        return i // self.area

    def __call__(self, i):
        return self.row(i) + i % self.width


@pytest.mark.parametrize(
    "function",
    [
        clamp,
        partial(clamp, high=1),
        Tiles(2),
        Tiles(2).row,
        lambda i: doubled(clamp(i), 3),
        lambda i: sum(divmod(i, -3)) + abs(i) + min([i, 2, -i]),
        lambda i: np.minimum(i, 2) + np.maximum(1, i) * np.where((i > 0) & (i != 3), i, 7),
        lambda i: sum(i * stride for stride in STRIDES) + (i < 2) * 3 + int(i == 4),
        lambda i: (i << 2) + (i >> 1) + (i & 13) + (i | -4) + (9 ^ i) + i**3,
    ],
)
def test_the_term_has_the_functions_values(function):
    term = as_int(trace(function, x).value)
    assert [evaluate(term, {"x": i}) for i in range(-9, 9)] == [function(i) for i in range(-9, 9)]


def test_a_division_counts_even_if_its_result_is_dropped():
    defined = trace(lambda i: (7 // (i - 2), i)[1], x).defined
    assert [i for i in range(5) if not evaluate(defined, {"x": i})] == [2]
