"""The hang programs of all ranks, and which of their launches meet."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from schedproof.specs.ranks.meetings import Meetings, meetings
from schedproof.specs.ranks.program import PEERS, Launch, Program
from schedproof.specs.ranks.transports import GLOO
from schedproof.specs.recording import events as e
from schedproof.specs.recording.communicators import GroupNames
from schedproof.specs.recording.hang_program import hang_program

_ABSENT = Program(instructions=())
#: These bear on races only.
_MEMORY = frozenset({e.Ran, e.Allocated, e.Freed, e.UsedOn})
#: With how many of the latest distinct ranks a rank is compared. This bears only on speed.
_TRIED = 8


class Channels:
    def __init__(
        self, traces: Mapping[int, Sequence[e.TraceEvent]], world_size: int, names: GroupNames
    ) -> None:
        #: By global rank. Ranks that are alike share one.
        self.programs = [_ABSENT] * world_size
        self.groups = [names.members] * world_size
        distinct: list[tuple[list[object], Program]] = []
        for rank, events in traces.items():
            outline = _outline(rank, events)
            program = next((made for known, made in distinct[-_TRIED:] if known == outline), None)
            if program is None:
                program = hang_program(rank, events, names)
                distinct.append((outline, program))
            self.programs[rank] = program

    @cached_property
    def met(self) -> Meetings:
        # The programs have dropped the tags that NCCL ignores, so gloo's way to match suits both.
        return meetings(self._launches, self.groups, GLOO)

    @cached_property
    def posts(self) -> dict[str, dict[int, list[Launch]]]:
        """For each channel, the launches of each member. The k-th of all members meet."""
        posts: dict[str, dict[int, list[Launch]]] = {
            channel: {rank: [] for rank in members}
            for channel, members in self.met.channels.items()
        }
        for rank, launches in enumerate(self._launches):
            for launch in launches:
                posts[self.met.seats[rank, launch.name].channel][rank].append(launch)
        return posts

    @cached_property
    def _launches(self) -> list[list[Launch]]:
        distinct = {
            program: [each for each in program.instructions if isinstance(each, Launch)]
            for program in set(self.programs)
        }
        return [distinct[program] for program in self.programs]


def _outline(rank: int, events: Sequence[e.TraceEvent]) -> list[object]:
    """All that decides a rank's hang program. Its shards lie at offsets of their own."""
    return [
        _without_memory(rank, each) if type(each) is e.Started else each
        for each in events
        if type(each) not in _MEMORY
    ]


def _without_memory(rank: int, started: e.Started) -> list[object]:
    parts: list[object] = [replace(started, operations=())]
    for operation in started.operations:
        parts.append(replace(operation, reads=(), writes=()))
        if operation.collective in PEERS:
            parts.append(rank)
    return parts
