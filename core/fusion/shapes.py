"""The sizes that `reshape` and `broadcast_in_dim` are given, and the axes that a reshape makes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import prod

from schedproof.core.fusion.domains import integer, merge_axes, split_axis
from schedproof.core.fusion.values import FusionConstant
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.expr import ZERO, Expr, const, product
from schedproof.specs.fusion.tensors import Axis, Fusion, Regrouping

#: None stands for -1.
_AskedShape = Sequence[Expr | None]


def sizes_of(call: str, fusion: Fusion, shape: object) -> list[Expr | None]:
    if not isinstance(shape, list | tuple):
        raise FusionError(f"{call}: the shape must be a list, not {shape!r}")
    known = {name for tv in fusion.inputs for axis in tv.root for name in axis.extent.variables}
    sizes: list[Expr | None] = []
    for size in shape:
        if isinstance(size, Expr) and size.value is None:
            if not size.variables <= known:
                raise FusionError(f"{call}: the size {size} belongs to another fusion")
            if not _is_arithmetic(size):
                raise FusionError(
                    f"{call}: the size {size} must be made with +, -, * and positive integers, by "
                    "which it may also be divided"
                )
            sizes.append(size)
            continue
        given = size.value if isinstance(size, Expr | FusionConstant) else size
        number = integer(given, f"{call}: a size")
        if number == 0 or not -1 <= number < 2**63:
            raise FusionError(f"{call}: {number} is neither a positive size nor -1")
        sizes.append(None if number == -1 else const(number))
    return sizes


def _is_arithmetic(size: Expr) -> bool:
    """Whether it is an integer, and defined, at every launch."""
    if size.op in ("var", "const"):
        return size.value is None or (type(size.value) is int and size.value > 0)
    if size.op in ("//", "%") and size.args[1].value is None:
        return False
    return size.op in ("+", "-", "*", "//", "%") and all(map(_is_arithmetic, size.args))


def can_vanish(size: Expr) -> bool:
    """Whether it may be 0 or less although no input is empty, as `x.size(0) // 4` is."""
    if size.op == "//":
        top, divisor = size.args
        rounds_up = top.op == "+" and top.args[1] is divisor - 1
        return not rounds_up or can_vanish(top)
    return size.op in ("-", "%") or (size.op in ("+", "*") and any(map(can_vanish, size.args)))


def _factors(extents: Iterable[Expr]) -> tuple[int, Counter[Expr]]:
    """Their product, as a number and the factors that are not constant."""
    number, rest, todo = 1, Counter[Expr](), list(extents)[::-1]
    while todo:
        if (extent := todo.pop()).op == "*":
            todo += extent.args[::-1]
        elif extent.value is None:
            rest[extent] += 1
        else:
            number *= extent.value
    return number, rest


def resolved(old: Sequence[Expr], new: _AskedShape) -> list[Expr | None]:
    """`new`, with its -1 worked out if that needs no division at launch."""
    if new.count(None) > 1:
        raise FusionError("reshape: only one size can be -1")
    if ZERO in old:
        raise FusionError("reshape: an empty tensor is not supported")
    (ours, free), (theirs, bound) = _factors(old), _factors(filter(None, new))
    if None in new and bound <= free and ours % theirs == 0:
        rest = product([*(free - bound).elements(), const(ours // theirs)])
        return [size or rest for size in new]
    if free == bound and (None in new or ours != theirs):
        shape = [size or -1 for size in new]
        raise FusionError(f"reshape: the shape {list(old)} cannot become {shape}")
    return list(new)


def regroupings(old: Sequence[Expr], new: _AskedShape) -> list[Regrouping]:
    """Cuts both shapes wherever the sizes before, or those after, have one product."""

    def same(ours: Sequence[Expr], theirs: _AskedShape) -> bool:
        return None not in theirs and _factors(ours) == _factors(filter(None, theirs))

    cuts = [(0, 0)]
    for i in range(1, len(old)):
        for j in range(cuts[-1][1] + 1, len(new)):
            if same(old[:i], new[:j]) or same(old[i:], new[j:]):
                cuts.append((i, j))
                break
    cuts.append((len(old), len(new)))
    return [Regrouping(k - i, tuple(new[j:m])) for (i, j), (k, m) in pairwise(cuts)]


def reshaped(root: Sequence[Axis], groups: Iterable[Regrouping], owner: str) -> list[Axis]:
    """Merges each group into one axis, and splits that from the outside in, as nvFuser does."""
    axes, logical = iter(root), []
    for group in groups:
        whole = next(axes)
        for _ in range(group.axes - 1):
            whole = merge_axes(whole, next(axes), owner).output
        factors = [size.value if size else None for size in group.sizes]
        if factors.count(None) > 1:
            raise FusionError(
                f"reshape: {owner}'s extent {whole.extent} would be split into two symbolic sizes;"
                " make all but one of them constants"
            )
        left_over = factors.index(None) if None in factors else len(factors) - 1
        before, after = (
            [factor for factor in side if factor]
            for side in (factors[:left_over], factors[left_over + 1 :])
        )
        if prod(before + after) >= 2**63:
            raise FusionError("reshape: the number of elements does not fit in 64 bits")
        for factor in before:
            split = split_axis(whole, factor, inner_split=False)
            logical.append(split.outer)
            whole = split.inner
        inner: list[Axis] = []
        for factor in reversed(after):
            split = split_axis(whole, factor, inner_split=True)
            inner.insert(0, split.inner)
            whole = split.outer
        logical += [whole, *inner]
    return logical
