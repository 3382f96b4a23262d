"""The edits that a hint can name. Each has one meaning, and `str` gives its words.

Tasks, queues and events go by the names that findings give them.
"""

from dataclasses import dataclass
from typing import Literal

Side = Literal["before", "after"]


@dataclass(frozen=True)
class MoveTask:
    """Takes `task` out of its queue, and puts it next to `anchor`, which is in the same queue."""

    task: str
    side: Side
    anchor: str

    def __str__(self) -> str:
        return f"move {self.task} to just {self.side} {self.anchor}"


@dataclass(frozen=True)
class Insert:
    task: str
    side: Side
    anchor: str

    def __str__(self) -> str:
        return f"add {self.task} just {self.side} {self.anchor}"


@dataclass(frozen=True)
class Remove:
    task: str
    #: For a task that stands more than once.
    which: Literal["first", "last"] | None = None

    def __str__(self) -> str:
        return f"remove the {self.which} {self.task}" if self.which else f"remove {self.task}"


@dataclass(frozen=True)
class SetWait:
    """Has `task` wait until `event` reaches `count`. A count of 0 is no wait."""

    task: str
    event: str
    count: int

    def __str__(self) -> str:
        if not self.count:
            return f"remove the wait of {self.task} for {self.event}"
        return f"have {self.task} wait until {self.event} reaches {self.count:,}"


@dataclass(frozen=True)
class AddEvent:
    task: str
    signaller: str

    def __str__(self) -> str:
        return f"have {self.task} wait for a new event that {self.signaller} signals"


@dataclass(frozen=True)
class DropNeed:
    task: str
    needed: str

    def __str__(self) -> str:
        return f"remove {self.needed} from the `needs` of {self.task}"


@dataclass(frozen=True)
class Rescan:
    """Takes a queue out of `blocking`."""

    queue: str

    def __str__(self) -> str:
        return f"let {self.queue} rescan its window instead of blocking"


@dataclass(frozen=True)
class SetFields:
    """Gives new numbers to some fields of a step or an event, as its file spells them."""

    owner: str
    fields: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        return f"set {' '.join(f'{key}={value}' for key, value in self.fields)} on {self.owner}"


@dataclass(frozen=True)
class AddNop:
    """For an MSCCL step that needs a second dependency."""

    task: str
    depid: int
    deps: int

    def __str__(self) -> str:
        return f"add a nop with depid={self.depid} deps={self.deps} just before {self.task}"


@dataclass(frozen=True)
class AddWait:
    """In an FX graph."""

    launch: str
    task: str

    def __str__(self) -> str:
        return f"add a wait_tensor on the result of {self.launch} just before {self.task}"


@dataclass(frozen=True)
class OnEveryRank:
    """`edit` has the nodes' names without a rank."""

    edit: MoveTask | AddWait

    def __str__(self) -> str:
        return f"on every rank, {self.edit}"


Edit = (
    MoveTask
    | Insert
    | Remove
    | SetWait
    | AddEvent
    | DropNeed
    | Rescan
    | SetFields
    | AddNop
    | AddWait
    | OnEveryRank
)
#: To be made in this order.
Edits = tuple[Edit, ...]


def hint_of(cause: str, edits: Edits) -> str:
    return ": ".join(filter(None, [cause, ", then ".join(map(str, edits))]))
