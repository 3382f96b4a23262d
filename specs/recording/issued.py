"""What a rank has issued to its queues, and the order that is known among it."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from schedproof.specs.ranks.place import Access
from schedproof.specs.recording.acts import Act
from schedproof.specs.recording.events import Extent
from schedproof.specs.recording.handoffs import Moment


class Issued(msgspec.Struct, eq=False):
    """An operator, a transfer, or a wait. It follows the earlier ones of its queue."""

    #: Its place in the order in which the rank issued them all.
    index: int
    queue: str
    act: Act
    moment: Moment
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
    def __init__(self) -> None:
        self.issued: list[Issued] = []
        self.last: dict[str, Issued] = {}

    def ends(self, *queues: str) -> list[Issued]:
        return [self.last[queue] for queue in queues if queue in self.last]

    def add(self, queue: str, act: Act, moment: Moment, after: Iterable[Issued]) -> Issued:
        clock = self.last[queue].clock if queue in self.last else {}
        news = []
        for earlier in after:
            if earlier.queue != queue and earlier.index > clock.get(earlier.queue, -1):
                news.append(earlier)
                later = {each: at for each, at in earlier.clock.items() if at > clock.get(each, -1)}
                clock = {**clock, **later, earlier.queue: earlier.index}
        issued = self.last[queue] = Issued(len(self.issued), queue, act, moment, news, clock)
        self.issued.append(issued)
        return issued
