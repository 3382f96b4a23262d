"""Symbolic integers: run ordinary arithmetic once, and get a formula for all its inputs.

An `Int` is a polynomial over atoms, and an atom is a variable, a quotient, a remainder or a choice.
`//` and `%` round down as Python's do. So that every term has a value, x // 0 is 0 and x % 0 is x;
`recorded_divisors` lets the caller prove that this never happens. Whatever would need a concrete
value, such as `if`, raises `InputError`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b
from math import prod
from typing import Any, Literal, NoReturn, Self

import numpy as np

from schedproof.specs.errors import InputError

_MOST_TERMS = 20_000
_HIGHEST_POWER = 16
_HIGHEST_SHIFT = 4096


class Atom(str):
    """Its text is a variable's name or a digest of its definition, so equal atoms are one atom."""

    kind: Literal["variable", "quotient", "remainder", "choice"]
    #: Dividend and divisor; or condition, chosen and otherwise.
    parts: tuple[Any, ...]

    def __new__(cls, kind: Any, *parts: Int | Bool, name: str = "") -> Self:
        definition = repr([kind, *(part.key() for part in parts)]).encode()
        atom = super().__new__(cls, name or "#" + blake2b(definition, digest_size=16).hexdigest())
        atom.kind, atom.parts = kind, parts
        return atom


#: A product of atoms, sorted. The empty one is 1.
Monomial = tuple[Atom, ...]


