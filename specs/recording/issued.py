"""What a rank has issued to its queues, and the order that is known among it."""

from collections.abc import Mapping, Sequence

import msgspec

from schedproof.specs.ranks.place import Access
from schedproof.specs.recording.acts import Act
from schedproof.specs.recording.events import Extent


class Issued(msgspec.Struct, eq=False):
    """An operator, a transfer, or a wait. It follows the earlier ones of its queue."""

    #: Its place in the order in which the rank issued them all.
    index: int
    #: The stream, the thread or the transfer's own lane that it runs on, and its queue in the plan.
    lane: str
    queue: str
    act: Act
    #: The lane of the thread that issued it.
    thread: str
    #: Those of other queues that it waits for.
    after: Sequence["Issued"]
    #: For each other queue, the index of its last one that ends before this starts.
    clock: Mapping[str, int]
    reads: Sequence[Extent] = ()
    writes: Sequence[Extent] = ()
    #: What it touches of the memory that other queues touch too.
    accesses: list[Access] = msgspec.field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.act.operator} #{self.index}"

    def ends_by(self, other: "Issued") -> bool:
        """It is `other`, or ends before that starts."""
        if self.queue == other.queue:
            return self.index <= other.index
        return self.index <= other.clock.get(self.queue, -1)


class IssueOrder:
    """Each lane runs in order. Lanes that surely run one after another share a queue.

    That adds no order, and keeps the clocks short though each step may make new lanes.
    """

    def __init__(self) -> None:
        self.issued: list[Issued] = []
        self._last: dict[str, Issued] = {}
        #: The last one of each queue whose lane is closed.
        self._closed: dict[str, Issued] = {}

    def ends(self, *lanes: str) -> list[Issued]:
        return [self._last[lane] for lane in lanes if lane in self._last]

    def add(self, lane: str, act: Act, thread: str, after: Sequence[Issued]) -> Issued:
        before = self._last.get(lane) or self._take_closed_queue(after)
        queue, clock = (before.queue, before.clock) if before else (lane, {})
        news = []
        for earlier in after:
            if earlier.queue != queue and earlier.index > clock.get(earlier.queue, -1):
                news.append(earlier)
                later = {each: at for each, at in earlier.clock.items() if at > clock.get(each, -1)}
                clock = {**clock, **later, earlier.queue: earlier.index}
        issued = self._last[lane] = Issued(len(self.issued), lane, queue, act, thread, news, clock)
        self.issued.append(issued)
        return issued

    def close(self, lane: str) -> None:
        """Nothing more will be added to it."""
        self._closed.update((last.queue, last) for last in self.ends(lane))

    def _take_closed_queue(self, after: Sequence[Issued]) -> Issued | None:
        for earlier in after:
            for queue in earlier.clock:
                if queue in self._closed and self._closed[queue].ends_by(earlier):
                    return self._closed.pop(queue)
        return None
