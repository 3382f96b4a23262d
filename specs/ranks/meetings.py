"""Which launches of different ranks meet: the k-th on a channel meets each member's k-th."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

from schedproof.specs.ranks.groups import Groups, members_of
from schedproof.specs.ranks.program import PEERS, WORLD, Call, Computed, Launch, Payload
from schedproof.specs.ranks.transports import Transport

#: A rank, and the name of one of its launches.
Key = tuple[int, str]

#: The arguments of a collective that must be equal on all members.
_AGREED = (
    *("reduce_op", "src", "group_size", "gather_dim", "shard_dim"),
    # Async TP's. `return_A` chooses between two protocols.
    *("scatter_dim", "orig_scatter_dim", "scatter_dim_after_maybe_reshape", "return_A"),
)
#: PyTorch hands a tag to gloo as a C `int`, and refuses a negative one.
_TAGS = range(2**31)


class _Member(NamedTuple):
    """One rank's side of a meeting."""

    rank: int
    name: str
    operator: str
    arguments: Mapping[str, Any]
    payload: Sequence[Payload | None]
    device: str | None
    batched: bool
    #: Its place among all its rank's launches, of which a batch is one.
    step: int

    @property
    def group(self) -> str:
        return str(self.arguments["group_name"])

    def contents(self) -> list[str | None]:
        """Each tensor's size, then its type, where known. An all-to-all's rows may differ."""
        facts: list[str | None] = []
        for meta in self.payload:
            shape = meta.shape if meta else (None,)
            if meta and self.operator == "all_to_all_single":
                shape = shape[1:]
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
    payload: Sequence[Payload | None]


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
    #: Some send or receive has a tag other than 0.
    tagged: bool = False
    #: All the launches of each meeting have the same place among all their ranks' launches.
    in_step: bool = True
    #: Each send or receive in a batch whose partner is in none, with that partner.
    half_batched: list[tuple[Key, Key]] = field(default_factory=list)
    #: Groups that one of its members does not have, with how they differ.
    strangers: dict[str, str] = field(default_factory=dict)


def meetings(
    ranks: Sequence[Sequence[Launch]],
    groups: Groups | None,
    transport: Transport,
    baseline: Meetings | None = None,
) -> Meetings:
    """With a `baseline`, an unchanged launch keeps its tag from there, whatever its turn is now."""
    models = _models(ranks, groups) if groups and not baseline else {}
    followers = Counter(models.values())
    launches = [
        member
        for rank, own in enumerate(ranks)
        if rank not in models
        for member in _members(rank, own)
    ]
    found = Meetings(point_to_point=any(launch.operator in PEERS for launch in launches))
    inferred = _inferred_groups(launches, len(ranks), found) if groups is None else {}
    given = _GivenGroups(groups or (), found)
    turns: dict[tuple[str, int], int] = defaultdict(int)
    parties: dict[tuple[str, int], list[_Member]] = defaultdict(list)
    members: Sequence[int]
    for launch in launches:
        if len(ranks) == 1:
            channel, members = f"group {launch.group}", [0]
        elif not isinstance(launch.arguments["group_name"], str):
            found.doubts.append(f"the group of {launch.name} is not given by a constant name")
            channel, members = f"group {launch.group} of rank {launch.rank}", [launch.rank]
        elif groups is None:
            group = _Group(f"group {launch.group}", inferred[launch.group])
            channel, members = _channel(launch, group, found)
        else:
            channel, members = _channel(launch, given.group_of(launch), found)
        if len(ranks) > 1 and launch.operator in PEERS and launch.arguments.get("tag", 0) != 0:
            found.tagged = True
            channel += _tag_of_channel(launch, found) if transport.matches_tags else ""
        found.channels[channel] = members
        parties[channel, turns[channel, launch.rank]].append(launch)
        turns[channel, launch.rank] += 1
    for (channel, turn), party in parties.items():
        present = len(party) + sum(followers[launch.rank] for launch in party if followers)
        found.incomplete |= present < len(found.channels[channel])
        _compare_launching(party, found)
        tags = _tags(party, found.channels[channel], found)
        agreed = len(set(tags)) == 1
        for launch, tag in zip(party, tags, strict=True):
            key = (launch.rank, launch.name)
            old = baseline.seats.get(key) if baseline else None
            if old and _unchanged(old.payload, launch.payload, agreed=agreed):
                tag = old.tag
            found.seats[key] = Seat(channel, turn, tag, launch.payload)
    _seat_followers(models, launches, given, found)
    return found


def _models(ranks: Sequence[Sequence[Launch]], groups: Groups) -> dict[int, int]:
    """For each rank that need not be compared, the rank whose seats it takes.

    Ranks that share their launches and their groups meet alike, unless a call depends on who makes
    it. Two of them are still compared, since a launch that meets another is held to more.
    """
    alike: dict[tuple[int, int], list[int]] = defaultdict(list)
    for rank, own in enumerate(ranks):
        alike[id(own), id(groups[rank])].append(rank)
    return {
        rank: first
        for first, *others in alike.values()
        if others[1:] and all(_is_same_for_all(each.call) for each in ranks[first])
        for rank in others[1:]
    }


