"""Writes down lines, and before each the waits that make it safe.

All ranks share one account. A line that only some ranks run counts as touching its memory on every
rank, and as ordering nothing, which errs on the safe side.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from hypothesis import strategies as st

from schedproof.strategies.eager.program import HOST, MAIN, EagerLine

T = TypeVar("T")


@dataclass(frozen=True)
class Cells:
    """A view of a tensor: its expression, and the elements that it covers."""

    tensor: str
    text: str
    indices: frozenset[int]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class _Touch:
    number: int
    #: A stream, the host or a work.
    actor: str
    cells: Cells
    writes: bool


@dataclass(frozen=True, kw_only=True)
class OpenWork:
    #: The statement that waits for it, and the variables that may keep its tensors alive.
    wait: str
    variables: tuple[str, ...]
    ranks: tuple[int, ...]
    blocks_host: bool


class Orderer:
    def __init__(self, draw: st.DrawFn, world_size: int, events: Sequence[str]) -> None:
        self.draw = draw
        self.everyone = tuple(range(world_size))
        self.events = events
        self.lines: list[EagerLine] = []
        self.works: dict[str, OpenWork] = {}
        self._touches: list[_Touch] = []
        #: For each actor and event, the touches that have ended before it.
        self._past: defaultdict[str, set[int]] = defaultdict(set)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.draw(st.integers(0, len(options) - 1))]

    def say(self, text: str, stream: str = MAIN, slips: tuple[str, ...] = ()) -> None:
        stream = MAIN if stream == HOST else stream
        self.lines.append(EagerLine(text=text, ranks=self.everyone, stream=stream, slips=slips))

    def prepare(self, actor: str, reads: Sequence[Cells], writes: Sequence[Cells]) -> None:
        """Makes `actor` wait for every earlier touch that conflicts with these."""
        for touch in reversed(self._touches):
            if any(
                cells.tensor == touch.cells.tensor and cells.indices & touch.cells.indices
                for cells in ([*reads, *writes] if touch.writes else writes)
            ):
                self._await(touch, actor)

    def note(self, actor: str, reads: Sequence[Cells], writes: Sequence[Cells]) -> None:
        for index, cells in enumerate([*reads, *writes]):
            self._past[actor].add(len(self._touches))
            self._touches.append(_Touch(len(self._touches), actor, cells, index >= len(reads)))

    def touch(self, actor: str, reads: Sequence[Cells], writes: Sequence[Cells]) -> None:
        self.prepare(actor, reads, writes)
        self.note(actor, reads, writes)

    def follow(self, later: str, earlier: str) -> None:
        self._past[later] |= self._past[earlier]

    def record(self, event: str, stream: str) -> None:
        self._order(f"{event}.record({stream})")
        self._past[event] = set(self._past[stream])

    def wait(self, name: str, actor: str) -> None:
        work = self.works[name]
        stream = MAIN if work.blocks_host or actor == HOST else actor
        line = EagerLine(text=work.wait, ranks=work.ranks, stream=stream, role="orders", work=name)
        self.lines.append(line)
        self.follow(HOST if work.blocks_host else stream, name)

    def unawaited(self) -> list[str]:
        awaited = {line.work for line in self.lines if line.role == "orders"}
        return [name for name in self.works if name not in awaited]

    def free(self, tensor: str, owner: str) -> None:
        """The next allocation on `owner` may get the block, so all else must be done with it."""
        variables = [tensor]
        kept_for: set[str] = set()
        for touch in reversed([each for each in self._touches if each.cells.tensor == tensor]):
            if touch.actor in self.works:
                variables += self.works[touch.actor].variables
                if touch.actor in self.unawaited():
                    self.wait(touch.actor, owner)
            if any(self._precedes(touch, stream) for stream in (owner, *kept_for)):
                continue
            if touch.actor not in self.works and self.pick([True, False]):
                self._order(f"{tensor}.record_stream({touch.actor})")
                kept_for.add(touch.actor)
            else:
                self._await(touch, owner)
        text = " = ".join([*dict.fromkeys(variables), "None"])
        self.lines.append(EagerLine(text=text, ranks=self.everyone, role="frees"))
        # Nobody can wait for those works again. A stream that has waited now stands for each.
        waiters = {line.work: line.stream for line in self.lines if line.role == "orders"}
        for touch in self._touches:
            if touch.actor in variables:
                self._touches[touch.number] = replace(touch, actor=waiters[touch.actor])

    def _precedes(self, touch: _Touch, actor: str) -> bool:
        return touch.number in self._past[actor] or touch.number in self._past[HOST]

    def _await(self, touch: _Touch, actor: str) -> None:
        if self._precedes(touch, actor):
            return
        source = touch.actor
        if source in self.works:
            self.wait(source, actor)
            return
        waiter = self.pick([actor, actor, actor, HOST])
        way = self.pick(["stream", "event", "stream", "event", "device"])
        if way == "event":
            recorded = [event for event in self.events if touch.number in self._past[event]]
            event = self.pick(recorded or self.events)
            if not recorded:
                self.record(event, source)
            source = event
        if waiter != HOST:
            self._order(f"{waiter}.wait_{'event' if way == 'event' else 'stream'}({source})")
        else:
            self._order(f"{'torch.cuda' if way == 'device' else source}.synchronize()")
        self.follow(waiter, source)

    def _order(self, text: str) -> None:
        self.lines.append(EagerLine(text=text, ranks=self.everyone, role="orders"))
