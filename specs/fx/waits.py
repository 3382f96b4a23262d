"""What launches and waits touch, and which transfers each `wait_tensor` ends."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.fx.value import Value
from schedproof.specs.ranks.place import Access, Place

if TYPE_CHECKING:
    from schedproof.specs.fx.footprints import Footprint

#: Gives the accesses of a node that reads the first places and writes the second.
Touch = Callable[[Iterable[Place], Iterable[Place]], list[Access]]


class Communication(NamedTuple):
    """A launch's or a wait's share of a `Footprint`."""

    accesses: list[Access]
    transfer: list[Access]
    storages: list[str]


def communication(
    node: NodeRecord,
    effects: Effects,
    values: Mapping[str, Value],
    inputs: Sequence[Place],
    written: Sequence[Place],
    touch: Touch,
) -> Communication:
    result = values[node.name]
    if effects.wait:
        cause = f"which transfer {node.name} waits for, since no node launches it"
        written = [place.or_beyond(cause) for place in inputs]
        # Unless a launch returned its argument, the transfer may have begun before this graph.
        return Communication([] if result.launched else touch((), written), [], [result.storage])
    transfer = touch(inputs, [*result.places, *written])
    if not effects.packs:
        cause = f"how {node.name} treats a tensor that is not contiguous; hand it one that is"
        transfer = [Access(place.or_gaps(cause), mode) for place, mode in transfer]
    return Communication([], transfer, [item.storage for item in result.items or [result]])


def awaited_launches(footprints: Sequence["Footprint"]) -> dict[int, list[int]]:
    """For each wait, the launches into its storage since the last wait on it.

    Nodes are known by position. A blocking launch is awaited by none: it ends its own transfer,
    and no other.
    """
    flying: dict[str, list[int]] = {}
    awaited = {}
    for index, footprint in enumerate(footprints):
        if footprint.effects.wait:
            awaited[index] = flying.pop(footprint.storages[0], [])
        elif not footprint.effects.blocking:
            for storage in footprint.storages:
                flying.setdefault(storage, []).append(index)
    return awaited
