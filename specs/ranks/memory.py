"""What a rank's allocations mean: the bytes that are live, and who may get a freed block."""

import math
from collections import defaultdict
from fractions import Fraction
from typing import Any, NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.numbers.amounts import is_amount
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.ranks.program import HOST, Allocate, Free, Operator, Program


def check_growth(growth: Any) -> None:
    number = isinstance(growth, int | float) and not isinstance(growth, bool)
    if not (number and is_amount(growth)):
        raise InputError(
            f"max_memory_growth must be a share of at least 0, such as 0.05, not {growth!r}"
        )


def budget(peak: int, growth: float) -> int:
    """The most bytes that may be live. Exact, so that the pass and the claim agree."""
    return peak + math.floor(peak * Fraction(str(growth)))


class Live(NamedTuple):
    size: int
    #: The last operator before it is freed.
    until: str


class Peak(NamedTuple):
    size: int
    #: The first operator at which so many bytes are live.
    operator: Operator
    buffers: dict[str, Live]


def peak_of(program: Program) -> Peak:
    """An allocator serves the host in program order, so the peak needs no search."""
    operators: list[Operator] = []
    sizes: dict[str, int] = {}
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    live = most = step = 0
    for instruction in program.instructions:
        if isinstance(instruction, Allocate):
            sizes[instruction.buffer], first[instruction.buffer] = instruction.size, len(operators)
            live += instruction.size
            if live > most:
                most, step = live, len(operators)
        elif isinstance(instruction, Free):
            last[instruction.buffer] = len(operators) - 1
            live -= sizes[instruction.buffer]
        else:
            operators.append(instruction)
    buffers = {
        buffer: Live(size, operators[last.get(buffer, -1)].name)
        for buffer, size in sizes.items()
        if first[buffer] <= step <= last.get(buffer, step)
    }
    return Peak(most, operators[min(step, len(operators) - 1)], buffers)


def operators_and_reuse(program: Program) -> list[Operator]:
    """The program's operators, and one for each allocation that may be given a freed block.

    A block that is freed goes back to the pool of the stream that allocated it, and any later
    allocation on that stream may get it at once. That is safe only if every other stream is done
    with it, so such an allocation counts as a write to the new buffer and to the freed ones. Block
    sizes are ignored. The host's own memory is freed only once nothing uses it.
    """
    pools: dict[str, str] = {}
    #: For each stream that has freed a block, those since its last allocation.
    freed: dict[str, list[str]] = defaultdict(list)
    operators = []
    for instruction in program.instructions:
        if isinstance(instruction, Operator):
            operators.append(instruction)
        elif isinstance(instruction, Free):
            freed[pools[instruction.buffer]].append(instruction.buffer)
        else:
            stream = pools[instruction.buffer] = instruction.stream
            if stream != HOST and stream in freed:
                buffers, freed[stream] = [instruction.buffer, *freed[stream]], []
                operators.append(
                    Operator(
                        name=f"the allocation of {instruction.buffer}",
                        origin=instruction.origin,
                        stream=stream,
                        accesses=[Access(Place(buffer), Mode.WRITE) for buffer in buffers],
                    )
                )
    return operators
