"""Which entries of different ranks belong together. What cannot be paired for sure is left out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from schedproof.specs.flight.dump import Logged
from schedproof.specs.flight.folder import Flight

_ENDS = re.compile(r"\w+:(?:send (\d{1,7})->(\d{1,7})|recv (\d{1,7})<-(\d{1,7}))")
#: NCCL runs an `all_gather` or a `reduce_scatter` of uneven sizes as one of these for each member.
_UNEVEN_PARTS = ("_broadcast_oop", "_reduce_oop")


class LoggedGroup(NamedTuple):
    name: str
    #: Each back end of a group counts for itself.
    backend: str
    #: Empty if the dumps do not say. The parts of a split group may share their name.
    members: tuple[int, ...]


@dataclass
class Rendezvous:
    """A collective, or a send with its receive."""

    group: LoggedGroup
    #: Torch's number of a collective. For a message, its position between its two ends, from 1.
    number: int
    #: For each rank whose dump has it: one entry, or those of a coalesced call.
    calls: dict[int, list[Logged]] = field(default_factory=dict)
    #: For a message: its two ends, which count within the group.
    ends: tuple[int, int] | None = None

    @property
    def first(self) -> Logged:
        return next(iter(self.calls.values()))[0]

    @property
    def completed(self) -> bool:
        """On any rank. Only NCCL's dumps tell.

        Of an uneven gather or scatter, only the closing entry has a state. A dump of the active
        calls drops that entry once it is complete, and keeps the parts.
        """
        lasts = (call[-1] for call in self.calls.values())
        return any(last.state == "completed" or last.operation in _UNEVEN_PARTS for last in lasts)

    @property
    def pending(self) -> bool:
        return not self.completed and not any(call[-1].retired for call in self.calls.values())


_Logs = dict[int, list[Logged]]


class Alignment:
    def __init__(self, flight: Flight) -> None:
        #: Each group's collectives, in order.
        self.collectives: dict[LoggedGroup, list[Rendezvous]] = {}
        #: The plain sends and receives of each direction, in order. Those in batches have no state.
        self.messages: list[list[Rendezvous]] = []
        self.batched: list[list[Rendezvous]] = []
        #: What was left out, and why.
        self.gaps: list[str] = []
        self._unbroken = {rank for rank, dump in flight.dumps.items() if dump.unbroken}
        self._oldest = {r: dump.entries[0] for r, dump in flight.dumps.items() if dump.entries}
        if _made_anew(flight):
            self.gaps.append(
                "no calls are compared, since the default group was made more than once, and "
                "groups then get the names of earlier ones"
            )
            return
        for group, logs in _by_group(flight).items():
            if cause := next(filter(None, map(_misnumbered, logs.values())), None):
                self.gaps.append(f"group {group.name} is not compared, since {cause}")
            else:
                self._pair_collectives(group, logs)
                self._pair_messages(group, logs)

    def _pair_collectives(self, group: LoggedGroup, logs: _Logs) -> None:
        found: dict[int, Rendezvous] = {}
        for rank, log in logs.items():
            oldest = self._oldest[rank]
            # The ring may have cut a coalesced call in two. gloo logs each call as one entry.
            cut = log[0] is oldest and oldest.record_id and group.backend != "gloo"
            for entry in log:
                number = entry.collective_seq_id
                if not entry.is_p2p and not (cut and number == oldest.collective_seq_id):
                    meeting = found.setdefault(number, Rendezvous(group, number))
                    meeting.calls.setdefault(rank, []).append(entry)
        self.collectives[group] = [found[number] for number in sorted(found)]

    def _pair_messages(self, group: LoggedGroup, logs: _Logs) -> None:
        """No number is common to a send and its receive, so both must be counted from the start."""
        posts: dict[tuple[int, int], _Logs] = defaultdict(lambda: defaultdict(list))
        in_batch: dict[tuple[int, int], set[bool]] = defaultdict(set)
        uncounted = set()
        for rank, log in logs.items():
            batches = {entry.batch for entry in log if entry.operation == "coalesced"}
            # After a reset of the recorder, `record_id` starts again and a group's numbers go on.
            counted = rank in self._unbroken and log[0].collective_seq_id + log[0].p2p_seq_id <= 1
            for entry in log:
                if ends := _ends(entry):
                    posts[ends][rank].append(entry)
                    in_batch[ends].add(entry.batch in batches)
                    if not counted:
                        uncounted.add(ends)
        # NCCL may keep batched and plain messages apart, or not.
        uncounted.update(ends for ends, ways in in_batch.items() if len(ways) > 1)
        if uncounted:
            self.gaps.append(
                f"some sends and receives of group {group.name} are not compared, since a dump "
                "lacks the first of them, or only some are in batches"
            )
        for ends in sorted(posts.keys() - uncounted):
            lines = self.batched if True in in_batch[ends] else self.messages
            lines.append(list(_by_position(group, ends, posts[ends])))


def _made_anew(flight: Flight) -> bool:
    """No single dump need show it: one may be from before, and another's ring from after."""
    worlds = {
        (entry.backend, entry.pg_id)
        for dump in flight.dumps.values()
        for entry in dump.entries
        if entry.process_group[1] == "default_pg"
    }
    return len(worlds) > len({backend for backend, _ in worlds})


def _by_group(flight: Flight) -> dict[LoggedGroup, _Logs]:
    logs: dict[LoggedGroup, _Logs] = defaultdict(dict)
    for rank, dump in flight.dumps.items():
        own: dict[tuple[str, str], list[Logged]] = defaultdict(list)
        for entry in dump.entries:
            own[entry.process_group[0], entry.backend].append(entry)
        for (name, backend), log in own.items():
            logs[LoggedGroup(name, backend, dump.members.get(name, ()))][rank] = log
    return logs


def _misnumbered(log: Sequence[Logged]) -> str:
    for before, after in pairwise(log):
        if after.collective_seq_id < before.collective_seq_id:
            return "its numbers start again, as when a group is made anew"
        if after.is_p2p and after.collective_seq_id > before.collective_seq_id:
            return "its sends seem to take up numbers of collectives, as in some versions of torch"
    return ""


def _ends(entry: Logged) -> tuple[int, int] | None:
    """The sender and the receiver, if it is a message between two ranks."""
    if not (found := _ENDS.fullmatch(entry.profiling_name)):
        return None
    source, target = (found[1], found[2]) if found[1] else (found[4], found[3])
    return (int(source), int(target)) if source != target else None


def _by_position(group: LoggedGroup, ends: tuple[int, int], posts: _Logs) -> Iterator[Rendezvous]:
    for index in range(max(map(len, posts.values()))):
        calls = {rank: [log[index]] for rank, log in posts.items() if index < len(log)}
        yield Rendezvous(group, index + 1, calls, ends)
