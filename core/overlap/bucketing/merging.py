"""The step that a graph would be with its buckets, worked out without touching the graph.

The launches of a bucket become one node, and so do their waits. Those must stay together, since
on gloo each of them may write all the results.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from copy import copy
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from schedproof.core.overlap.bucketing.buckets import Bucket
from schedproof.core.overlap.bucketing.coalescing import copied_bytes
from schedproof.core.overlap.bucketing.collectives import launches_by_group
from schedproof.core.overlap.graph_pass import PassConfig
from schedproof.core.overlap.step import Step, allocations, successors
from schedproof.specs.fx.costs import LATENCY
from schedproof.specs.fx.memory import Memory


class Merged(NamedTuple):
    step: Step
    #: For each node of `step`, the nodes of the given graph that it stands for.
    parts: list[list[int]]
    #: By positions in the given graph.
    buckets: Sequence[Bucket]

    def peak(self) -> int:
        return self.step.peak(range(len(self.parts)))


class Knot(NamedTuple):
    """Why there is no such step: these nodes would each have to follow the next, in a circle."""

    nodes: list[int]


def merge(
    step: Step,
    buckets: Sequence[Bucket],
    config: PassConfig,
    launches: Sequence[int] | None = None,
    *,
    delay: bool = False,
) -> Merged | Knot:
    """`launches` is a new order of the launches, if every rank has them all and takes it too.

    With `delay`, a collective that needs another group's bucket may sink behind it.
    """
    count, wait_of = len(step.nodes), step.wait_of
    #: For each node, the one that stands for it.
    lead = list(range(count))
    #: For each bucket's wait: the bucket's launch, and where this rank first needed that to end.
    due: dict[int, tuple[int, int]] = {}
    for bucket in buckets:
        for member in bucket.members:
            if tied := step.conflicts[member].intersection(bucket.members):
                return Knot([member, min(tied)])
            lead[member] = bucket.anchor
        if waits := [wait_of[member] for member in bucket.members if member in wait_of]:
            head = min(waits) if bucket.early else wait_of.get(bucket.anchor, max(waits))
            due[head] = bucket.anchor, head if bucket.early else wait_of.get(bucket.anchor, count)
            for wait in waits:
                lead[wait] = head
    parts: list[list[int]] = [[] for _ in lead]
    above: list[set[int]] = [set() for _ in lead]
    for index, head in enumerate(lead):
        parts[head].append(index)
        above[head].update(map(lead.__getitem__, step.conflicts[index]))
        above[head].discard(head)
    conflicts = list(map(set, above))
    kept = [index for index in launches or step.transfers if lead[index] == index]
    places = _delayed(step, kept, conflicts, lead) if delay else {index: index for index in kept}
    kept = list(places)
    for earlier, later in pairwise(kept):
        above[later].add(earlier)
    if launches is None:
        for launch, wait in _launches_above_waits(step, places, lead, due):
            above[wait].add(launch)

    order = _sorted(step, above, lead, [each.anchor for each in buckets if each.early])
    if len(order) < sum(map(bool, parts)):
        return _knot(above, set(lead).difference(order))
    place = dict(zip(order, range(len(order)), strict=True))
    new = [place[head] for head in lead]
    merged = copy(step)
    merged.nodes = [step.nodes[index] for index in order]
    merged.footprints = [step.footprints[index] for index in order]
    merged.work = [step.work[index] for index in order]
    merged.conflicts = [set(map(new.__getitem__, conflicts[index])) for index in order]
    merged.above = [set(map(new.__getitem__, above[index])) for index in order]
    merged.below = successors(merged.above)
    merged.awaited = {
        new[wait]: sorted({new[launch] for part in parts[wait] for launch in step.awaited[part]})
        for wait in step.awaited
        if lead[wait] == wait
    }
    latencies = _latencies(step, config)
    merged.transfers = {
        new[index]: (group := step.transfers[index][0], _time(step, parts[index], latencies[group]))
        for index in kept
    }
    merged.memory = _memory(step, new, buckets)
    merged.allocated = allocations(merged.memory)
    return Merged(merged, [parts[index] for index in order], buckets)


def _delayed(
    step: Step, kept: Sequence[int], conflicts: Sequence[set[int]], lead: Sequence[int]
) -> dict[int, int]:
    """The launches in their new order, each with the place in the given graph that it takes.

    That is the last place of any launch or wait that it needs. Nothing moves unless each group
    keeps its own order, so a group's ranks still match. They wait for no rank that is held up
    further than they are, provided that they all need the bucket. The far end of a send runs
    another graph, and would not sink alike.
    """
    latest: dict[int, int] = {}
    for index in _sorted(step, conflicts, lead, ()):
        own = index if index in step.transfers or index in step.awaited else -1
        latest[index] = max([own, *(latest[other] for other in conflicts[index])])
    order = sorted((index for index in latest if index in step.transfers), key=latest.__getitem__)
    groups = launches_by_group(step, kept)
    if groups == launches_by_group(step, order) and sum(map(len, groups.values())) == len(kept):
        return {index: latest[index] for index in order}
    return {index: index for index in kept}


def _launches_above_waits(
    step: Step, places: dict[int, int], lead: Sequence[int], due: dict[int, tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """No wait rises above a launch, but for a bucket's above later ones of its own group.

    Every rank launches the bucket before those, so it can end without them.
    """
    kept = list(places)
    groups = launches_by_group(step, kept)
    group_of = {index: group for group, own in groups.items() for index in own}
    foreign = {group: [i for i in kept if group_of.get(i) != group] for group in groups}
    for wait in step.awaited:
        earlier, position = kept, wait
        if wait in due:
            anchor, position = due[wait]
            earlier = foreign[group_of[anchor]]
        if lead[wait] == wait and (at := bisect_left(earlier, position, key=places.__getitem__)):
            yield earlier[at - 1], wait


def _sorted(
    step: Step, above: Sequence[set[int]], lead: Sequence[int], early: Sequence[int]
) -> list[int]:
    """The given order, but what an early bucket needs rises, and what needs a late one sinks."""
    rank = [-1 if node.op == "placeholder" else index for index, node in enumerate(step.nodes)]
    for anchor in sorted(early):
        rising = [anchor]
        while rising:
            for other in above[rising.pop()]:
                if rank[other] > anchor:
                    rank[other] = anchor
                    rising.append(other)
    below, missing = successors(above), [len(before) for before in above]
    ready = [(rank[i], i) for i, head in enumerate(lead) if head == i and not missing[i]]
    heapify(ready)
    order = []
    while ready:
        order.append(heappop(ready)[1])
        for other in below[order[-1]]:
            missing[other] -= 1
            if not missing[other]:
                heappush(ready, (rank[other], other))
    return order


def _knot(above: Sequence[set[int]], stuck: set[int]) -> Knot:
    path: dict[int, None] = {}
    index = min(stuck)
    while index not in path:
        path[index] = None
        index = min(above[index] & stuck)
    nodes = list(path)
    return Knot(nodes[nodes.index(index) :])


def _latencies(step: Step, config: PassConfig) -> dict[str, float]:
    """Under a caller's own costs, a group's quickest transfer is the best guess at its latency."""
    stated = LATENCY if config.latency is None and config.cost is None else config.latency
    quickest: dict[str, float] = {}
    for group, time in step.transfers.values():
        quickest[group] = min(time, quickest.get(group, time))
    return quickest if stated is None else dict.fromkeys(quickest, stated)


def _time(step: Step, members: Sequence[int], latency: float) -> float:
    *others, longest = sorted(step.transfers[member][1] for member in members)
    return longest + sum(max(0.0, time - latency) for time in others)


def _memory(step: Step, new: Sequence[int], buckets: Sequence[Bucket]) -> Memory:
    """A bucket holds all its members' tensors until the last of them has been waited for."""
    uses: list[set[int]] = [set() for _ in range(new[-1] + 1)]
    for index, used in enumerate(step.memory.uses):
        uses[new[index]] |= used
    makers = [maker if maker < 0 else new[maker] for maker in step.memory.makers]
    sizes = list(step.memory.bytes)
    for bucket in buckets:
        launch = new[bucket.anchor]
        if size := sum(copied_bytes(step.nodes[each], step.values) for each in bucket.members):
            uses[launch].add(len(sizes))
            makers.append(launch)
            sizes.append(size)
        for member in bucket.members:
            uses[new[step.wait_of.get(member, -1)]] |= uses[launch]
    return step.memory.rearranged(uses, makers, sizes)
