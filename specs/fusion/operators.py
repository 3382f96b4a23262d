"""What the elementwise operators and the dtypes mean, on Python numbers.

An operator works in double precision, or exactly on integers, and gives the IEEE result where
Python would raise. `CONVERT` then rounds or wraps it to the target's type.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

ITEMSIZE: dict[str, int] = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}
FLOATING = frozenset(dtype for dtype in ITEMSIZE if "float" in dtype)


def _ieee(quick: Callable[..., float], total: Callable[..., Any]) -> Callable[..., float]:
    def apply(*operands: float) -> float:
        try:
            return quick(*operands)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(total(*map(np.float64, operands)))

    return apply


_exp = _ieee(math.exp, np.exp)
_sqrt = _ieee(math.sqrt, np.sqrt)
_div = _ieee(operator.truediv, np.divide)
_real_pow = _ieee(math.pow, np.power)


def _pow(base: float, exponent: float) -> float:
    if isinstance(base, int) and isinstance(exponent, int):
        if exponent < 0 and abs(base) != 1:
            return 0
        return int(pow(base, abs(exponent), 1 << 64))
    return _real_pow(base, exponent)


def _whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    def apply(x: float) -> float:
        return math.copysign(rounding(x), x) if isinstance(x, float) and math.isfinite(x) else x

    return apply


def _maximum(a: float, b: float) -> float:
    return a if a > b or math.isnan(a) else b


def _minimum(a: float, b: float) -> float:
    return a if a < b or math.isnan(a) else b


def _comparison(exact: Callable[[float, float], bool]) -> Callable[..., bool]:
    """Python compares an integer with a float exactly, where C and torch round it first."""

    def apply(a: float, b: float) -> bool:
        real = isinstance(a, float) or isinstance(b, float)
        return exact(float(a), float(b)) if real else exact(a, b)

    return apply


_UNARY: dict[str, Callable[..., float]] = {
    "set": lambda x: x,
    "neg": operator.neg,
    "abs": abs,
    "relu": lambda x: _maximum(x, 0),
    "floor": _whole(math.floor),
    "ceil": _whole(math.ceil),
    "exp": _exp,
    "log": _ieee(math.log, np.log),
    "sqrt": _sqrt,
    "rsqrt": lambda x: _div(1.0, _sqrt(x)),
    "reciprocal": lambda x: _div(1.0, x),
    "sin": _ieee(math.sin, np.sin),
    "cos": _ieee(math.cos, np.cos),
    "tan": _ieee(math.tan, np.tan),
    "tanh": math.tanh,
    "erf": math.erf,
    "sigmoid": lambda x: 1.0 / (1.0 + _exp(-x)),
    "silu": lambda x: x / (1.0 + _exp(-x)),
    "gelu": lambda x: 0.5 * x * (1.0 + math.erf(x * math.sqrt(0.5))),
}
_BINARY: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _div,
    "pow": _pow,
    "maximum": _maximum,
    "minimum": _minimum,
}
#: Their result is a bool.
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
#: Their result is floating, even on integers.
REAL_VALUED = frozenset(_UNARY) - {"set", "neg", "abs", "relu", "floor", "ceil"} | {"div"}

MEANING: dict[str, Callable[..., float]] = {
    **_UNARY,
    **_BINARY,
    **{name: _comparison(getattr(operator, name)) for name in sorted(COMPARISONS)},
    "where": lambda condition, a, b: a if condition else b,
}
ARITY: dict[str, int] = {
    name: 1 if name in _UNARY else 3 if name == "where" else 2 for name in MEANING
}
#: The elementwise operator that each reduction repeats.
COMBINER = {"sum": "add", "max": "maximum"}


def identity(reduction: str, dtype: str) -> float:
    """What a reduction of no terms gives."""
    if reduction == "sum":
        return 0.0
    if dtype in FLOATING:
        return -math.inf
    return 0 if dtype in ("bool", "uint8") else -(1 << (8 * ITEMSIZE[dtype] - 1))


def _rounded(code: str) -> Callable[[float], float]:
    pack, unpack = struct.Struct(code).pack, struct.Struct(code).unpack

    def convert(x: float) -> float:
        try:
            return unpack(pack(x))[0]  # type: ignore[no-any-return]
        except (OverflowError, struct.error):
            return math.copysign(math.inf, x)

    return convert


_float32 = _rounded("<f")


def _bfloat16(x: float) -> float:
    """The upper half of a float32, rounded to even."""
    if math.isnan(x):
        return x
    bits = int.from_bytes(struct.pack("<f", _float32(x)), "little")
    bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(struct.unpack("<f", bits.to_bytes(4, "little"))[0])


def _wrapped(dtype: str) -> Callable[[float], int]:
    """Truncates, then wraps. A float that no int64 holds, NaN too, counts as the least int64."""
    span = 1 << 8 * ITEMSIZE[dtype]
    least = 0 if dtype == "uint8" else -span // 2

    def convert(x: float) -> int:
        whole = int(x) if isinstance(x, int) or abs(x) < 2.0**63 else -(1 << 63)
        return (whole - least) % span + least

    return convert


CONVERT: dict[str, Callable[[float], float]] = {
    **{dtype: _wrapped(dtype) for dtype in ITEMSIZE if "int" in dtype},
    "bool": bool,
    "float16": _rounded("<e"),
    "bfloat16": _bfloat16,
    "float32": _float32,
    "float64": float,
}
