"""Undoes splits and merges one at a time, so that Z3 gets small questions or none.

Every variable is at least 0 and every divisor positive. The rules are those of the theorem
`index-rules`, plus sums and products of bounds, and that a second xor undoes the first. They can
prove, and never refute.
"""

from collections.abc import Iterable
from math import inf

from schedproof.specs.fusion.expr import ONE, TRUE, ZERO, Expr, binary, ceil_div, conjuncts, xor


class Facts:
    def __init__(self, given: Iterable[Expr]) -> None:
        self._limits: dict[Expr, list[Expr]] = {}
        self._equal: dict[Expr, Expr] = {}
        self._seen: dict[Expr, Expr] = {}
        self._largest: dict[Expr, float] = {}
        parts = [part for each in given for part in conjuncts(each)]
        for _ in range(2):  # the second round sees each fact in the light of the later ones
            #: What is given, simplified.
            self.known = [self._learn(part) for part in parts]

    def _learn(self, fact: Expr) -> Expr:
        if fact.op not in ("<", "=="):
            return fact
        a, b = map(self.simplified, fact.args)
        if fact.op == "<" and b is not ONE:
            if b not in self._limits.setdefault(a, []):
                self._limits[a].append(b)
                self._seen, self._largest = {}, {}
            return a < b
        if fact.op == "<" and not self.natural(a):
            return a < b
        b = ZERO if fact.op == "<" else b
        if a.value is None and a is not b:
            self._equal[a], self._seen = b, {}
        return fact

    def simplified(self, expr: Expr) -> Expr:
        """Equal to `expr` wherever the facts hold."""
        if expr not in self._seen:
            result = expr
            if undone := self._unswizzled(expr):
                result = self.simplified(undone)
            elif expr.op not in ("var", "const"):
                result = self._combined(expr.op, *map(self.simplified, expr.args))
            self._seen[expr] = self._equal.get(result, result)
        return self._seen[expr]

    def _unswizzled(self, expr: Expr) -> Expr | None:
        """Each bit of a ^ (a ^ b) is that bit of b."""
        if (outer := _xor_of(expr)) and (inner := _xor_of(outer[1])):
            (a, _, bits), (again, b, inner_bits) = outer, inner
            if bits == inner_bits and self.simplified(a) is self.simplified(again):
                return b % (1 << bits)
        return None

    def _combined(self, op: str, a: Expr, b: Expr) -> Expr:
        if op in ("//", "%"):
            high, low = _digits(a, b)
            if self.natural(low) and self.less(low, b):
                return high if op == "//" else low
        elif op == "+" and b.op == "%" and a is (b.args[0] // b.args[1]) * b.args[1]:
            whole: Expr = b.args[0]
            return whole
        elif op == "<" and self.less(a, b):
            return TRUE
        return binary(op, a, b)

    def natural(self, expr: Expr) -> bool:
        if expr.op in ("+", "*"):
            return all(map(self.natural, expr.args))
        if expr.op == "//":
            return self.natural(expr.args[0])
        if expr.op == "-":
            return expr.args[1] is ONE and self.positive(expr.args[0])
        return expr.op in ("var", "%") or (expr.value is not None and expr.value >= 0)

    def positive(self, expr: Expr) -> bool:
        if expr.op == "*":
            return all(map(self.positive, expr.args))
        if (whole := _rounded_up(expr)) is not None:
            return self.positive(whole)
        return (expr.value or 0) > 0 or expr in self._limits.get(ZERO, ())

    def less(self, a: Expr, b: Expr) -> bool:
        if b in self._limits.get(a, ()) or (a.op == "%" and a.args[1] is b):
            return True
        if a.value is not None and a.value <= 0 and (self.natural if a.value else self.positive)(b):
            return True
        if b.value is not None and self._most(a) < b.value:
            return True
        if a.op == "//":
            x, n = a.args
            whole = _rounded_up(b) if b.op == "//" and b.args[1] is n else None
            if (whole is not None and self.less(x, whole)) or self.less(x, b * n):
                return True
            if n.op == "//" and n.args[1] is b and (whole := _rounded_up(n)) is not None:
                return self.less(x, whole)
        if b.op == "*" and a.op in ("+", "*"):
            high, low = _digits(a, b.args[1])
            if high is not ZERO and self.natural(low) and self.less(low, b.args[1]):
                return self.less(high, b.args[0])
        return False

    def _most(self, expr: Expr) -> float:
        if expr.value is not None:
            return expr.value
        if expr not in self._largest:
            bounds = [b.value - 1 for b in self._limits.get(expr, ()) if b.value is not None]
            if expr.op == "%" and expr.args[1].value:
                bounds.append(expr.args[1].value - 1)
            elif expr.op in ("+", "*", "//") and self.natural(expr):
                a, b = map(self._most, expr.args)
                if expr.op == "//" and a < inf:
                    bounds.append(int(a) // (expr.args[1].value or 1))
                elif max(a, b) < inf:
                    bounds.append(int(a + b if expr.op == "+" else a * b))
            self._largest[expr] = min(bounds, default=inf)
        return self._largest[expr]


def _digits(expr: Expr, base: Expr) -> tuple[Expr, Expr]:
    """(high, low) with expr = high * base + low."""
    first, low = expr.args if expr.op == "+" else (expr, ZERO)
    if first.op == "*" and first.args[1] is base:
        return first.args[0], low
    return ZERO, expr


def _xor_of(expr: Expr) -> tuple[Expr, Expr, int] | None:
    """(a, b, bits), if `expr` is `xor` of them."""
    lowest, bits = expr, 1
    while lowest.op == "+":
        lowest, bits = lowest.args[0], bits + 1
    if lowest.op == "%" and lowest.args[0].op == "+":
        a, b = lowest.args[0].args
        if xor(a, b, bits) is expr:
            return a, b, bits
    return None


def _rounded_up(expr: Expr) -> Expr | None:
    """n, if `expr` is ceil(n / d)."""
    if expr.op == "//" and expr.args[0].op == "+":
        whole: Expr = expr.args[0].args[0]
        if ceil_div(whole, expr.args[1]) is expr:
            return whole
    return None
