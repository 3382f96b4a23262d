"""Terms that go between an element's row-major index in a view and its address in the storage.

Both count elements, and are bit vectors that are wide enough for no index in range to overflow.
"""

from schedproof.proofs.smt.states import smt_and
from schedproof.specs.values.program import View


class Addresses:
    def __init__(self, largest: int) -> None:
        self._bits = largest.bit_length() + 1
        self.sort = f"(_ BitVec {self._bits})"

    def number(self, value: int) -> str:
        return f"(_ bv{value} {self._bits})"

    def times(self, term: str, factor: int, plus: str | int = 0) -> str:
        term = term if factor == 1 else f"(bvmul {term} {self.number(factor)})"
        plus = self.number(plus) if isinstance(plus, int) and plus else plus
        return f"(bvadd {term} {plus})" if plus else term

    def over(self, term: str, divisor: int) -> str:
        return term if divisor == 1 else f"(bvudiv {term} {self.number(divisor)})"

    def modulo(self, term: str, divisor: int) -> str:
        return self.number(0) if divisor == 1 else f"(bvurem {term} {self.number(divisor)})"

    def below(self, term: str, limit: int) -> str:
        return f"(bvult {term} {self.number(limit)})"

    def address(self, view: View, index: str) -> str:
        """For an index in range."""
        term = self.number(view.offset)
        for size, stride, weight in _axes(view):
            digit = self.over(index, weight)
            digit = digit if size * weight == view.numel else self.modulo(digit, size)
            term = self.times(digit, stride, term)
        return term

    def index(self, view: View, address: str) -> tuple[str, str]:
        """Whether a nested view has an element at the address, and if so its index."""
        rest = f"(bvsub {address} {self.number(view.offset)})"
        inside, index = [f"(not {self.below(address, view.offset)})"], self.number(0)
        for size, stride, weight in sorted(_axes(view), key=lambda axis: -axis[1]):
            digit, rest = self.over(rest, stride), self.modulo(rest, stride)
            inside.append(self.below(digit, size))
            index = self.times(digit, weight, index)
        return smt_and([*inside, f"(= {rest} {self.number(0)})"]), index


def _axes(view: View) -> list[tuple[int, int, int]]:
    """Each axis's size, stride and weight in the index. Axes that continue each other are one."""
    axes: list[tuple[int, int, int]] = []
    weight = 1
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0] * size, *axes[-1][1:])
        elif size > 1:
            axes.append((size, stride, weight))
        weight *= size
    return axes
