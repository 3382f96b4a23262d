"""Which launches of different ranks meet: the k-th on a channel meets each member's k-th."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.records import NodeRecord, TensorMeta, refs

#: For each rank, its group names with their members' ranks, in group order.
Groups = Sequence[Mapping[str, Sequence[int]]]
#: A rank, and the name of one of its nodes.
Key = tuple[int, str]

_PEERS = {"isend": "dst", "irecv": "src"}


class Launch(NamedTuple):
    rank: int
    name: str
    #: Without the suffixes that only say where the result goes.
    operator: str
    arguments: Mapping[str, Any]
    #: The layout of each tensor that it is given, where the graph has it.
    payload: Sequence[TensorMeta | None]

    @property
    def group(self) -> str:
        return str(self.arguments["group_name"])

    def size(self) -> str | None:
        """What all members must agree on, if it is known. An all-to-all's rows may differ."""
        sizes = []
        for meta in self.payload:
            shape = meta.shape[self.operator == "all_to_all_single" :] if meta else (None,)
            if meta is None or None in shape:
                return None
            sizes.append(f"{math.prod(size or 0 for size in shape)} {meta.dtype}")
        return ", ".join(sizes) or None

    def splits(self, which: str, members: int) -> list[int | None]:
        sizes = self.arguments[f"{which}_split_sizes"]
        if isinstance(sizes, tuple | list) and sizes:
            return [size if type(size) is int else None for size in sizes]
        meta = self.payload[0] if self.payload and not sizes and which == "input" else None
        rows = meta.shape[0] if meta and meta.shape else None
        return [None if rows is None else rows // members] * members


class Seat(NamedTuple):
    channel: str
    #: Its place among its rank's launches on the channel.
    turn: int
    tag: str
    #: The type and shape of each tensor that it is given, where the graph has them.
    payload: Sequence[object]


@dataclass
class Meetings:
    channels: dict[str, Sequence[int]] = field(default_factory=dict)
    seats: dict[Key, Seat] = field(default_factory=dict)
    #: Why the ranks' launches could not be matched.
    doubts: list[str] = field(default_factory=list)
    #: Launches whose sizes could not be compared.
    unsized: list[str] = field(default_factory=list)
    #: Some launch lacks a partner.
    incomplete: bool = False


def meetings(
    ranks: Sequence[Sequence[Footprint]], groups: Groups | None, baseline: Meetings | None = None
) -> Meetings:
    """With a `baseline`, an unchanged launch keeps its tag from there, whatever its turn is now."""
    launches = [launch for rank, nodes in enumerate(ranks) for launch in _launches(rank, nodes)]
    found = Meetings()
    inferred = _inferred_groups(launches, len(ranks), found) if groups is None else {}
    turns: dict[tuple[str, int], int] = defaultdict(int)
    parties: dict[tuple[str, int], list[Launch]] = defaultdict(list)
    for launch in launches:
        if len(ranks) == 1:
            channel, members = f"group {launch.group}", [0]
        else:
            group = inferred[launch.group] if groups is None else _given_group(launch, groups)
            channel, members = _channel(launch, group, found, named=groups is not None)
        found.channels[channel] = members
        parties[channel, turns[channel, launch.rank]].append(launch)
        turns[channel, launch.rank] += 1
    for (channel, turn), party in parties.items():
        found.incomplete |= len(party) < len(found.channels[channel])
        tags = _tags(party, found.channels[channel], found)
        for launch, tag in zip(party, tags, strict=True):
            key = (launch.rank, launch.name)
            payload = [(meta.dtype, meta.shape) for meta in launch.payload if meta]
            old = baseline.seats.get(key) if baseline else None
            if old and (payload == old.payload or not payload):
                tag = old.tag
            found.seats[key] = Seat(channel, turn, tag, payload)
    return found


def numbered(baseline: Meetings) -> Meetings:
    """Puts each launch's turn in its tag, so that only launches that met here can match."""
    for key, seat in baseline.seats.items():
        tag = f"{seat.tag} (number {seat.turn + 1} in the baseline)"
        baseline.seats[key] = seat._replace(tag=tag)
    return baseline


def _launches(rank: int, footprints: Sequence[Footprint]) -> list[Launch]:
    nodes: dict[str, NodeRecord] = {footprint.node.name: footprint.node for footprint in footprints}
    launches = []
    for node, effects, *_ in footprints:
        if effects.launch is not None:
            arguments = {parameter.name: parameter.of(node) for parameter in effects.launch}
            given = [nodes.get(name) for name in refs(effects.launch[0].of(node))]
            payload = [n.meta if n and isinstance(n.meta, TensorMeta) else None for n in given]
            operator = node.target.split(".")[3].removesuffix("_out").removesuffix("_")
            launches.append(Launch(rank, node.name, operator, arguments, payload))
    return launches


def _inferred_groups(
    launches: Sequence[Launch], world: int, found: Meetings
) -> dict[str, Sequence[int]]:
    namers: dict[str, set[int]] = defaultdict(set)
    sizes: dict[str, set[int]] = defaultdict(set)
    for launch in launches:
        namers[launch.group].add(launch.rank)
        if type(size := launch.arguments.get("group_size")) is int:
            sizes[launch.group].add(size)
        splits = launch.arguments.get("input_split_sizes")
        if isinstance(splits, tuple | list) and splits:
            sizes[launch.group].add(len(splits))
    groups: dict[str, Sequence[int]] = {}
    for name, ranks in namers.items():
        groups[name] = range(world) if sizes[name] == {world} else sorted(ranks)
        agrees = sizes[name] == {len(groups[name])} if sizes[name] else len(ranks) > 1
        if world > 1 and not agrees:
            stated = f"its size is given as {sorted(sizes[name])}" if sizes[name] else "no other"
            found.doubts.append(
                f"ranks {sorted(ranks)} name group {name!r}, but {stated}"
                f"{'' if sizes[name] else ' does'}: pass groups= to say who is in it"
            )
    return groups


def _given_group(launch: Launch, groups: Groups) -> Sequence[int]:
    place = f"groups[{launch.rank}]"
    if launch.group not in groups[launch.rank]:
        raise InputError(f"{place} lacks {launch.group!r}, the group of node {launch.name}")
    members = list(groups[launch.rank][launch.group])
    if launch.rank not in members or len(set(members) & set(range(len(groups)))) < len(members):
        raise InputError(
            f"{place}[{launch.group!r}] is {members}, but must hold {launch.rank}, and distinct "
            f"ranks below {len(groups)}"
        )
    return members


def _channel(
    launch: Launch, group: Sequence[int], found: Meetings, *, named: bool
) -> tuple[str, list[int]]:
    name = f"group {launch.group}" + (f" {list(group)}" if named else "")
    if not named and not isinstance(launch.arguments["group_name"], str):
        found.doubts.append(f"the group of {launch.name} is not known until the graph runs")
    size = launch.arguments.get("group_size", len(group))
    if named and size != len(group):
        found.doubts.append(f"{launch.name} has group_size {size}, but runs on {name}")
    if launch.operator not in _PEERS:
        return name, list(group)
    peer = launch.arguments[_PEERS[launch.operator]]
    if type(peer) is not int or not 0 <= peer < len(group) or group[peer] == launch.rank:
        found.doubts.append(f"the peer of {launch.name}, {peer!r}, is no other member of {name}")
        return f"{name}, from or to rank {launch.rank}", [launch.rank]
    ends = [launch.rank, group[peer]][:: 1 if launch.operator == "isend" else -1]
    return f"{name}, rank {ends[0]} to {ends[1]}", ends


def _tags(party: Sequence[Launch], members: Sequence[int], found: Meetings) -> list[str]:
    sizes = [launch.size() for launch in party]
    if None in sizes and len(party) > 1:
        found.unsized.append(party[0].name)
    clash = _splits_clash(party, members, found)
    tags = []
    for launch, size in zip(party, sizes, strict=True):
        p2p = launch.operator in _PEERS
        fields = ("tag",) if p2p else ("reduce_op", "src", "group_size")
        parts = [f"{f}={launch.arguments[f]}" for f in fields if f in launch.arguments]
        if size and None not in sizes:
            parts.append(size)
        if clash:
            sent, expected = (launch.splits(way, len(members)) for way in ("input", "output"))
            parts.append(f"rank {launch.rank} sends {sent} rows and expects {expected}")
        tags.append(f"{'message' if p2p else launch.operator}({', '.join(parts)})")
    return tags


def _splits_clash(party: Sequence[Launch], members: Sequence[int], found: Meetings) -> bool:
    if len(party) < 2 or any(launch.operator != "all_to_all_single" for launch in party):
        return False
    seats = [members.index(launch.rank) for launch in party]
    sent = [launch.splits("input", len(members)) for launch in party]
    expected = [launch.splits("output", len(members)) for launch in party]
    if any(len(splits) != len(members) for splits in sent + expected):
        return True
    pairs = [
        (gives[taker], takes[giver])
        for giver, gives in zip(seats, sent, strict=True)
        for taker, takes in zip(seats, expected, strict=True)
    ]
    if any(None in pair for pair in pairs):
        found.unsized.append(party[0].name)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)
