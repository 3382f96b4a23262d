"""An MSCCL algorithm: thread blocks of steps that move and reduce chunks between GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class StepType(NamedTuple):
    """A step adds up what it receives and reads, then writes and sends the sum."""

    receives: bool = False
    reads: bool = False
    writes: bool = False
    sends: bool = False


ACTIONS = {
    "s": StepType(reads=True, sends=True),
    "r": StepType(receives=True, writes=True),
    "rcs": StepType(receives=True, writes=True, sends=True),
    "rrs": StepType(receives=True, reads=True, sends=True),
    "rrc": StepType(receives=True, reads=True, writes=True),
    "rrcs": StepType(receives=True, reads=True, writes=True, sends=True),
    "cpy": StepType(reads=True, writes=True),
    "re": StepType(reads=True, writes=True),  # also adds what the destination held
    "nop": StepType(),
}
#: The bytes that one slot of a connection holds.
SLOT_BYTES = {"Simple": 2 * 2**20, "LL": 16 * 2**10, "LL128": 49 * 2**10}


class Chunk(NamedTuple):
    buffer: str
    offset: int


@dataclass(frozen=True, kw_only=True, slots=True)
class BlockStep:
    type: str
    #: None where the type does not use it.
    source: Chunk | None
    destination: Chunk | None
    count: int
    #: `depid` and `deps`.
    dependency: tuple[int, int] | None
    #: Whether other blocks learn of its end: it has `hasdep` and is no `nop`.
    publishes: bool
    #: What `deps` calls it: its position, counting no `nop` that lacks a dependency.
    number: int
    #: Its `s`, which the runtime ignores.
    label: int
    line: int

    # With a count of 0, the runtime's loop over the chunks does nothing.
    @property
    def sends(self) -> bool:
        return ACTIONS[self.type].sends and self.count > 0

    @property
    def receives(self) -> bool:
        return ACTIONS[self.type].receives and self.count > 0


class Connection(NamedTuple):
    sender: int
    receiver: int
    channel: int

    def __str__(self) -> str:
        return f"gpu{self.sender}->gpu{self.receiver}.chan{self.channel}"


@dataclass(frozen=True, kw_only=True)
class Block:
    gpu: int
    id: int
    outgoing: Connection | None
    incoming: Connection | None
    steps: list[BlockStep]

    @property
    def name(self) -> str:
        return f"gpu{self.gpu}.tb{self.id}"


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    #: The file, for source locations.
    path: str
    #: `coll`, in lower case and without separators.
    collective: str
    protocol: str
    gpus: int
    #: `nchunksperloop`: the chunks of the larger of a GPU's input and output.
    chunks: int
    #: `nchannels`, if the file has it: the runtime connects only the channels below it.
    channels: int | None
    #: True for in place and False for out of place: the calls that it serves.
    placements: tuple[bool, ...]
    #: The sizes of call that it serves. A `max_bytes` of 0 sets no limit.
    min_bytes: int
    max_bytes: int
    blocks: list[Block]

    def steps(self) -> Iterator[BlockStep]:
        return (step for block in self.blocks for step in block.steps)

    @property
    def slots(self) -> int:
        """How many messages a connection holds before its sender has to wait."""
        return 8 if self.protocol != "Simple" or self.collective in ("broadcast", "reduce") else 2

    @property
    def longest_message(self) -> int:
        return max((s.count for s in self.steps() if s.sends or s.receives), default=0)

    def cuts(self) -> range:
        """The piece sizes, in chunks, at which some call makes the runtime cut a message."""
        room = SLOT_BYTES[self.protocol] * self.chunks
        finest = max(1, room // self.max_bytes) if self.max_bytes else 1
        coarsest = max(finest, room // max(1, self.min_bytes))
        return range(finest, min(coarsest + 1, self.longest_message))

    def located(self, gpu: int, place: Chunk, *, in_place: bool) -> Chunk:
        """In place, the input and the output are one buffer, under the name of the larger."""
        if not in_place or place.buffer == "s":
            return place
        whole = "o" if self.collective == "allgather" else "i"
        inside = place.buffer != whole and self.collective in ("allgather", "reducescatter")
        return Chunk(whole, place.offset + inside * gpu * (self.chunks // self.gpus))
