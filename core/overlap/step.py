"""A graph as a scheduling problem, and the simulator that times an order of it.

There is one compute stream, and each group runs its transfers one at a time in launch order. A
launch takes no time on the stream, and a wait holds the stream until its transfers have ended.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy

from torch import fx

from schedproof.core.overlap.dependencies import conflicts, in_launch_order, predecessors
from schedproof.specs.errors import InputError
from schedproof.specs.fx.costs import estimate
from schedproof.specs.fx.footprints import Footprint, footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.memory import Memory
from schedproof.specs.fx.sizes import Sizes
from schedproof.specs.fx.waits import awaited_launches
from schedproof.specs.numbers.amounts import is_amount
from schedproof.specs.ranks.memory import budget

Cost = Callable[[fx.Node], float]


class Step:
    """Nodes are known by their position in the graph as it was given."""

    def __init__(self, module: fx.GraphModule, cost: Cost | None = None) -> None:
        self.footprints = footprints(read_graph(module, values=False))
        #: For each wait, the launches that it waits for.
        self.awaited = awaited_launches(self.footprints)
        self.wait_of = {launch: wait for wait, found in self.awaited.items() for launch in found}
        #: For each node, those that it must follow: for its own rank's sake, and in all.
        self.conflicts = conflicts(self.footprints, self.awaited)
        self.above = in_launch_order(self.conflicts, self.footprints, self.awaited)
        self.below = successors(self.above)
        sizes = Sizes(module, self.footprints)
        self.nodes, self.values = sizes.nodes, sizes.values
        self.memory = Memory(self.footprints, sizes)
        #: For each launch in order, its group and the time of its transfer.
        self.transfers: dict[int, tuple[str, float]] = {}
        #: For each node, its time on the compute stream.
        self.work = [0.0] * len(self.nodes)
        for index, (node, footprint) in enumerate(zip(self.nodes, self.footprints, strict=True)):
            if not node.op.startswith("call") or index in self.awaited:
                continue
            time = estimate(node, footprint, sizes) if cost is None else _asked(cost, node)
            if footprint.effects.launch is None:
                self.work[index] = time
            elif footprint.effects.blocking:
                self.work[index], self.transfers[index] = time, (_group(footprint), 0.0)
            else:
                self.transfers[index] = (_group(footprint), time)
        #: For each node, the bytes that it allocates.
        self.allocated = allocations(self.memory)

    def without_doubts(self) -> "Step | None":
        """With only the conflicts that are sure. None if those are all."""
        accesses = (a for each in self.footprints for a in (*each.accesses, *each.transfer))
        if not any(access.place.widening for access in accesses):
            return None
        sure = copy(self)
        sure.above = predecessors(self.footprints, self.awaited, widened=False)
        sure.below = successors(sure.above)
        return None if sure.above == self.above else sure

    def time(self, order: Sequence[int]) -> float:
        """When the last node and the last transfer have ended."""
        now, work, transfers, awaited = 0.0, self.work, self.transfers, self.awaited
        busy: dict[str, float] = defaultdict(float)
        ends: dict[int, float] = {}
        for index in order:
            now += work[index]
            if index in transfers:
                group, time = transfers[index]
                ends[index] = busy[group] = max(now, busy[group]) + time
            elif index in awaited:
                now = max([now, *(ends[launch] for launch in awaited[index])])
        return max([now, *busy.values()])

    def bound(self) -> float:
        """max(compute, communication), which no order beats."""
        busy: dict[str, float] = defaultdict(float)
        for group, time in self.transfers.values():
            busy[group] += time
        return max([sum(self.work), *busy.values()])

    def peak(self, order: Sequence[int]) -> int:
        return int(self.memory.profile(order).max())

    def limit(self, growth: float | None) -> int | None:
        """The most bytes that may be live, if the given order's peak may grow by this share."""
        return None if growth is None else budget(self.peak(range(len(self.nodes))), growth)


def allocations(memory: Memory) -> list[int]:
    allocated = [0] * len(memory.uses)
    for maker, size in zip(memory.makers, memory.bytes, strict=True):
        if maker >= 0:
            allocated[maker] += size
    return allocated


def successors(above: Sequence[set[int]]) -> list[list[int]]:
    below: list[list[int]] = [[] for _ in above]
    for index, before in enumerate(above):
        for other in before:
            below[other].append(index)
    return below


def _asked(cost: Cost, node: fx.Node) -> float:
    answer = cost(node)
    if is_amount(answer):
        return float(answer)
    raise InputError(f"the cost of node {node.name} must be a time of at least 0, not {answer!r}")


def _group(launch: Footprint) -> str:
    return repr([p.of(launch.node) for p in launch.effects.launch or () if "group_name" in p.name])
