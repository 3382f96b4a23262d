"""Buffers whose chunks hold formal sums of input chunks.

Neighbouring chunks that were moved together are one run, so the cost follows the steps of a file
and not the counts that it declares.
"""

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from schedproof.proofs.msccl.orders import Orders
from schedproof.proofs.problem import Undecided

#: Each (gpu, input chunk) of a sum, with how often it is added: 1, or 2 for more than once.
Sum = dict[tuple[int, int], int]
#: Stands for a gpu in the term for memory that nothing has written.
UNWRITTEN = -1


class ChunkRun(NamedTuple):
    """Its chunk n holds `terms`, with n added to each input chunk."""

    length: int
    terms: Sum
    #: How they were added up, as `Orders` numbers it.
    order: int = UNWRITTEN
    #: The task that stored it, if any did.
    writer: str = ""

    def part(self, start: int, length: int) -> "ChunkRun":
        terms = {(g, c + start): n for (g, c), n in self.terms.items()} if start else self.terms
        return ChunkRun(length, terms, self.order, self.writer)


class Allowance:
    """Copies can double the number of runs at each step, so the work is capped."""

    def __init__(self, *, runs: int, terms: int) -> None:
        self._runs, self._terms = runs, terms

    def spend(self, run: ChunkRun) -> ChunkRun:
        self._runs -= 1
        self._terms -= len(run.terms)
        if min(self._runs, self._terms) < 0:
            raise Undecided("the steps split the buffers into too many different parts to follow")
        return run


class ChunkBuffer:
    def __init__(self, budget: Allowance) -> None:
        self._budget = budget
        self._starts = [0]
        self._runs = [ChunkRun(2**64, {(UNWRITTEN, 0): 1})]

    def read(self, start: int, length: int) -> list[ChunkRun]:
        first, last = self._split(start), self._split(start + length)
        return [self._budget.spend(run) for run in self._runs[first:last]]

    def write(self, start: int, runs: list[ChunkRun], writer: str) -> None:
        starts = [start]
        for run in runs:
            starts.append(starts[-1] + run.length)
        first, last = self._split(start), self._split(starts.pop())
        self._starts[first:last] = starts
        self._runs[first:last] = [self._budget.spend(r._replace(writer=writer)) for r in runs]

    def _split(self, at: int) -> int:
        """The index of a run that starts at this chunk."""
        index = bisect_right(self._starts, at) - 1
        run, before = self._runs[index], at - self._starts[index]
        if not before:
            return index
        rest = self._budget.spend(run.part(before, run.length - before))
        self._runs[index : index + 1] = run.part(0, before), rest
        self._starts.insert(index + 1, at)
        return index + 1


def added(
    ours: list[ChunkRun], theirs: list[ChunkRun], budget: Allowance, orders: Orders
) -> list[ChunkRun]:
    """The chunkwise sum of two stretches of one length."""
    total = []
    stacks = ours[::-1], theirs[::-1]
    while stacks[0]:
        length = min(stack[-1].length for stack in stacks)
        order = orders.added(*(stack[-1].order for stack in stacks))
        terms: Counter[tuple[int, int]] = Counter()
        for stack in stacks:
            run = stack.pop()
            terms.update(run.terms)
            if run.length > length:
                stack.append(run.part(length, run.length - length))
        capped = {term: min(n, 2) for term, n in terms.items()}
        total.append(budget.spend(ChunkRun(length, capped, order)))
    return total
