"""Which communicator carries a work, and which recorded ranks are in it."""

from collections.abc import Collection
from typing import NamedTuple

from schedproof.specs.ranks.program import PEERS
from schedproof.specs.ranks.transports import GLOO, NCCL, Transport
from schedproof.specs.recording.events import Backend, NewGroup, Started

TRANSPORTS: dict[Backend, Transport] = {"gloo": GLOO, "nccl": NCCL}


class Communicator(NamedTuple):
    """It is equal on all its members, and on no other rank."""

    group: str
    backend: Backend
    members: tuple[int, ...]
    #: It is not the group's own, but that of two of its ranks.
    pair: tuple[int, ...] = ()


def communicator_of(group: NewGroup, rank: int, started: Started | None = None) -> Communicator:
    """Without `device_id`, NCCL gives sends and receives outside a batch one for each pair."""
    own = Communicator(group.name, group.backend, group.members)
    if started is None or group.backend != "nccl" or group.eager or started.batched:
        return own
    operation = started.operations[0]
    if operation.collective not in PEERS or operation.peer is None:
        return own
    return own._replace(pair=tuple(sorted({rank, group.members[operation.peer]})))


class GroupNames:
    """Gives communicators the names and the members by which rank programs know groups.

    Ranks that were not recorded are left out, which takes them to join each launch at once.
    """

    def __init__(self, recorded: Collection[int]) -> None:
        self.recorded = recorded
        self.members: dict[str, list[int]] = {}
        self._names: dict[tuple[Communicator, bool], str] = {}

    def name(self, communicator: Communicator, *, creation: bool = False) -> str:
        """The members meet in a group of its own to create the communicator."""
        if (communicator, creation) not in self._names:
            group, backend, members, pair = communicator
            name = f"{group} on {backend}{', a pair' * bool(pair)}{', creation' * creation}"
            if name in self.members:
                name += f" ({len(self.members)})"
            self.members[name] = [rank for rank in pair or members if rank in self.recorded]
            self._names[communicator, creation] = name
        return self._names[communicator, creation]
