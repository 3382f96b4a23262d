"""Splits and merges of loops, for all extents and factors.

The index expressions are built with the loop IR's own operators, and run on symbolic integers.
"""

from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.symbolic import Bool, Int, below, implies, variables
from schedproof.specs.fusion import expr

size, factor, second, rows, index, outer, inner = variables(
    "size factor second rows index outer inner"
)
_POSITIVE = [size >= 1, factor >= 1]


def _ceil_div(a: Int, b: Int) -> Int:
    value: Int = expr.evaluate(expr.ceil_div(expr.var("a"), expr.var("b")), {"a": a, "b": b})
    return value


def _same(a: Bool, b: Bool) -> Bool:
    return implies(a, b) & implies(b, a)


def split_in_range() -> list[Obligation]:
    given = [*_POSITIVE, below(outer * factor + inner, size), below(inner, factor)]
    sentence = "if a split's input and inner index are in range, so is its outer index"
    return [Obligation("outer", sentence, given, below(outer, _ceil_div(size, factor)))]


def split_needs_guard() -> list[Obligation]:
    loops = [*_POSITIVE, below(outer, _ceil_div(size, factor)), below(inner, factor)]
    last = (_ceil_div(size, factor) - 1) * factor + factor - 1
    return [
        Obligation(
            "divisible",
            "a split that divides stays in range",
            [*loops, size % factor == 0],
            below(outer * factor + inner, size),
        ),
        Obligation(
            "indivisible",
            "the last iteration of any other split is out of range",
            [*_POSITIVE, size % factor != 0],
            last >= size,
        ),
    ]


def merge_in_range() -> list[Obligation]:
    goal = _same(below(index // size, rows), below(index, rows * size))
    sentence = "a merge's outer input is in range exactly when its output is"
    return [Obligation("outer", sentence, [size >= 1, rows >= 1], goal)]


def padding_in_range() -> list[Obligation]:
    left, right = variables("left right")
    given = [left >= 0, right >= 0, below(index, size)]
    sentence = "an index in range stays in range when its axis is padded"
    return [Obligation("padded", sentence, given, below(index + left, left + size + right))]


def split_commutes_with_merge() -> list[Obligation]:
    """`size` is the inner extent, and (outer, inner) are the two loops in the end."""
    pieces = variables("pieces")[0]
    given = [factor >= 1, pieces >= 1, rows >= 1]
    whole, merged = pieces * factor, outer * factor + inner
    row, column = outer // pieces, outer % pieces * factor + inner
    return [
        Obligation(
            "extents",
            "if the factor divides the inner extent, both orders give the same loops",
            given,
            rows * _ceil_div(whole, factor) == _ceil_div(rows * whole, factor),
        ),
        Obligation(
            "indices",
            "and each iteration has the same indices",
            [*given, outer >= 0, below(inner, factor)],
            (merged // whole == row) & (merged % whole == column),
        ),
        Obligation(
            "only-then",
            "otherwise, with two rows or more, both orders have an iteration that is padding in "
            "one, and starts row 1 in the other",
            [*_POSITIVE, rows >= 2, inner != 0, outer == size // factor, inner == size % factor],
            below(outer, _ceil_div(size, factor))
            & (merged >= size)
            & (merged < rows * size)
            & (merged // size == 1),
        ),
    ]


def splits_compose() -> list[Obligation]:
    given, both = [*_POSITIVE, second >= 1], second * factor
    twice = (index // factor // second, index // factor % second, index % factor)
    once = (index // both, index % both // factor, index % both % factor)
    same = [ours == theirs for ours, theirs in zip(twice, once, strict=True)]
    return [
        Obligation(
            "extents",
            "splitting by n and the outer part by m gives the loops of a split by m * n, then n",
            given,
            (_ceil_div(_ceil_div(size, factor), second) == _ceil_div(size, both))
            & (_ceil_div(both, factor) == second),
        ),
        # Each leans on those before it: Z3 can take ten times as long over their conjunction.
        *(
            Obligation(
                loop,
                f"and each element is at the same iteration of the {loop} loop",
                [*given, index >= 0, *same[:depth]],
                same[depth],
            )
            for depth, loop in enumerate(("outer", "middle", "inner"))
        ),
    ]


def index_rules() -> list[Obligation]:
    """What `proofs/fusion` rewrites by, before it asks Z3."""
    joined, digits = outer * factor + inner, [factor >= 1, below(inner, factor)]
    inside, both = [*_POSITIVE, below(index, size)], second * factor
    rules = {
        "digits": (
            "dividing a joined index gives back its parts",
            digits,
            (joined // factor == outer) & (joined % factor == inner),
        ),
        "join": (
            "joining a quotient and its remainder gives back the index",
            [factor >= 1],
            index // factor * factor + index % factor == index,
        ),
        "joined-range": (
            "parts in range join to an index in range",
            [*digits, outer < rows],
            joined < rows * factor,
        ),
        "outer-range": (
            "the outer part of an index in range is in range, in an inner and an outer split",
            inside,
            (index // factor < _ceil_div(size, factor))
            & (index // _ceil_div(size, factor) < factor),
        ),
        "two-steps": (
            "dividing by a product is dividing by each factor in turn",
            [factor >= 1, second >= 1],
            index // both == index // factor // second,
        ),
    }
    return [Obligation(name, *rule) for name, rule in rules.items()]
