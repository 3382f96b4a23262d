"""Index and guard expressions. The printer, the executors and the prover all read these.

Equal expressions are one object. `//` and `%` floor, and their divisors are positive.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "==": operator.eq,
    "&": operator.and_,
}
_BINDING = {"&": 0, "<": 1, "==": 1, "+": 2, "-": 2, "*": 3, "//": 3, "%": 3}


class Expr:
    """`op` is "const" or "var" with one argument, or a key of `OPERATORS` with two `Expr`s."""

    __slots__ = ("__weakref__", "args", "op", "variables")
    _made: WeakValueDictionary[object, Expr] = WeakValueDictionary()  # noqa: RUF012
    op: str
    args: tuple[Any, ...]
    variables: frozenset[str]

    def __new__(cls, op: str, *args: Any) -> Expr:
        key = (op, type(args[0]), args)
        if (expr := cls._made.get(key)) is None:
            expr = cls._made[key] = super().__new__(cls)
            expr.op, expr.args = op, args
            inner = (arg.variables for arg in args if isinstance(arg, Expr))
            expr.variables = frozenset(args if op == "var" else ()).union(*inner)
        return expr

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, *self.args)

    @property
    def value(self) -> int | None:
        return self.args[0] if self.op == "const" else None

    def __add__(self, other: Expr | int) -> Expr:
        return binary("+", self, other)

    def __sub__(self, other: Expr | int) -> Expr:
        return binary("-", self, other)

    def __mul__(self, other: Expr | int) -> Expr:
        return binary("*", self, other)

    def __floordiv__(self, other: Expr | int) -> Expr:
        return binary("//", self, other)

    def __mod__(self, other: Expr | int) -> Expr:
        return binary("%", self, other)

    def __lt__(self, other: Expr | int) -> Expr:
        return binary("<", self, other)

    def equals(self, other: Expr | int) -> Expr:
        return binary("==", self, other)

    def __repr__(self) -> str:
        if self.op in ("const", "var"):
            return str(self.args[0])
        rank = _BINDING[self.op]
        left, right = (
            f"({arg})" if _BINDING.get(arg.op, 9) < rank + side else str(arg)
            for side, arg in enumerate(self.args)
        )
        return f"{left} {'and' if self.op == '&' else self.op} {right}"


def const(value: int) -> Expr:
    return Expr("const", value)


def var(name: str) -> Expr:
    return Expr("var", name)


ZERO, ONE, TRUE = const(0), const(1), const(True)


def binary(op: str, a: Expr | int, b: Expr | int) -> Expr:
    """Folds constants and identities, and nothing that needs a fact about a variable."""
    a, b = (x if isinstance(x, Expr) else const(x) for x in (a, b))
    if a.value is not None and b.value is not None and (b.value or op not in ("//", "%")):
        return const(OPERATORS[op](a.value, b.value))
    if (op, b) in (("+", ZERO), ("-", ZERO), ("*", ONE), ("//", ONE), ("&", TRUE)):
        return a
    if (op, a) in (("+", ZERO), ("*", ONE), ("&", TRUE)):
        return b
    if (op, b) in (("*", ZERO), ("%", ONE)) or (op in ("*", "//", "%") and a is ZERO):
        return ZERO
    return TRUE if op == "==" and a is b else Expr(op, a, b)


def ceil_div(a: Expr, b: Expr) -> Expr:
    return (a + (b - 1)) // b


def xor(a: Expr, b: Expr, bits: int) -> Expr:
    """Of the lowest `bits`, in arithmetic, so that nothing that reads it needs a new operator."""
    return sum(((a // 2**n + b // 2**n) % 2 * 2**n for n in range(bits)), ZERO)


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(operator.mul, factors, ONE)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: binary("&", a, b), dict.fromkeys(conditions), TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    if condition.op == "&":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [] if condition is TRUE else [condition]


def evaluate(expr: Expr, values: Mapping[str, Any]) -> Any:
    """Works on integers, on arrays and on symbolic integers."""
    return _fold(expr, lambda e: values[e.args[0]], lambda e: e.args[0], _apply, {})


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    result: Expr = _fold(expr, lambda e: values.get(e.args[0], e), lambda e: e, binary, {})
    return result


def _apply(op: str, a: Any, b: Any) -> Any:
    return OPERATORS[op](a, b)


def _fold(expr: Expr, variable: Any, constant: Any, combine: Any, seen: dict[Expr, Any]) -> Any:
    if expr.op in ("var", "const"):
        return (variable if expr.op == "var" else constant)(expr)
    if expr not in seen:
        a, b = (_fold(arg, variable, constant, combine, seen) for arg in expr.args)
        seen[expr] = combine(expr.op, a, b)
    return seen[expr]
