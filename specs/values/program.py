"""A value program: where one rank's graph moves its bytes, and which functions it applies to them.

Steps run one at a time, and each reads all its operands before it writes. A collective takes effect
at its launch, so the program means what the graph does only if the graph has no race.

What has no known layout is held in a *cell*, a storage of one abstract byte: a number, a tensor of
symbolic size, the generator's state, or the state of the modes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple


class View(NamedTuple):
    """A strided tensor. Its strides and offset count elements, and no stride is negative."""

    #: An index into `ValueProgram.storages`.
    storage: int
    #: Empty for a cell.
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    device: str = ""

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def end(self) -> int:
        """The byte after its last one."""
        if 0 in self.shape:
            return 0
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + reach + 1) * self.itemsize

    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return 0 in self.shape or all(n == 1 or ours == dense for n, ours, dense in axes)

    def is_nested(self) -> bool:
        """Each stride clears all the smaller ones, so no two of its elements share memory."""
        reach = 0
        for step, n in sorted(zip(self.strides, self.shape, strict=True)):
            if n > 1 and step <= reach:
                return 0 in self.shape
            reach += (n - 1) * step
        return True


class ValueStorage(NamedTuple):
    #: The node that makes it. Two programs' storages of one name start with the same bytes.
    name: str
    nbytes: int
    #: An "input" may hold anything, and a "constant" holds something that is not known. Nothing
    #: has been written to a "new" one.
    kind: Literal["input", "constant", "new"] = "new"


class Move(NamedTuple):
    """Copies between views of one shape. If their types differ, it converts each element."""

    node: str
    source: View
    target: View


class Fill(NamedTuple):
    node: str
    target: View
    value: bool | int | float


class Apply(NamedTuple):
    """Result `i` is some function, named by `function` and `i`, of the operands' elements."""

    node: str
    #: The operator, its other arguments, and all that matters of the layouts.
    function: str
    operands: tuple[View, ...]
    results: tuple[View, ...]
    #: For a collective whose elements are not followed: the results depend on each member's call.
    group: str | None = None
    #: The results' layouts are taken from a rewritten graph's `meta["val"]`, which may be stale.
    #: Nothing is proved unless the baseline applies the same function to the same values.
    on_trust: bool = False
    #: It is there to raise, whatever becomes of its results. Both programs must apply it.
    asserts: bool = False


class Exchange(NamedTuple):
    """A collective that takes the elements of `source`, and fills `target`, in row-major order."""

    node: str
    kind: Literal["all_gather", "reduce_scatter", "all_reduce", "broadcast", "all_to_all"]
    group: str
    source: View
    target: View
    #: How many ranks the call says that the group has, if it says.
    size: int | None = None
    reduction: str = ""
    root: int = 0


class Observe(NamedTuple):
    """What can be seen from outside. Two programs agree if they do on each label."""

    label: str
    view: View
    #: "state" is a cell. After all else, the caller overwrites each output and input in turn, and
    #: looks at them again: those are of the kind "sharing", and show which of them share memory.
    kind: Literal["output", "input", "state", "sharing"]
    #: The node that gives it, if one does.
    node: str = ""


ValueStep = Move | Fill | Apply | Exchange | Observe


class ValueProgram(NamedTuple):
    """Every view that a step writes `is_nested`."""

    storages: Sequence[ValueStorage]
    steps: Sequence[ValueStep]
    #: The tensors that the graph is given, by label, as in "input 0 (x)".
    inputs: Mapping[str, View]
    #: How the outputs are packed, with any that are constants.
    packing: str
    assumptions: Sequence[str] = ()
    #: No node's argument is a cell, so the storages say how much memory a run would take.
    sized: bool = False


class NotFollowedError(Exception):
    """Says why the values of a graph cannot be followed. The claim is then unknown."""


def group_sizes(program: ValueProgram) -> dict[str, int]:
    """Of the groups whose size a call states."""
    return {s.group: s.size for s in program.steps if isinstance(s, Exchange) and s.size}


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def views_in(value: Any) -> Iterator[View]:
    if type(value) is View:
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            if type(item) is not int:  # Most are sizes.
                yield from views_in(item)
