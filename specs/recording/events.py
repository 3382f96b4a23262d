"""The events of one rank's trace, in the order in which its host issued them.

An event says what the program did, and no more. What that means on CUDA, NCCL or gloo is for the
lowering to say. Sites, buffers, streams, groups, works and marks are known by number within their
rank. Each number is introduced once, by the event that has it as its first field.

These classes are a stored format: add fields only at the end, with defaults.
"""

from typing import Literal

import msgspec

#: The host counts as a stream. Both of these exist from the start.
HOST_STREAM, DEFAULT_STREAM = 0, 1
MAIN_THREAD = 0

Backend = Literal["nccl", "gloo"]
Pool = Literal["device", "pinned"]
Signal = Literal["set", "clear", "wait", "put", "get"]
#: Dynamo traced it for the program's back end; Inductor split it, and generated no code; Inductor
#: generated code for it; did so for the CPU in the device's stead; or it runs as it is written.
Compilation = Literal["traced", "split", "generated", "generated-on-cpu", "uncompiled"]


class _Row(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    pass


class _Event(_Row, frozen=True, tag=True):
    pass


class Frame(_Row, frozen=True):
    file: str
    line: int
    function: str
    #: The installed package that the file belongs to, such as "torch". Empty for the user's code.
    package: str = ""


class CallSite(_Event, frozen=True):
    """A place from which the program acts."""

    site: int
    #: Innermost first. The last is the user's own line, if any was on the stack.
    frames: tuple[Frame, ...]
    #: Autograd's engine was running a backward pass.
    backward: bool = False


class Extent(_Row, frozen=True):
    """Bytes of a buffer, as a `Region` gives them."""

    buffer: int
    start: int
    length: int
    repeats: tuple[tuple[int, int], ...] = ()
    #: If not, the first byte is touched, and perhaps any other of the extent.
    exact: bool = True


class Allocated(_Event, frozen=True):
    """A buffer without this event is pageable host memory."""

    buffer: int
    memory: Pool
    size: int
    #: The stream whose pool gave it.
    stream: int
    site: int


class Freed(_Event, frozen=True):
    """The program has dropped its last reference. An unawaited `Work` may hold one."""

    buffer: int
    #: It was taken from under a tensor, as by `resize_`. A work holds the tensor, so not this.
    detached: bool = False


class UsedOn(_Event, frozen=True):
    """`record_stream`: once freed, the block is kept until that stream has passed the free."""

    buffer: int
    stream: int


class Ran(_Event, frozen=True):
    """An operator, a copy, or the host's own look at memory, as by `numpy` or `torch.save`."""

    operator: str
    stream: int
    site: int
    reads: tuple[Extent, ...] = ()
    writes: tuple[Extent, ...] = ()


class NewStream(_Event, frozen=True):
    stream: int
    site: int


class Marked(_Event, frozen=True):
    """`Event.record`. Each call gives a new mark."""

    mark: int
    stream: int
    site: int


class AwaitedMark(_Event, frozen=True):
    """`wait_event` on a device's stream. On the host's, `synchronize` or a sync like `.item()`."""

    mark: int
    stream: int
    site: int


class Synchronized(_Event, frozen=True):
    """The host waits for every stream of the device, NCCL's included. gloo goes on."""

    site: int


class NewGroup(_Event, frozen=True):
    """A process group with one back end. "cpu:gloo,cuda:nccl" gives two of the same name."""

    group: int
    #: What all its members call it.
    name: str
    #: Global ranks, in the group's order.
    members: tuple[int, ...]
    backend: Backend
    #: With `device_id`, NCCL's communicator is made now, and sends and receives use it.
    eager: bool
    site: int


class Contents(_Row, frozen=True):
    dtype: str
    shape: tuple[int, ...]


class Operation(_Row, frozen=True):
    """A collective, a send or a receive. Peers and roots count within the group."""

    #: "isend", "irecv", "barrier", "all_reduce", "all_gather", "reduce_scatter", "broadcast",
    #: "reduce", "gather", "scatter" or "all_to_all".
    collective: str
    #: What must be alike on all who meet. For a gather or a scatter, one member's share. For an
    #: all-to-all, only the dtype counts.
    contents: tuple[Contents, ...] = ()
    reads: tuple[Extent, ...] = ()
    writes: tuple[Extent, ...] = ()
    reduction: str = ""
    #: The other end of a send or a receive, or a collective's root.
    peer: int | None = None
    tag: int = 0
    #: For an all-to-all, the elements that go to each member, and that come from each.
    gives: tuple[int, ...] = ()
    takes: tuple[int, ...] = ()
    #: Where it was described, if not at its launch: the line that made a `P2POp`.
    site: int | None = None


class Started(_Event, frozen=True):
    """Starts a work. Even a blocking call is this, and then an `AwaitedWork`."""

    work: int
    group: int
    #: The current stream if the tensors are on the device or the group is NCCL's, else the host.
    stream: int
    site: int
    #: Several only in a batch or under a coalescing manager.
    operations: tuple[Operation, ...]
    #: If not, NCCL runs it on `stream` itself, and not on the communicator's.
    asynchronous: bool = True
    #: It is one call of `batch_isend_irecv`, or sends and receives under a coalescing manager.
    batched: bool = False
    #: Short strings on the stack, by "function.variable". They may tell look-alikes apart.
    labels: tuple[tuple[str, str], ...] = ()


class AwaitedWork(_Event, frozen=True):
    """Holds a stream until the work has ended. A wait that blocks the host names the host."""

    work: int
    stream: int
    site: int


class OnThread(_Event, frozen=True):
    """The events that follow are this thread's. A trace starts on the main thread."""

    thread: int


class HandedOff(_Event, frozen=True):
    """The thread starts another, ends, or completes a future."""

    handoff: int


class TookOver(_Event, frozen=True):
    """The thread goes on only after that: it was started, or has joined one or awaited a future."""

    handoff: int


class Signalled(_Event, frozen=True):
    """The thread uses a `threading.Event` or a queue. Any hand-off that this makes comes next."""

    channel: int
    action: Signal
    site: int


class Destroyed(_Event, frozen=True):
    """An NCCL group that has a communicator is shut down."""

    group: int
    site: int


class Stepped(_Event, frozen=True):
    """An optimizer has finished a step."""


class Compiled(_Event, frozen=True):
    """`torch.compile` was given a function or a graph. The events of its runs come later."""

    way: Compilation
    site: int
    #: For an uncompiled function, its name and the cause.
    why: str = ""


class Guessed(_Event, frozen=True):
    """The host was given a value that was not computed. What follows may not be the real run."""

    #: Completes "a value had to be guessed: ".
    what: str
    site: int


class Unmodelled(_Event, frozen=True):
    """The program used something whose effects no event can state."""

    #: Its name, such as "a CUDA graph".
    what: str
    site: int
    #: What follows is a run that can happen, though not the only one. A fault in it is real.
    possible: bool = False


TraceEvent = (
    CallSite
    | Allocated
    | Freed
    | UsedOn
    | Ran
    | NewStream
    | Marked
    | AwaitedMark
    | Synchronized
    | NewGroup
    | Started
    | AwaitedWork
    | OnThread
    | HandedOff
    | TookOver
    | Signalled
    | Destroyed
    | Stepped
    | Compiled
    | Guessed
    | Unmodelled
)
