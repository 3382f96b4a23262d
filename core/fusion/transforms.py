"""The transforms of one tensor's loops, which leave the fusion's graph as it is."""

from collections.abc import Mapping, Sequence
from typing import Self

from schedproof.core.fusion import domains
from schedproof.core.fusion.correspondence import fixed_loops
from schedproof.core.fusion.domains import IterDomain, integer, wrap
from schedproof.specs.fusion.errors import FusionError
from schedproof.specs.fusion.tensors import Axis, FusionTensor, ParallelType


class LoopTransforms(FusionTensor):
    def axis(self, index: int) -> IterDomain:
        """The loop at this position."""
        axis = self.loop[self._place(index)]
        assert isinstance(axis, IterDomain)
        return axis

    def _place(self, index: int) -> int:
        return wrap(index, len(self.loop), f"{self.name}: axis")

    def _set_loops(self, loops: list[Axis], call: str) -> Self:
        fixed = fixed_loops(self)
        if loops[:fixed] != self.loop[:fixed]:
            raise FusionError(f"{call}: inlining has fixed the first {fixed} loops of {self.name}")
        self.loop = loops
        return self

    def split(self, axis: int, factor: int, inner_split: bool = True) -> Self:
        """Splits a loop in two. `factor` is the inner one's extent, or else the outer one's."""
        place = self._place(axis)
        if not 0 < integer(factor, f"{self.name}.split: the factor") < 2**31:
            raise FusionError(f"{self.name}.split: the factor {factor} is not in 1..2**31-1")
        if self.loop[place].parallel_type is not ParallelType.serial:
            raise FusionError(f"{self.name}.split: {self.loop[place]} is not serial")
        split = domains.split_axis(self.loop[place], factor, bool(inner_split))
        loops = [*self.loop[:place], split.outer, split.inner, *self.loop[place + 1 :]]
        return self._set_loops(loops, "split")

    def inner_split(self, axis: int, factor: int) -> Self:
        """Splits a loop in two, of which the inner has the extent `factor`."""
        return self.split(axis, factor)

    def outer_split(self, axis: int, factor: int) -> Self:
        """Splits a loop in two, of which the outer has the extent `factor`."""
        return self.split(axis, factor, inner_split=False)

    def merge(self, axis_o: int, axis_i: int | None = None) -> Self:
        """Joins two loops. `axis_o` is the slow one, and `axis_i` is by default the next."""
        first = self._place(axis_o)
        second = self._place(first + 1 if axis_i is None else axis_i)
        outer, inner = self.loop[first], self.loop[second]
        if outer is inner:
            raise FusionError(f"{self.name}.merge: cannot merge axis {first} with itself")
        if ParallelType.serial not in (outer.parallel_type, inner.parallel_type):
            raise FusionError(f"{self.name}.merge: neither {outer} nor {inner} is serial")
        merged = domains.merge_axes(outer, inner, self.name).output
        domains.check_parallel_type(merged, outer.parallel_type)
        merged.parallel_type = outer.parallel_type
        loops = [axis for axis in self.loop if axis not in (outer, inner)]
        loops.insert(min(first, second), merged)
        return self._set_loops(loops, "merge")

    def swizzle(self, x: int, y: int) -> Self:
        """Loop `y` takes its points in the order x xor y, which spreads a tile over memory banks.

        The two loops must be serial iteration axes of one extent, a constant power of two.
        """
        first, second, loops = self._place(x), self._place(y), list(self.loop)
        if {loops[first].parallel_type, loops[second].parallel_type} != {ParallelType.serial}:
            raise FusionError(f"{self.name}.swizzle: both axes must be serial")
        swizzle = domains.swizzle_axes(loops[first], loops[second], self.name)
        loops[first], loops[second] = swizzle.out_x, swizzle.out_y
        return self._set_loops(loops, "swizzle")

    def reorder(self, old2new: Mapping[int, int] | Sequence[int]) -> Self:
        """The named axes move, and the rest fill the gaps in their old order."""
        if not isinstance(old2new, Mapping | list | tuple):
            raise FusionError(f"{self.name}.reorder: expected {{old: new}}, not {old2new!r}")
        moves = old2new.items() if isinstance(old2new, Mapping) else enumerate(old2new)
        moved = {self._place(new): self.loop[self._place(old)] for old, new in moves}
        if len(set(moved.values())) < len(old2new):
            raise FusionError(f"{self.name}.reorder: {old2new} names a position twice")
        rest = (axis for axis in self.loop if axis not in moved.values())
        return self._set_loops(
            [moved.get(n) or next(rest) for n in range(len(self.loop))], "reorder"
        )
