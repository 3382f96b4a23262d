"""Which launches of different ranks meet: the k-th on a channel meets each member's k-th."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from schedproof.specs.fx.behaviour import PEERS, WORLD
from schedproof.specs.fx.footprints import Footprint
from schedproof.specs.fx.records import Constant, NodeRecord, Ref, TensorMeta, refs
from schedproof.specs.ranks.groups import Groups, members_of

#: A rank, and the name of one of its nodes.
Key = tuple[int, str]

#: The arguments of a collective that must be equal on all members.
_AGREED = ("reduce_op", "src", "group_size", "gather_dim", "shard_dim")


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

    def contents(self) -> list[str | None]:
        """Each tensor's size, then its type, where known. An all-to-all's rows may differ."""
        facts: list[str | None] = []
        for meta in self.payload:
            shape = meta.shape[self.operator == "all_to_all_single" :] if meta else (None,)
            facts.append(None if None in shape else str(math.prod(size or 0 for size in shape)))
            facts.append(meta.dtype if meta else None)
        return facts

    def rows(self) -> int | None:
        meta = self.payload[0] if self.payload else None
        return meta.shape[0] if meta and meta.shape else None

    def splits(self, which: str, members: int) -> list[int | None]:
        sizes = self.arguments[f"{which}_split_sizes"]
        if isinstance(sizes, tuple | list) and sizes:
            return [size if type(size) is int else None for size in sizes]
        rows = self.rows() if not sizes and which == "input" else None
        return [None if rows is None else rows // members] * members


class Seat(NamedTuple):
    channel: str
    #: Its place among its rank's launches on the channel.
    turn: int
    tag: str
    #: The type and shape of each tensor that it is given, or None where the graph lacks them.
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
    #: Some launch is a send or a receive.
    point_to_point: bool = False
    #: Channels of a group that one of its members does not have, with how they differ.
    strangers: dict[str, str] = field(default_factory=dict)


def meetings(
    ranks: Sequence[Sequence[Footprint]], groups: Groups | None, baseline: Meetings | None = None
) -> Meetings:
    """With a `baseline`, an unchanged launch keeps its tag from there, whatever its turn is now."""
    launches = [launch for rank, nodes in enumerate(ranks) for launch in _launches(rank, nodes)]
    found = Meetings(point_to_point=any(launch.operator in PEERS for launch in launches))
    inferred = _inferred_groups(launches, len(ranks), found) if groups is None else {}
    turns: dict[tuple[str, int], int] = defaultdict(int)
    parties: dict[tuple[str, int], list[Launch]] = defaultdict(list)
    for launch in launches:
        if len(ranks) == 1:
            channel, members = f"group {launch.group}", [0]
        elif not isinstance(launch.arguments["group_name"], str):
            found.doubts.append(f"the group of {launch.name} is not given by a constant name")
            channel, members = f"group {launch.group} of rank {launch.rank}", [launch.rank]
        elif groups is None:
            channel, members = _channel(launch, inferred[launch.group], found, named=False)
        else:
            group = members_of(groups, launch.rank, launch.group, launch.name)
            channel, members = _channel(launch, group, found, named=True)
            if channel not in found.channels:
                _find_strangers(launch, channel, groups, found)
        found.channels[channel] = members
        parties[channel, turns[channel, launch.rank]].append(launch)
        turns[channel, launch.rank] += 1
    for (channel, turn), party in parties.items():
        found.incomplete |= len(party) < len(found.channels[channel])
        tags = _tags(party, found.channels[channel], found)
        for launch, tag in zip(party, tags, strict=True):
            key = (launch.rank, launch.name)
            payload = [meta and (meta.dtype, meta.shape) for meta in launch.payload]
            old = baseline.seats.get(key) if baseline else None
            if old and _unchanged(old.payload, payload, agreed=len(set(tags)) == 1):
                tag = old.tag
            found.seats[key] = Seat(channel, turn, tag, payload)
    return found


def _unchanged(old: Sequence[object], new: Sequence[object], *, agreed: bool) -> bool:
    """A pass may drop a layout, or find one. One that is new must suit the other ranks."""
    return len(old) == len(new) and all(
        was == now or now is None or (was is None and agreed)
        for was, now in zip(old, new, strict=True)
    )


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
            launches.append(Launch(rank, node.name, effects.collective, arguments, payload))
    return launches


def _inferred_groups(
    launches: Sequence[Launch], world: int, found: Meetings
) -> dict[str, Sequence[int]]:
    namers: dict[str, set[int]] = defaultdict(set)
    sizes: dict[str, set[int]] = defaultdict(set)
    paired: set[str] = set()
    joint: set[str] = set()
    for launch in launches:
        if not isinstance(launch.arguments["group_name"], str):
            continue
        (paired if launch.operator in PEERS else joint).add(launch.group)
        namers[launch.group].add(launch.rank)
        if type(size := launch.arguments.get("group_size")) is int:
            sizes[launch.group].add(size)
        splits = launch.arguments.get("input_split_sizes")
        if isinstance(splits, tuple | list) and splits:
            sizes[launch.group].add(len(splits))
    groups: dict[str, Sequence[int]] = {}
    for name, ranks in namers.items():
        whole = sizes[name] == {world} or (name == WORLD and name not in joint)
        groups[name] = range(world) if whole else sorted(ranks)
        if world == 1 or whole or sizes[name] == {len(ranks)}:
            continue
        if sizes[name]:
            catch = f"its size is given as {sorted(sizes[name])}"
        elif len(ranks) == 1:
            catch = "no other does"
        elif len(ranks) < world and name == WORLD:
            catch = "that is the name of the default group, which holds every rank"
        elif len(ranks) < world and name in paired:
            catch = "a silent member would change whom its sends and receives address"
        else:
            continue
        found.doubts.append(
            f"ranks {sorted(ranks)} name group {name!r}, but {catch}: "
            "pass groups= to say who is in it"
        )
    return groups


def _find_strangers(launch: Launch, channel: str, groups: Groups, found: Meetings) -> None:
    members = list(groups[launch.rank][launch.group])
    for rank in members:
        theirs = list(groups[rank].get(launch.group, ()))
        if theirs != members:
            found.strangers[channel] = (
                f"group {launch.group!r} is {members} on rank {launch.rank}, but "
                f"{theirs or 'does not exist'} on rank {rank}"
            )
            return


def _channel(
    launch: Launch, group: Sequence[int], found: Meetings, *, named: bool
) -> tuple[str, list[int]]:
    name = f"group {launch.group}" + (f" {list(group)}" if named else "")
    size = launch.arguments.get("group_size", len(group))
    if named and size != len(group):
        found.doubts.append(f"{launch.name} has group_size {size}, but runs on {name}")
    root = launch.arguments.get("src") if launch.operator == "broadcast" else None
    if type(root) is int and not 0 <= root < len(group):
        found.doubts.append(f"the root of {launch.name}, {root}, is no place in {name}")
    if launch.operator not in PEERS:
        return name, list(group)
    peer = launch.arguments[PEERS[launch.operator]]
    if type(peer) is not int or not 0 <= peer < len(group) or group[peer] == launch.rank:
        found.doubts.append(
            f"the peer of {launch.name}, {peer!r}, is not the place of another member of {name}: "
            "peers count from 0 within the group"
        )
        return f"{name}, from or to rank {launch.rank}", [launch.rank]
    ends = [launch.rank, group[peer]][:: 1 if launch.operator == "isend" else -1]
    return f"{name}, rank {ends[0]} to {ends[1]}", ends


def _tags(party: Sequence[Launch], members: Sequence[int], found: Meetings) -> list[str]:
    contents = [launch.contents() for launch in party]
    if len(party) > 1 and any(None in facts for facts in contents):
        found.unsized.append(party[0].name)
    # What one rank leaves open is taken from another, so that the rest is still compared.
    known = {at: fact for facts in contents for at, fact in enumerate(facts) if fact}
    clash = _splits_clash(party, members, found)
    tags = []
    for launch, facts in zip(party, contents, strict=True):
        p2p = launch.operator in PEERS
        fields = ("tag",) if p2p else _AGREED
        values = {name: launch.arguments[name] for name in fields if name in launch.arguments}
        for name, value in values.items():
            if len(party) > 1 and isinstance(value, Ref | Constant):
                found.doubts.append(f"the {name} of {launch.name} is not known until it runs")
        parts = [f"{name}={value}" for name, value in values.items()]
        filled = [fact or known.get(at, "?") for at, fact in enumerate(facts)]
        parts += map(" ".join, zip(filled[::2], filled[1::2], strict=True))
        if clash:
            sent, expected = (launch.splits(way, len(members)) for way in ("input", "output"))
            held = launch.rows() or "its"
            parts.append(f"rank {launch.rank} sends {sent} of {held} rows and expects {expected}")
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
    for launch, gives in zip(party, sent, strict=True):
        rows = launch.rows()
        if rows is not None and None not in gives and sum(filter(None, gives)) != rows:
            return True
    pairs = [
        (gives[taker], takes[giver])
        for giver, gives in zip(seats, sent, strict=True)
        for taker, takes in zip(seats, expected, strict=True)
    ]
    if any(None in pair for pair in pairs):
        found.unsized.append(party[0].name)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)
