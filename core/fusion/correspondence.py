"""Which axes of different tensors stand for the same index."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from schedproof.core.fusion.domains import ancestors, history, inputs_of, outputs_of
from schedproof.specs.fusion.tensors import Axis, AxisKind, Fusion, Split, Tensor


def pairing(one: Tensor, other: Tensor) -> dict[Axis, Axis]:
    """From `one` to its neighbour: a producer's logical axes pair with its consumer's root."""
    if one not in other.producers:
        return {a: b for b, a in pairing(other, one).items()} if other in one.producers else {}
    assert other.definition
    places = other.definition.pairs[other.definition.operands.index(one)]
    paired = zip(one.elements, places, strict=True)
    return {axis: other.root[place] for axis, place in paired if place is not None}


def keys(tensor: Tensor, base: dict[Axis, Hashable]) -> dict[Axis, Hashable]:
    """Names each axis by how it is made from `base`. One made from none of them has no name.

    A merge with a nameless axis keeps the other's name, so that it forwards past a broadcast.
    """
    named = dict(base)
    for step in history(tensor.loop):
        parts = [named[axis] for axis in inputs_of(step) if axis in named]
        if parts and isinstance(step, Split):
            for side, axis in enumerate(outputs_of(step)):
                named[axis] = (parts[0], step.factor, step.inner_split, side)
        elif parts:
            named[outputs_of(step)[0]] = parts[0] if len(parts) == 1 else tuple(parts)
    return named


def edge_keys(one: Tensor, other: Tensor) -> dict[Axis, Hashable]:
    """Axes of the two neighbours that correspond have equal keys."""
    pairs = pairing(one, other)
    ours = keys(one, {axis: n for n, axis in enumerate(pairs)})
    return ours | keys(other, {axis: n for n, axis in enumerate(pairs.values())})


def match(source: Tensor, target: Tensor, position: int) -> int | None:
    """The position in its neighbour `target` that `position` in `source` stands for, if any."""
    named = edge_keys(source, target)

    def shared(tensor: Tensor, neighbour: Tensor) -> list[tuple[int, Axis]]:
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


def produce_position(tensor: Tensor) -> int:
    """One past its last loop that a producer is inlined into."""
    inlined = (each for each in tensor.producers if each.compute_at)
    return max((match(each, tensor, each.compute_at) or 0 for each in inlined), default=0)


def fixed_loops(tensor: Tensor) -> int:
    """How many of its outer loops it shares with a neighbour, and so must keep."""
    return max(tensor.compute_at, produce_position(tensor))


def axis_groups(fusion: Fusion) -> dict[Axis, Axis]:
    """Maps each axis, from roots to loops, to one that stands for all that correspond to it.

    Broadcast and reduction axes are grouped with their counterparts.
    """
    tensors = fusion.tensors()
    leader = {axis: axis for each in tensors for axis in each.root}
    leader |= {a: a for each in tensors for step in history(each.loop) for a in outputs_of(step)}

    def find(axis: Axis) -> Axis:
        while leader[axis] is not axis:
            leader[axis] = leader[leader[axis]]
            axis = leader[axis]
        return axis

    for consumer in tensors:
        for producer in consumer.producers:
            first: dict[Hashable, Axis] = {}
            for axis, key in edge_keys(producer, consumer).items():
                leader[find(axis)] = find(first.setdefault(key, axis))
    return {axis: find(axis) for axis in list(leader)}


@dataclass(eq=False)
class _Loop:
    """Axes that inlining could make one loop. It cannot both feed a reduction and follow it."""

    axes: list[Axis]
    feeds: set[Tensor]
    follows: set[Tensor]


def unmappable(fusion: Fusion) -> set[Axis]:
    """The logical axes whose consumers cannot share one loop, broadcast axes included."""
    tensors = fusion.tensors()
    upstream: dict[Tensor, set[Tensor]] = {}
    partners: dict[Axis, list[Axis]] = {}
    for tensor in tensors:
        upstream[tensor] = set(tensor.producers).union(*(upstream[p] for p in tensor.producers))
        for producer in tensor.producers:
            for axis, partner in pairing(producer, tensor).items():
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
            if axis not in loops:  # An rfactor has cut it up.
                parts = (loops[each].feeds for each in tensor.logical if axis in ancestors([each]))
                loops[axis] = _Loop([axis], set().union(*parts), set(upstream[tensor]))
    return found


def unmappable_axes(fusion: Fusion, tensor: Tensor) -> list[Axis]:
    """Its logical axes that are reduced and then needed again. With any, it is persistent."""
    found = unmappable(fusion)
    return [a for a in tensor.logical if a in found and a.kind is not AxisKind.BROADCAST]
