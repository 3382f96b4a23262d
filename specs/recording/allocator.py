"""The caching allocator's reuse of device memory, as pairs of uses that must be ordered.

A freed block goes back to the pool of the stream that allocated it, and any later allocation from
that pool may get it. Sizes are ignored. So each use of a freed block must end before each use of
any such later one starts. Queues run in order, so it is enough to demand that of each queue's last
use of the one, and each other queue's first use of the other. And once a use has been demanded
before one task of a queue, it need not be demanded before that queue's later tasks.

A block is withheld while a stream named by `record_stream` has not passed the free, and while an
unawaited work that holds it has not ended. Uses that end by then are no danger. A wait lets go of
the work's tensors at once, though the work has ended only for the stream that waits.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from schedproof.specs.recording.events import CallSite
from schedproof.specs.recording.issued import Issued, IssueOrder
from schedproof.specs.recording.twins import TwinStreams


@dataclass(eq=False, slots=True)
class DeviceBlock:
    #: The lane of the stream whose pool gave it.
    home: str
    site: CallSite
    #: How many blocks had gone back to any pool before.
    tick: int
    last_uses: dict[str, Issued] = field(default_factory=dict)
    #: The lanes that `record_stream` has named.
    recorded: set[str] = field(default_factory=set)
    #: The transfers that hold it until they are awaited.
    holders: set[Issued] = field(default_factory=set)
    freed: bool = False


class Reuse(NamedTuple):
    old: DeviceBlock
    old_use: Issued
    new: DeviceBlock
    new_use: Issued


class _Leftover(NamedTuple):
    """A queue's last use of a block that is back in its pool."""

    tick: int
    block: DeviceBlock
    use: Issued


@dataclass
class _Leftovers:
    """Those of one queue in one pool, in the order of their return."""

    entries: list[_Leftover] = field(default_factory=list)
    #: For each entry, the one up to there whose use is the queue's latest.
    latest: list[_Leftover] = field(default_factory=list)
    #: For each other queue, how many entries have been demanded before some task of it.
    demanded: dict[str, int] = field(default_factory=dict)

    def add(self, leftover: _Leftover) -> None:
        self.entries.append(leftover)
        self.latest.append(max([*self.latest[-1:], leftover], key=lambda x: x.use.index))

    def before(self, use: Issued, block: DeviceBlock) -> Iterator[_Leftover]:
        """The latest stands for all. The rest are given only as further causes of a race."""
        start = self.demanded.get(use.queue, 0)
        stop = bisect_left(self.entries, block.tick, key=lambda each: each.tick)
        if stop <= start:
            return
        self.demanded[use.queue], latest = stop, self.latest[stop - 1]
        if not start or latest is not self.latest[start - 1]:
            yield latest
        if not latest.use.ends_by(use):
            others = (x for x in self.entries[start:stop] if x.use.lane != block.home)
            yield from (x for x in others if x is not latest and not x.use.ends_by(use))


class CachingAllocator:
    def __init__(self, order: IssueOrder) -> None:
        self.blocks: dict[int, DeviceBlock] = {}
        self.reuses: list[Reuse] = []
        self.twins = TwinStreams(order)
        self._order = order
        self._tick = 0
        self._pools: dict[str, dict[str, _Leftovers]] = defaultdict(dict)
        self._held: dict[Issued, dict[DeviceBlock, None]] = defaultdict(dict)

    def allocate(self, buffer: int, home: str, site: CallSite) -> None:
        self.blocks[buffer] = DeviceBlock(home, site, self._tick)

    def touch(self, buffer: int, use: Issued) -> None:
        if (block := self.blocks.get(buffer)) is None:
            return
        if use.queue not in block.last_uses:
            self.twins.touch(buffer, use)
            for queue, leftovers in self._pools[block.home].items():
                if queue != use.queue:
                    found = leftovers.before(use, block)
                    self.reuses += [Reuse(each.block, each.use, block, use) for each in found]
        block.last_uses[use.queue] = use

    def record(self, buffer: int, lane: str) -> None:
        """torch ignores the block's own stream."""
        if buffer in self.blocks and lane != self.blocks[buffer].home:
            self.blocks[buffer].recorded.add(lane)

    def hold(self, buffer: int, transfer: Issued) -> None:
        if buffer in self.blocks:
            self.blocks[buffer].holders.add(transfer)
            self._held[transfer][self.blocks[buffer]] = None

    def let_go(self, transfer: Issued) -> None:
        for block in self._held.pop(transfer, ()):
            block.holders.remove(transfer)
            if block.freed:
                self._give_back(block)

    def free(self, buffer: int, *, detached: bool) -> None:
        if (block := self.blocks.get(buffer)) is None:
            return
        while detached and block.holders:
            del self._held[block.holders.pop()][block]
        block.freed = True
        self._give_back(block)

    def _give_back(self, block: DeviceBlock) -> None:
        guards = [*self._order.ends(*block.recorded), *block.holders]
        for queue, use in block.last_uses.items():
            if not any(map(use.ends_by, guards)):
                self.twins.give_back(block.home, use)
                pool = self._pools[block.home]
                pool.setdefault(queue, _Leftovers()).add(_Leftover(self._tick, block, use))
        self._tick += 1
