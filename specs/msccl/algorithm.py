"""An MSCCL algorithm: thread blocks of steps that move and reduce chunks between GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from schedproof.specs.msccl.collectives import NESTED, ROOTED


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
BUFFERS = ("i", "o", "s")
#: The bytes that one slot of a connection holds.
SLOT_BYTES = {"Simple": 2 * 2**20, "LL": 16 * 2**10, "LL128": 49 * 2**10}
#: Under `Simple`, the host cuts the messages of a broadcast or reduce as if a slot held only this.
_ROOTED_BYTES = 512 * 2**10


class Remark(NamedTuple):
    line: int
    text: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.text}"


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
    hasdep: int
    #: Its place among its block's steps in the file.
    position: int
    #: What `deps` calls it, as the kernel counts. A `nop` has no number.
    number: int = -1
    #: Whether it is an `re` that hands its sum to the next one without storing it.
    fused: bool = False
    #: Its `s`, if it has one. The runtime only checks its range.
    label: int | None
    line: int

    @property
    def publishes(self) -> bool:
        """Whether other blocks learn of its end."""
        return self.hasdep > 0 and self.type != "nop"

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
class ThreadBlock:
    gpu: int
    id: int
    channel: int
    outgoing: Connection | None
    incoming: Connection | None
    #: In the order in which they run.
    steps: list[BlockStep]
    #: As the file has them, if it was read from one.
    written: Sequence[BlockStep] = field(default=(), compare=False, repr=False)
    line: int

    @property
    def name(self) -> str:
        return f"gpu{self.gpu}.tb{self.id}"

    def name_of(self, step: BlockStep) -> str:
        return f"{self.name}.step{step.position}"


#: Its name in 0.2.0.
Block = ThreadBlock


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
    blocks: list[ThreadBlock]
    line: int
    #: Where the runtime runs steps otherwise than the file has them. `blocks` follows the runtime.
    departures: list[Remark]
    #: What RCCL would refuse that only the text shows, and where it would read another algorithm.
    rejections: list[Remark] = field(compare=False)
    misreadings: list[Remark] = field(compare=False)

    def steps(self) -> Iterator[BlockStep]:
        return (step for block in self.blocks for step in block.steps)

    @property
    def slots(self) -> int:
        """How many messages a connection holds before its sender has to wait."""
        return 2 if self.protocol == "Simple" else 8

    @property
    def message_bytes(self) -> int:
        """The size to which the host cuts a message of several chunks."""
        rooted = self.protocol == "Simple" and self.collective in ROOTED
        return _ROOTED_BYTES if rooted else SLOT_BYTES[self.protocol]

    @property
    def longest_message(self) -> int:
        return max((s.count for s in self.steps() if s.sends or s.receives), default=0)

    def cuts(self) -> range:
        """The piece sizes, in chunks, at which some call makes the runtime cut a message."""
        room = self.message_bytes * self.chunks
        finest = max(1, room // self.max_bytes) if self.max_bytes else 1
        coarsest = max(finest, room // max(1, self.min_bytes))
        return range(finest, min(coarsest + 1, self.longest_message))

    def located(self, gpu: int, place: Chunk, *, in_place: bool) -> Chunk:
        """In place, the input and the output are one buffer, under the name of the larger."""
        if not in_place or place.buffer == "s":
            return place
        whole = "o" if self.collective in ("allgather", "gather") else "i"
        if place.buffer == whole or self.collective not in NESTED:
            return Chunk(whole, place.offset)
        # For a gather or scatter, the runtime takes `nchunksperloop` as the chunks of one share.
        share = (
            self.chunks if self.collective in ("gather", "scatter") else self.chunks // self.gpus
        )
        return Chunk(whole, place.offset + gpu * share)
