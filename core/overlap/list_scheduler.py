"""Orders a step by simulating it, and always running the ready node that is needed soonest.

Launches have a fixed order, so a node's deadline is the first launch that depends on it. What
feeds the next launch therefore runs first. Work that no launch needs soon, such as a weight
gradient, is held back until everything more urgent is waiting for a transfer.
"""

from collections import defaultdict
from heapq import heappop, heappush

from schedproof.core.overlap.ledger import Ledger
from schedproof.core.overlap.sinking import sink_waits
from schedproof.core.overlap.step import Step

#: How many ready nodes are tried for one gap.
_LOOKAHEAD = 8
#: One schedule is tried for each: see `list_schedule`.
_OVERRUNS = (1.0, 0.5)


def best_order(step: Step, budget: int | None) -> list[int]:
    """The quickest of a few list schedules and the input's order, so never slower than that."""
    due = deadlines(step)
    orders = [list_schedule(step, due, budget, overrun=overrun) for overrun in _OVERRUNS]
    return sink_waits(step, min([*orders, list(range(len(due)))], key=step.time), budget)


def deadlines(step: Step) -> list[int]:
    """For each node, the first launch that depends on it, or else the output."""
    due = [len(step.nodes) - 1] * len(step.nodes)
    for index in reversed(range(len(due))):
        if index in step.transfers:
            due[index] = index
        deadline = due[index]
        for other in step.above[index]:
            if deadline < due[other]:
                due[other] = deadline
    return due


def list_schedule(step: Step, due: list[int], budget: int | None, *, overrun: float) -> list[int]:
    """`overrun` is the share of its time by which held-back work may outlast the gap it fills."""
    count, work, transfers, awaited = len(due), step.work, step.transfers, step.awaited
    allocated, below = step.allocated, step.below
    ledger = None if budget is None else Ledger(step, budget)
    missing = [len(before) for before in step.above]
    #: Ready nodes: those that take neither time nor memory, waits by their end, and the others.
    free: list[int] = []
    waits: list[tuple[float, int]] = []
    ready: list[tuple[int, int]] = []
    #: Nodes that do not fit in memory, under the node that must run first.
    parked: dict[int, list[int]] = defaultdict(list)
    now, order = 0.0, list[int]()
    busy: dict[str, float] = defaultdict(float)
    ends: dict[int, float] = {}

    def release(index: int) -> None:
        if index in awaited:
            heappush(waits, (max([now, *(ends[launch] for launch in awaited[index])]), index))
        elif work[index] or allocated[index]:
            heappush(ready, (due[index], index))
        else:
            # Inputs come first, even in a graph that had them elsewhere.
            heappush(free, index - count if step.nodes[index].op == "placeholder" else index)

    def gap_filler() -> int | None:
        """The most urgent ready node that does not hold up more urgent work for too long."""
        deadline = ready[0][0]
        if overrun >= 1 or not work[ready[0][1]] or not waits or due[waits[0][1]] >= deadline:
            return heappop(ready)[1]
        gap, passed, chosen = waits[0][0] - now, list[tuple[int, int]](), None
        while ready and len(passed) < _LOOKAHEAD and chosen is None:
            if work[ready[0][1]] * (1 - overrun) <= gap:
                chosen = heappop(ready)[1]
            else:
                passed.append(heappop(ready))
        for entry in passed:
            heappush(ready, entry)
        return chosen

    for index in range(count):
        if not missing[index]:
            release(index)
    while len(order) < count:
        if free:
            index = heappop(free) % count
        elif ready and not (waits and waits[0][0] <= now) and (node := gap_filler()) is not None:
            index = node
        else:
            end, index = heappop(waits)
            now = max(now, end)
        if ledger and (obstacle := ledger.run(index)) is not None:
            parked[obstacle].append(index)
            continue
        order.append(index)
        now += work[index]
        if index in transfers:
            group, time = transfers[index]
            ends[index] = busy[group] = max(now, busy[group]) + time
        for other in below[index]:
            missing[other] -= 1
            if not missing[other]:
                release(other)
        if index in parked:
            for other in parked.pop(index):
                release(other)
    return order