def _is_same_for_all(call: Call) -> bool:
    named = isinstance(call.arguments["group_name"], str)
    return named and call.collective not in (*PEERS, "all_to_all_single")


def _seat_followers(
    models: Mapping[int, int], launches: Sequence[_Member], given: "_GivenGroups", found: Meetings
) -> None:
    for model in set(models.values()):
        own = [launch for launch in launches if launch.rank == model]
        names = [launch.name for launch in own]
        seats = [found.seats[model, name] for name in names]
        one_of_each_group = {launch.group: launch for launch in own}.values()
        for rank in (rank for rank, its in models.items() if its == model):
            for launch in one_of_each_group:
                given.group_of(launch._replace(rank=rank))  # it must be a member too
            found.seats.update(zip(zip(repeat(rank), names), seats, strict=True))


def _members(rank: int, launches: Sequence[Launch]) -> Iterator[_Member]:
    step, batch = 0, ""
    for each in launches:
        step += not batch or each.batch != batch
        batch = each.batch
        yield _Member(rank, each.name, *each.call, each.device, bool(batch), step)


def _tag_of_channel(launch: _Member, found: Meetings) -> str:
    tag = launch.arguments["tag"]
    if isinstance(tag, Computed):
        found.doubts.append(f"the tag of {launch.name} is not known until it runs")
    elif type(tag) is not int or tag not in _TAGS:
        found.doubts.append(f"the tag of {launch.name}, {tag!r}, is not from 0 to {_TAGS[-1]:,}")
    return f", tag {tag}"


def _compare_launching(party: Sequence[_Member], found: Meetings) -> None:
    first = party[0]
    for other in party:
        found.in_step &= other.step == first.step
        if other.batched != first.batched:
            inside, outside = (first, other) if first.batched else (other, first)
            found.half_batched.append(((inside.rank, inside.name), (outside.rank, outside.name)))
    if "cpu" in (devices := {each.device for each in party} - {None}) and len(devices) > 1:
        found.doubts.append(
            f"{first.name} meets tensors on the CPU on some ranks and not on others, "
            "and a group may have a back end for each"
        )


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


def _inferred_groups(
    launches: Sequence[_Member], world: int, found: Meetings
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
        groups[name] = list(range(world)) if whole else sorted(ranks)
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


class _Group(NamedTuple):
    name: str
    members: Sequence[int]


class _GivenGroups:
    """Looks at each rank's group once, since a group may have a thousand members."""

    def __init__(self, groups: Groups, found: Meetings) -> None:
        self._groups, self._found = groups, found
        self._of_rank: dict[tuple[int, str], _Group] = {}
        self._distinct: dict[tuple[str, tuple[int, ...]], _Group] = {}

    def group_of(self, launch: _Member) -> _Group:
        key = (launch.rank, launch.group)
        if key not in self._of_rank:
            members = tuple(members_of(self._groups, *key, launch.name))
            if (launch.group, members) not in self._distinct:
                group = _Group(f"group {launch.group} {list(members)}", list(members))
                self._distinct[launch.group, members] = group
                self._find_stranger(launch, group)
            self._of_rank[key] = self._distinct[launch.group, members]
        group = self._of_rank[key]
        size = launch.arguments.get("group_size", len(group.members))
        if size != len(group.members):
            doubt = f"{launch.name} has group_size {size}, but runs on {group.name}"
            self._found.doubts.append(doubt)
        return group

    def _find_stranger(self, launch: _Member, group: _Group) -> None:
        for rank in group.members:
            theirs = list(self._groups[rank].get(launch.group, ()))
            if theirs != group.members:
                self._found.strangers[group.name] = (
                    f"group {launch.group!r} is {group.members} on rank {launch.rank}, but "
                    f"{theirs or 'does not exist'} on rank {rank}"
                )
                return


def _channel(launch: _Member, on: _Group, found: Meetings) -> tuple[str, Sequence[int]]:
    name, group = on
    root = launch.arguments.get("src") if launch.operator == "broadcast" else None
    if type(root) is int and not 0 <= root < len(group):
        found.doubts.append(f"the root of {launch.name}, {root}, is no place in {name}")
    if launch.operator not in PEERS:
        return name, group
    peer = launch.arguments[PEERS[launch.operator]]
    if type(peer) is not int or not 0 <= peer < len(group) or group[peer] == launch.rank:
        found.doubts.append(
            f"the peer of {launch.name}, {peer!r}, is not the place of another member of {name}: "
            "peers count from 0 within the group"
        )
        return f"{name}, from or to rank {launch.rank}", [launch.rank]
    ends = [launch.rank, group[peer]] if launch.operator == "isend" else [group[peer], launch.rank]
    return f"{name}, rank {ends[0]} to {ends[1]}", ends


def _tags(party: Sequence[_Member], members: Sequence[int], found: Meetings) -> list[str]:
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
            if len(party) > 1 and isinstance(value, Computed):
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


def _splits_clash(party: Sequence[_Member], members: Sequence[int], found: Meetings) -> bool:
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
