"""Inputs and attributes that may share memory, though the graph does not show that they do.

Two storages of different families (see `sources`) may be one. So a write to either conflicts with
any access to the other, while accesses within one family stay as exact as they were. One buffer
says that for all pairs: each family has a slot, whatever touches the family reads its slot, and a
write accumulates into all the other slots. Accumulations commute, so two writes conflict only
through their reads.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from schedproof.specs.fx.effects import Result
from schedproof.specs.fx.footprint import Footprint
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.fx.value import Value
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place, Widening
from schedproof.specs.ranks.region import Region

SHARED = "what inputs may share"
_READ, _ACCUMULATE = int(Mode.READ), int(Mode.ACCUMULATE)
#: More slots than any graph has families.
_SLOTS = 2**32


def families_of(nodes: Sequence[NodeRecord], values: Mapping[str, Value]) -> dict[str, int]:
    """By buffer. If several show in one buffer any will do, and the least depends on no order."""
    found: dict[str, int] = {}
    for node in nodes:
        for source in (node, *node.state):
            for place in values[source.name].places if source.family else ():
                found[place.buffer] = min(source.family, found.get(place.buffer, _SLOTS))
    return found


def add_sharing(
    footprints: Sequence[Footprint],
    families: Mapping[str, int],
    taken: Callable[[Footprint], Iterable[Place]],
    reshaped: Callable[[Footprint], Iterable[Place]],
    recorded: Collection[str],
) -> None:
    """`taken` gives all that a node is handed, and `reshaped` what it changes the shape of.

    `recorded` are the nodes that autograd may record.
    """

    def buffers(places: Iterable[Place]) -> set[str]:
        return families.keys() & {place.buffer for place in places}

    def written(accesses: Iterable[Access]) -> set[str]:
        return buffers(place for place, mode in accesses if mode != _READ)

    changed = [buffers(reshaped(each)) for each in footprints]
    reshapes = any(changed)
    if not reshapes and not any(written((*each.accesses, *each.transfer)) for each in footprints):
        return
    for each, shapes in zip(footprints, changed, strict=True):
        # Two inputs may even be one tensor, and then a view of one has the shape of the other.
        # And autograd refuses the pieces of a split once their storage is written, so it minds a
        # write even where it records only a view: the input may be such a piece.
        splits = each.effects.many and each.effects.result is Result.VIEW
        looks = splits or each.node.name in recorded or (reshapes and each.node.kind != "output")
        looked_at = buffers(taken(each)) if looks else set()
        for accesses, seen, altered in (
            (each.accesses, looked_at, shapes),
            (each.transfer, set(), set()),
        ):
            touched = seen | altered | buffers(place for place, _ in accesses)
            accesses += _accesses(touched, altered | written(accesses), families)


def unseen_sharing(buffer: str) -> str:
    """The cause of a widening."""
    return (
        f"whether {buffer} shares memory with another input or attribute, which the graph "
        "does not show; trace with fake tensors, pass them all as inputs, and check that graph"
    )


def _accesses(touched: set[str], written: set[str], families: Mapping[str, int]) -> list[Access]:
    accesses = []
    for buffer in sorted(touched):
        cause = unseen_sharing(buffer)
        slot = families[buffer]
        regions = [(Region(slot, 1), _READ)]
        if buffer in written:
            regions += [(Region(0, slot), _ACCUMULATE), (Region(slot + 1, _SLOTS), _ACCUMULATE)]
        accesses += [Access(Place(SHARED, each, Widening(cause)), mode) for each, mode in regions]
    return accesses