def _refused(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise InputError(f"cannot follow {what}")

    return refuse


_no_key = _refused("a symbolic value used as a key of a dict or a set")


class _Term:
    __array_ufunc__ = None  # numpy's scalars then leave `np.int64(2) * term` to us
    __bool__ = _refused(
        "a branch (`if`, `and`, `or`, `not`, `in`, `a < b < c`) on a symbolic value: "
        "combine comparisons with & and |, and choose with numpy.where"
    )
    __index__ = _refused("a symbolic value used as an index, a loop's length or a plain number")
    __truediv__ = __rtruediv__ = _refused("true division: use //")
    __repr__ = _refused("a symbolic value turned into text")
    __invert__ = _refused("`~`, which does not negate a Python bool: write the opposite comparison")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Int:
        if function is not np.where:
            raise InputError(f"cannot follow numpy.{function.__name__}")
        return choice(*args)


class Int(_Term):
    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}

    def key(self) -> tuple[Any, ...]:
        """Equal for equal polynomials. (`==` builds a formula.)"""
        return tuple(sorted(self.terms.items()))

    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    def __add__(self, other: Operand) -> Int:
        terms = dict(self.terms)
        for monomial, factor in as_int(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Int(terms)

    def __mul__(self, other: Operand) -> Int:
        theirs = as_int(other).terms
        size = sum(map(len, self.terms)) * len(theirs) + sum(map(len, theirs)) * len(self.terms)
        if size > _MOST_TERMS:
            raise InputError(f"cannot follow a product of more than {_MOST_TERMS:,} factors")
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in theirs.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Int(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Int:
        return Int({monomial: -factor for monomial, factor in self.terms.items()})

    def __pos__(self) -> Int:
        return self

    def __abs__(self) -> Int:
        return choice(self >= 0, self, -self)

    def __sub__(self, other: Operand) -> Int:
        return self + -as_int(other)

    def __rsub__(self, other: Operand) -> Int:
        return -self + other

    def __divmod__(self, other: Operand) -> tuple[Int, Int]:
        divisor = as_int(other)
        if (divisors := _divisors.get()) is not None:
            divisors.append(divisor)
        return of(Atom("quotient", self, divisor)), of(Atom("remainder", self, divisor))

    def __rdivmod__(self, other: Operand) -> tuple[Int, Int]:
        return divmod(as_int(other), self)

    def __floordiv__(self, other: Operand) -> Int:
        return divmod(self, other)[0]

    def __rfloordiv__(self, other: Operand) -> Int:
        return as_int(other) // self

    def __mod__(self, other: Operand) -> Int:
        return divmod(self, other)[1]

    def __rmod__(self, other: Operand) -> Int:
        return as_int(other) % self

    def __pow__(self, other: Operand) -> Int:
        return as_int(prod([self] * _small(other, "an exponent", _HIGHEST_POWER)))

    def __lshift__(self, other: Operand) -> Int:
        return self * (1 << _small(other, "a shift", _HIGHEST_SHIFT))

    def __rshift__(self, other: Operand) -> Int:
        return self // (1 << _small(other, "a shift", _HIGHEST_SHIFT))

    __rpow__ = __rlshift__ = __rrshift__ = _refused("a symbolic exponent or shift")

    def __and__(self, other: Operand) -> Int:
        mask = as_int(other).constant()
        if mask is None or mask.bit_length() > 64:
            raise InputError("cannot follow &, | or ^ unless one side is a constant of 64 bits")
        if mask < 0:
            return self - (self & ~mask)
        total = as_int(0)
        while mask:  # one run of set bits at a time
            low = mask & -mask
            high = (mask + low) & ~mask
            total += self % high - self % low
            mask -= high - low
        return total

    def __or__(self, other: Operand) -> Int:
        return self + other - (self & other)

    def __xor__(self, other: Operand) -> Int:
        return self + other - 2 * (self & other)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def __ge__(self, other: Operand) -> Bool:
        return Bool(">=", self - other)

    def __le__(self, other: Operand) -> Bool:
        return Bool(">=", as_int(other) - self)

    def __gt__(self, other: Operand) -> Bool:
        return self - 1 >= other

    def __lt__(self, other: Operand) -> Bool:
        return self + 1 <= other

    def __eq__(self, other: Operand) -> Bool:  # type: ignore[override]
        return Bool("=", self - other)

    def __ne__(self, other: Operand) -> Bool:  # type: ignore[override]
        return negation(self == other)

    __hash__ = _no_key


class Bool(_Term):
    """`>=` and `=` compare their one part with 0. `and`, `or` and `not` have formulas as parts."""

    def __init__(self, kind: Literal[">=", "=", "and", "or", "not"], *parts: Any) -> None:
        self.kind, self.parts = kind, parts

    def key(self) -> tuple[Any, ...]:
        return self.kind, *(part.key() for part in self.parts)

    def __and__(self, other: Bool | bool) -> Bool:
        return all_of([self, other])

    def __or__(self, other: Bool | bool) -> Bool:
        return any_of([self, other])

    # Python adds two comparisons, and numpy takes their `or`. With a number, they agree.
    def __add__(self, other: Int | int) -> Int:
        return as_int(self) + _number(other)

    def __sub__(self, other: Int | int) -> Int:
        return as_int(self) - _number(other)

    def __rsub__(self, other: Int | int) -> Int:
        return _number(other) - as_int(self)

    def __mul__(self, other: Int | int) -> Int:
        return as_int(self) * _number(other)

    def __eq__(self, other: Operand) -> Bool:  # type: ignore[override]
        return as_int(self) == other

    def __ne__(self, other: Operand) -> Bool:  # type: ignore[override]
        return as_int(self) != other

    __rand__ = __and__
    __ror__ = __or__
    __radd__ = __add__
    __rmul__ = __mul__
    __hash__ = _no_key


Operand = Int | Bool | int


def variables(names: str) -> list[Int]:
    """One variable for each word. Equal names are the same variable."""
    return [of(Atom("variable", name=name)) for name in names.split()]


def of(*atoms: Atom) -> Int:
    """The product of `atoms`."""
    return Int({tuple(sorted(atoms)): 1})


def as_int(value: object) -> Int:
    if isinstance(value, Int):
        return value
    if isinstance(value, Bool):
        return choice(value, 1, 0)
    if isinstance(value, int | np.integer):
        return Int({(): int(value)})
    raise InputError(f"cannot follow a {type(value).__name__} where an integer belongs")


def as_bool(value: object) -> Bool:
    if isinstance(value, Bool):
        return value
    if isinstance(value, bool | np.bool_):
        return Bool("and" if value else "or")
    raise InputError(f"cannot follow a {type(value).__name__} where a comparison belongs")


def all_of(formulas: Iterable[Bool | bool]) -> Bool:
    return Bool("and", *map(as_bool, formulas))


def any_of(formulas: Iterable[Bool | bool]) -> Bool:
    return Bool("or", *map(as_bool, formulas))


def negation(formula: Bool) -> Bool:
    return Bool("not", formula)


def implies(premise: Bool, conclusion: Bool) -> Bool:
    return negation(premise) | conclusion


def below(value: Int, stop: Int | int) -> Bool:
    """0 <= value < stop."""
    return (value >= 0) & (value < stop)


def choice(condition: Operand, chosen: Int | int, otherwise: Int | int) -> Int:
    test = condition if isinstance(condition, Bool) else as_int(condition) != 0
    return of(Atom("choice", test, _number(chosen), _number(otherwise)))


_divisors: ContextVar[list[Int] | None] = ContextVar("divisors", default=None)


@contextmanager
def recorded_divisors() -> Iterator[list[Int]]:
    """Collects every divisor, also of a result that is dropped: Python would raise there too."""
    divisors: list[Int] = []
    token = _divisors.set(divisors)
    try:
        yield divisors
    finally:
        _divisors.reset(token)


def _number(value: object) -> Int:
    if isinstance(value, Bool | bool):
        raise InputError("cannot follow a truth value used as a number here: wrap it in int()")
    return as_int(value)


def _small(value: Operand, what: str, most: int) -> int:
    number = as_int(value).constant()
    if number is None or not 0 <= number <= most:
        raise InputError(f"cannot follow {what} that is not a constant from 0 to {most}")
    return number
