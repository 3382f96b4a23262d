"""Which of one group's collectives share a launch.

A bucket takes the place of one member in the order of launches, and the others drop out of it. A
collective that all its ranks drop can cause no hang, so no other launch has to move, whatever
other groups, sends and receives lie between. Collectives are known by their number in the group.
"""

from collections.abc import Sequence
from typing import NamedTuple

from schedproof.core.overlap.bucketing.collectives import ALL_GATHER, Collective


class Bucket(NamedTuple):
    members: tuple[int, ...]
    #: It is launched where its first member was. Otherwise it is where its last was.
    early: bool

    @property
    def anchor(self) -> int:
        return self.members[0 if self.early else -1]

    def among(self, launches: Sequence[int]) -> "Bucket":
        """With its members known by their positions in one rank's graph."""
        return self._replace(members=tuple(launches[member] for member in self.members))


class Ties(NamedTuple):
    """How a group's collectives depend on each other."""

    #: For each, whether it needs the result of no transfer.
    free: list[bool]
    #: For each, as bits, the earlier ones that must have been launched before it.
    needed: list[int]


def ties(above: Sequence[set[int]], own: Sequence[int], others: Sequence[int] = ()) -> Ties:
    """`own` are a group's launches. `others`, if given, are all launches in their order."""
    foreign = 1 << len(own)
    bits = dict.fromkeys(others, foreign) | {index: 1 << at for at, index in enumerate(own)}
    reached: list[int] = []
    for index, before in enumerate(above):
        mask = bits.get(index, 0)
        for other in before:
            mask |= reached[other]
        reached.append(mask)
    found, pending = Ties([], []), 0
    for index in others or own:
        pending |= reached[index]
        if bits[index] != foreign:
            found.free.append(reached[index] == bits[index])
            found.needed.append(pending & (bits[index] - 1))
            pending = 0
    return found


def runs(collectives: Sequence[Collective], ties: Ties) -> list[Bucket]:
    """The largest buckets that the ties allow. All-gathers that need no transfer go early."""
    found: list[tuple[list[int], bool]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    for number, each in enumerate(collectives):
        for key in [key for key, (_, late) in filling.items() if late & ties.needed[number]]:
            del filling[key]
        if each.likeness is None:
            continue
        early = each.likeness.operator == ALL_GATHER and ties.free[number]
        members, late = filling.get((each.likeness, early), ([], 0))
        if not members:
            found.append((members, early))
        members.append(number)
        filling[each.likeness, early] = members, late | (not early) << number
    return [Bucket(tuple(members), early) for members, early in found if len(members) > 1]


def cut(run: Bucket, collectives: Sequence[Collective], most: int) -> list[Bucket]:
    """Into buckets that each gather at most so many bytes early, or hold so many back."""
    parts: list[list[int]] = []
    room = -1
    for member in run.members if run.early else reversed(run.members):
        room -= max(collectives[member].sent, collectives[member].received)
        if room < 0:
            parts.append([])
            room = most
        parts[-1].append(member)
    return [Bucket(tuple(sorted(part)), run.early) for part in parts if len(part) > 1]
