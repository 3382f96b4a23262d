"""The pairs of nodes whose order must stay. Nodes are known by their position in the input."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import chain

from schedproof.core.overlap.history import History
from schedproof.specs.errors import InputError
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.waits import wait_order
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.ranges import Ranges


def predecessors(
    footprints: Sequence[Footprint], awaited: Mapping[int, Sequence[int]], *, widened: bool = True
) -> list[set[int]]:
    """For each node, those that must stand above it. Without `widened`: surely must."""
    return in_launch_order(conflicts(footprints, awaited, widened=widened), footprints, awaited)


def in_launch_order(
    conflicts: Sequence[set[int]], footprints: Sequence[Footprint], waits: Container[int]
) -> list[set[int]]:
    """Ranks that schedule apart cannot diverge if no launch or wait passes an earlier launch."""
    above, last_launch = list(conflicts), None
    for index, footprint in enumerate(footprints):
        launches = footprint.effects.launch is not None
        if last_launch is not None and (launches or index in waits):
            above[index] = above[index] | {last_launch}
        if launches:
            last_launch = index
    return above


def conflicts(
    footprints: Sequence[Footprint], awaited: Mapping[int, Sequence[int]], *, widened: bool = True
) -> list[set[int]]:
    """As `predecessors`, but only by what this rank's own results need."""
    above = _data_edges(footprints)
    accesses = [access for each in footprints for access in (*each.accesses, *each.transfer)]
    written = {place.buffer for place, mode in accesses if mode != Mode.READ}
    ranges = Ranges(access for access in accesses if access.place.buffer in written)
    ranges_of = ranges.most if widened else ranges.least
    histories: dict[str, History] = defaultdict(History)
    waits = wait_order(footprints)
    for index, footprint in enumerate(footprints):
        before = above[index]
        # A launch or a wait that passed a wait on its storage would change what that one ends.
        before.update(waits.above.get(index, ()))
        # A transfer lasts from its launch to its wait, so both count as touching its memory.
        ended = waits.ended.get(index, ())
        for place, mode in chain(footprint.accesses, footprint.transfer, ended):
            if place.buffer in written:
                for buffer, start, stop in ranges_of(place):
                    before |= histories[buffer].touch(index, start, stop, writes=mode != Mode.READ)
        before.discard(index)
    above[-1].update(set(range(len(above) - 1)).difference(*above))
    return above


def _data_edges(footprints: Sequence[Footprint]) -> list[set[int]]:
    if [f.node.kind for f in footprints].count("output") != 1 or (
        footprints[-1].node.kind != "output"
    ):
        raise InputError("the graph must end with its one output node")
    positions: dict[str, int] = {}
    edges = []
    for footprint in footprints:
        node = footprint.node
        try:
            edges.append({positions[name] for name in node.needs})
        except KeyError as missing:
            raise InputError(f"node {node.name} stands above its input {missing.args[0]}") from None
        positions[node.name] = len(positions)
    return edges
