"""The pairs of nodes whose order must stay. Nodes are known by their position in the input."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from schedproof.specs.errors import InputError
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.plan.columns import Mode

_READ = int(Mode.READ)
#: A range, and the nodes after which an access to it is over.
_Touch = tuple[int, int, list[int]]


def predecessors(
    footprints: Sequence[Footprint], awaited: Mapping[int, Sequence[int]]
) -> list[set[int]]:
    """For each node, those that must stand above it."""
    above = _data_edges(footprints)
    written = {
        buffer
        for footprint in footprints
        for buffer, _, _, mode in (*footprint.accesses, *footprint.transfer)
        if mode != _READ
    }
    reads: dict[str, list[_Touch]] = defaultdict(list)
    writes: dict[str, list[_Touch]] = defaultdict(list)
    #: For each launch, itself and the waits for it so far.
    ends: dict[int, list[int]] = {}
    waits: dict[str, list[int]] = defaultdict(list)
    last_launch = None
    for index, footprint in enumerate(footprints):
        before, launches = above[index], footprint.effects.launch is not None
        # Ranks that schedule apart cannot diverge if no launch or wait passes an earlier launch.
        if last_launch is not None and (launches or index in awaited):
            before.add(last_launch)
        touches = [(access, [index]) for access in footprint.accesses if access[0] in written]
        if launches:
            last_launch, ends[index] = index, [index]
            touches += [(access, ends[index]) for access in footprint.transfer]
            for storage in footprint.storages:
                # Below this launch, an earlier wait on its storage would wait for it too.
                before.update(waits.pop(storage, ()))
        elif index in awaited:
            for launch in awaited[index]:
                ends[launch].append(index)
            for storage in footprint.storages:
                waits[storage].append(index)
        for (buffer, start, stop, mode), over in touches:
            for earlier in (writes[buffer],) if mode == _READ else (writes[buffer], reads[buffer]):
                for low, high, nodes in earlier:
                    if max(start, low) < min(stop, high):
                        before.update(nodes)
                if mode != _READ:  # Whatever conflicts with a covered access now follows this one.
                    earlier[:] = [t for t in earlier if t[0] < start or t[1] > stop]
            if start < stop:
                (reads if mode == _READ else writes)[buffer].append((start, stop, over))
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
            edges.append({positions[name] for name in node.inputs})
        except KeyError as missing:
            raise InputError(f"node {node.name} stands above its input {missing.args[0]}") from None
        positions[node.name] = len(positions)
    return edges
