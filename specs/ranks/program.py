"""A rank program: what one rank does, in the order in which its host issues it.

An operator runs on a stream, after the earlier operators of that stream, and after the earlier
operators of the host. The host itself counts as a stream, and waits for no other unless it is told
to. A graph that names no streams runs wholly on the host.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from schedproof.specs.ranks.place import Access
from schedproof.specs.ranks.transports import Transport

HOST = "the host"
#: What follows a launch's name in the name of its transfer.
TRANSFER = "'s transfer"
#: The buffer that each random draw writes.
GENERATOR = "the random generator"
#: What PyTorch names the default group.
WORLD = "0"
#: The argument of a send or a receive that holds the other end. Peers, like roots, count within
#: the group: on the group [2, 3], peer 1 is rank 3.
PEERS = {"isend": "dst", "irecv": "src"}


class Origin(Protocol):
    """What an operator was made from. It is asked only when a report or a baseline needs it."""

    @property
    def operator(self) -> str:
        """The operator as users know it."""

    def computation(self) -> str:
        """All that decides its result. No reorder changes it."""

    def source_line(self) -> str:
        """As `file:line`, or empty."""


class Listed(NamedTuple):
    """A launch that a wait finds because PyTorch lists its work under the wait's storage."""

    launch: str
    #: It is a send, and is listed there because that storage is the one that it sends.
    by_input: bool = False
    #: If the storages are not known to be one: the missing fact. It completes "it depends on".
    doubt: str = ""


class Operator(msgspec.Struct, frozen=True, kw_only=True):
    #: Unique within its rank. An operator and its twin in the baseline have one name.
    name: str
    origin: Origin
    stream: str = HOST
    #: The operators and transfers whose results it takes. This is to be proved, and orders nothing.
    needs: Sequence[str] = ()
    accesses: Sequence[Access] = ()
    #: Earlier operators, of any stream, that must end before it starts.
    after: Sequence[str] = ()
    #: The earlier launches whose transfers must end before it starts.
    awaits: Sequence[str] = ()
    #: What it may await beside `awaits`. Under a transport's rules, only the doubtful are left.
    finds: Sequence[Listed] = ()


class Computed(msgspec.Struct, frozen=True):
    """An argument whose value is not known until the program runs."""

    text: str

    def __repr__(self) -> str:
        return self.text


class Payload(NamedTuple):
    dtype: str
    #: A symbolic size is None.
    shape: tuple[int | None, ...]


class Call(NamedTuple):
    """What the other ranks must match."""

    #: "isend", "irecv", "all_reduce" and so on.
    collective: str
    #: By the names that `_c10d_functional` gives them: `group_name`, `reduce_op` and the rest.
    #: Each is a plain value, a `Computed`, or a list of those.
    arguments: Mapping[str, object]
    #: Each tensor that it is given, where its layout is known.
    payloads: tuple[Payload | None, ...]


class Launch(Operator, frozen=True, kw_only=True):
    """Starts a transfer, and does not wait for it. Transfers end in any order."""

    call: Call
    #: What the transfer touches, at any time until an operator awaits it.
    transfer: Sequence[Access] = ()
    #: The type of device that its tensors are on, such as "cpu", if that is known.
    device: str | None = None
    #: The name of its batch, if it is in one. The launches of a batch stand next to each other.
    batch: str = ""
    #: A backward pass after the program may run a collective for it, on the same group.
    differentiable: bool = False


def touched(operator: Operator) -> Sequence[Access]:
    """Its accesses, and those of the transfer that it launches."""
    if isinstance(operator, Launch):
        return [*operator.accesses, *operator.transfer]
    return operator.accesses


class Wait(Operator, frozen=True, kw_only=True):
    """Is there to await transfers. With no `awaits`, they may be those of the program's caller."""

    #: Those of `awaits` whose end an earlier wait has used up, so that it waits for ever.
    again: Sequence[str] = ()


class Record(Operator, frozen=True, kw_only=True):
    """Sets an event to this point of its stream."""

    event: str


class Copies(Record, frozen=True, kw_only=True):
    """Lasts from a launch's first wait to its last, each of which puts its results in place."""

    launch: str
    last_wait: str


class WaitEvent(Operator, frozen=True, kw_only=True):
    """Holds its stream until the event's latest `Record` has run. With none, it does nothing."""

    event: str


class Synchronize(Operator, frozen=True, kw_only=True):
    """Holds its stream, often the host, until all earlier operators and transfers have ended."""


class Return(Operator, frozen=True, kw_only=True):
    """Hands the results to the caller. Nothing after it runs."""

    #: The sends that the caller would find too, if it waited on a result that is still listed.
    stale_sends: Sequence[str] = ()
    #: The sends whose own results it may hand over, so that the caller may wait on them.
    returned_sends: Sequence[str] = ()


class Allocate(msgspec.Struct, frozen=True, kw_only=True):
    #: No other allocation of the rank has this name.
    buffer: str
    size: int
    origin: Origin
    #: The stream whose pool the memory comes from, and goes back to.
    stream: str = HOST


class Free(msgspec.Struct, frozen=True, kw_only=True):
    buffer: str


Instruction = Operator | Allocate | Free


class Program(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """Ranks that are alike share one object, which is then lowered once."""

    instructions: Sequence[Instruction]
    #: Operators that may also communicate in ways that no `Launch` shows.
    opaque: Sequence[str] = ()
    #: Operators that do what no instruction can say, so that no order around them is proved.
    unmodelled: Sequence[str] = ()
    #: Why the allocations do not give the bytes that are live. Empty only if they do.
    unsized: str = "its allocations are not listed"
    #: What the front end takes for granted.
    assumptions: Sequence[str] = ()
    #: The transport whose rules have been applied to its waits. A front end leaves that to `under`.
    transport: Transport | None = None
    #: Why it is not known whether some wait is a second one, and so never returns.
    may_hang: str = ""

    def operators(self) -> list[Operator]:
        return [each for each in self.instructions if isinstance(each, Operator)]
