"""Lowers an algorithm to a plan: a thread block is a queue, and a step is a task.

Messages meet by position on their connection. Receive n waits for send n, and send n waits for
receive n - slots. A step that does both is one task with both waits. A task signals an event of its
own, so every wait is for a count of 1.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from schedproof.specs.msccl.algorithm import Algorithm, BlockStep, Chunk, Connection, ThreadBlock
from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import DeclaredRegion, Task


class Need(Enum):
    """What a step can wait for."""

    DEPENDENCY = auto()
    MESSAGE = auto()
    SLOT = auto()


@dataclass(kw_only=True, slots=True, eq=False)
class Piece:
    """A task: a step, or as much of it as fits one slot."""

    name: str
    block: ThreadBlock
    step: BlockStep
    #: Its first chunk, counted within the step.
    start: int
    count: int
    #: Where they lie in memory, given that in place the input and the output are one buffer.
    source: Chunk | None
    destination: Chunk | None
    #: The piece whose end meets each need, or None if there is no such piece.
    waits: dict[Need, "Piece | None"] = field(default_factory=dict)


@dataclass(frozen=True)
class Lowering:
    algorithm: Algorithm
    in_place: bool
    slots: int
    #: The most chunks in a message. None leaves every step whole.
    cut: int | None = None

    @property
    def call(self) -> str:
        return "in-place call" if self.in_place else "out-of-place call"

    @cached_property
    def pieces(self) -> list[Piece]:
        """In the order of the plan's tasks."""
        pieces = [piece for block in self.algorithm.blocks for piece in self._pieces(block)]
        _link_dependencies(pieces)
        _link_messages(pieces, self.slots)
        return pieces

    @cached_property
    def plan(self) -> Plan:
        queues: dict[str, list[str]] = {block.name: [] for block in self.algorithm.blocks}
        for piece in self.pieces:
            queues[piece.block.name].append(piece.name)
        senders = {b.outgoing: b.name for b in self.algorithm.blocks if b.outgoing}
        receivers = {b.incoming: b.name for b in self.algorithm.blocks if b.incoming}
        channels = {}
        for link in senders | receivers:
            sender, receiver, channel = link
            ends = channels[str(link)] = [
                senders.get(link, f"gpu{sender} (no tb has send={receiver} chan={channel})"),
                receivers.get(link, f"gpu{receiver} (no tb has recv={sender} chan={channel})"),
            ]
            for end in ends:
                queues.setdefault(end, [])
        return Plan.from_tasks(map(self._task, self.pieces), queues, channels=channels)

    def _pieces(self, block: ThreadBlock) -> Iterator[Piece]:
        def moved(place: Chunk | None, by: int) -> Chunk | None:
            if place is None:
                return None
            buffer, offset = self.algorithm.located(block.gpu, place, in_place=self.in_place)
            return Chunk(buffer, offset + by)

        for step in block.steps:
            size = self.cut if self.cut and (step.sends or step.receives) else max(1, step.count)
            for start in range(0, max(1, step.count), size):
                part = f".part{start // size}" if size < step.count else ""
                yield Piece(
                    name=f"{block.name_of(step)}{part}",
                    block=block,
                    step=step,
                    start=start,
                    count=min(size, step.count - start),
                    source=moved(step.source, start),
                    destination=moved(step.destination, start),
                )

    def _task(self, piece: Piece) -> Task:
        block, step = piece.block, piece.step

        def regions(place: Chunk | None) -> list[DeclaredRegion]:
            if place is None or not piece.count:
                return []
            return [(f"gpu{block.gpu}.{place.buffer}", place.offset, place.offset + piece.count)]

        idle = step.type == "cpy" and piece.source == piece.destination
        ends = [(block.outgoing, step.sends), (block.incoming, step.receives)]
        return Task(
            id=piece.name,
            op=step.type,
            waits={
                other.name if other else f"the {need.name.lower()} of {piece.name}": 1
                for need, other in piece.waits.items()
            },
            signals=[piece.name],
            reads=regions(piece.source),
            writes=[] if idle else regions(piece.destination),
            posts={str(end): f"cnt={piece.count}" for end, used in ends if used},
            stage=step.type,
            where=f"{self.algorithm.path}:{step.line}",
        )


def _link_dependencies(pieces: list[Piece]) -> None:
    """A dependency is met by the first step from `deps` on that publishes its end."""
    published: dict[tuple[int, int], list[Piece]] = defaultdict(list)
    for piece in pieces:
        if piece.step.publishes and piece.start + piece.count == piece.step.count:
            published[piece.block.gpu, piece.block.id].append(piece)
    for piece in pieces:
        if piece.step.dependency and piece.start == 0:
            block, number = piece.step.dependency
            others = published[piece.block.gpu, block]
            at = bisect_left(others, number, key=lambda other: other.step.number)
            piece.waits[Need.DEPENDENCY] = others[at] if at < len(others) else None


def _link_messages(pieces: list[Piece], slots: int) -> None:
    sends: dict[Connection | None, list[Piece]] = defaultdict(list)
    receives: dict[Connection | None, list[Piece]] = defaultdict(list)
    for piece in pieces:
        if piece.step.sends:
            sends[piece.block.outgoing].append(piece)
        if piece.step.receives:
            receives[piece.block.incoming].append(piece)
    for need, lag, waiters, givers in (
        (Need.MESSAGE, 0, receives, sends),
        (Need.SLOT, slots, sends, receives),
    ):
        for connection, waiting in waiters.items():
            others = givers.get(connection, [])
            for at, piece in enumerate(waiting[lag:]):
                piece.waits[need] = others[at] if at < len(others) else None
