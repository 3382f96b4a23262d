"""Which axes of different tensors stand for the same index."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from schedproof.core.fusion.domains import ancestors, history, inputs_of, outputs_of
from schedproof.specs.fusion.tensors import Axis, AxisKind, Fusion, FusionTensor, Split, Swizzle


class Partition:
    """The classes that some pairs link. Indexing gives one member for all of a class."""

    def __init__(self, pairs: Iterable[tuple[Hashable, Hashable]]) -> None:
        self._parent: dict[Any, Any] = {}
        for a, b in pairs:
            self.join(a, b)

    def join(self, a: Hashable, b: Hashable) -> None:
        if self[a] is not self[b]:
            self._parent[self[b]] = self[a]

    def __getitem__(self, member: Any) -> Any:
        while member in self._parent:
            member = self._parent[member]
        return member


def pairing(one: FusionTensor, other: FusionTensor) -> dict[Axis, Axis]:
    """From `one` to its neighbour: a producer's logical axes pair with its consumer's root."""
    if one not in other.producers:
        return {a: b for b, a in pairing(other, one).items()} if other in one.producers else {}
    assert other.definition
    places = other.definition.pairs[other.definition.operands.index(one)]
    paired = zip(one.elements, places, strict=True)
    return {axis: other.root[place] for axis, place in paired if place is not None}


def paired_axes(consumer: FusionTensor) -> list[tuple[Axis, Axis]]:
    """Each producer's axes, with the consumer's that they pair with."""
    return [pair for each in consumer.producers for pair in pairing(each, consumer).items()]


def keys(tensor: FusionTensor, base: dict[Axis, Hashable]) -> dict[Axis, Hashable]:
    """Names each axis by how it is made from `base`. One made from none of them has no name.

    A merge with a nameless axis keeps the other's name, so that it forwards past a broadcast.
    """
    named = dict(base)
    for step in history(tensor.loop):
        parts = [named[axis] for axis in inputs_of(step) if axis in named]
        if parts and isinstance(step, Swizzle):
            # With one input nameless it is like nothing in the neighbour, so it names itself.
            for side, axis in enumerate(outputs_of(step)):
                named[axis] = (*parts, "xor", side) if len(parts) == 2 else axis
        elif parts and isinstance(step, Split):
            for side, axis in enumerate(outputs_of(step)):
                named[axis] = (parts[0], step.factor, step.inner_split, side)
        elif parts:
            named[outputs_of(step)[0]] = parts[0] if len(parts) == 1 else tuple(parts)
    return named


def edge_keys(one: FusionTensor, other: FusionTensor) -> dict[Axis, Hashable]:
    """Axes of the two neighbours that correspond have equal keys."""
    pairs = pairing(one, other)
    ours = keys(one, {axis: n for n, axis in enumerate(pairs)})
    return ours | keys(other, {axis: n for n, axis in enumerate(pairs.values())})


def match(source: FusionTensor, target: FusionTensor, position: int) -> int | None:
    """The position in its neighbour `target` that `position` in `source` stands for, if any."""
    named = edge_keys(source, target)

    def shared(tensor: FusionTensor, neighbour: FusionTensor) -> list[tuple[int, Axis]]:
        produces = tensor in neighbour.producers
        return [
            (place, axis)
            for place, axis in enumerate(tensor.loop)
            if (axis.kind is not AxisKind.REDUCTION if produces else axis in named)
        ]

    ours = [axis for place, axis in shared(source, target) if place < position]
    theirs = shared(target, source)[: len(ours)]
    if len(theirs) < len(ours):
        return None
    if any(
        a not in named or named[a] != named.get(b) for a, (_, b) in zip(ours, theirs, strict=True)
    ):
        return None
    return theirs[-1][0] + 1 if theirs else 0


def produce_position(tensor: FusionTensor) -> int:
    """One past its last loop that a producer is inlined into."""
    inlined = (each for each in tensor.producers if each.compute_at)
    return max((match(each, tensor, each.compute_at) or 0 for each in inlined), default=0)


def fixed_loops(tensor: FusionTensor) -> int:
    """How many of its outer loops it shares with a neighbour, and so must keep."""
    return max(tensor.compute_at, produce_position(tensor))


def axis_groups(fusion: Fusion) -> Partition:
    """The axes, from roots to loops, that correspond. Broadcast and reduction axes do too."""
    pairs = []
    for consumer in fusion.tensors():
        for producer in consumer.producers:
            first: dict[Hashable, Axis] = {}
            named = edge_keys(producer, consumer)
            pairs += [(first.setdefault(key, axis), axis) for axis, key in named.items()]
    return Partition(pairs)


@dataclass(eq=False)
class _Loop:
    """Axes that inlining could make one loop. It cannot both feed a reduction and follow it."""

    axes: list[Axis]
    feeds: set[FusionTensor]
    follows: set[FusionTensor]


def unmappable(fusion: Fusion) -> set[Axis]:
    """The logical axes whose consumers cannot share one loop, broadcast axes included."""
    tensors = fusion.tensors()
    upstream: dict[FusionTensor, set[FusionTensor]] = {}
    partners: dict[Axis, list[Axis]] = {}
    for tensor in tensors:
        upstream[tensor] = set(tensor.producers).union(*(upstream[p] for p in tensor.producers))
        for axis, partner in paired_axes(tensor):
            partners.setdefault(axis, []).append(partner)
    loops: dict[Axis, _Loop] = {}
    found = set()
    for tensor in reversed(tensors):
        for axis in tensor.logical:
            later = list(dict.fromkeys(loops[each] for each in partners.get(axis, ())))
            feeds = {tensor} if axis.kind is AxisKind.REDUCTION else set()
            feeds = feeds.union(*(each.feeds for each in later))
            loop = loops[axis] = _Loop([axis], feeds, set(upstream[tensor]))
            if any(a.feeds & b.follows for a in later for b in later if a is not b):
                found.add(axis)
            elif axis.kind is not AxisKind.BROADCAST:
                for each in later:
                    loop.axes += each.axes
                    loop.follows |= each.follows
                loops |= dict.fromkeys(loop.axes, loop)
        for axis in tensor.root:
            if axis not in loops:  # An rfactor or a reshape has cut it up.
                parts = [loops[each] for each in tensor.logical if axis in ancestors([each])]
                feeds = set().union(*(each.feeds for each in parts))
                follows = upstream[tensor].union(*(x.follows for x in parts if tensor.groups))
                loops[axis] = _Loop([axis], feeds, follows)
    return found
