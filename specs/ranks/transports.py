"""The rules of gloo and of NCCL, as data. `docs/reference/transports.md` states them for users.

A hang is sought under the most order that a transport may impose, and a race under the least that
it promises. So both are taken to end no transfer before every member has launched it, and to
promise no order among the transfers that are in flight.

In torch's `c10d` folder, `WorkRegistry` and `Functional.cpp` say what a wait ends, and
`pointToPoint` in `ProcessGroupNCCL.cpp` says which communicator a send or a batch uses. NCCL's one
launch order is from its user guide, "Using multiple NCCL communicators concurrently", and the docs
of `new_group`. The docs of `isend` say that it ignores tags. gloo's busy workers close no cycle,
since every member queues a group's collectives in one order, and messages need no worker.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args


class Transport(NamedTuple):
    #: As `transport=` spells it, and as a sentence does.
    name: str
    title: str
    #: What a report says of the rules below.
    rules: str
    #: A launch may not start before all the rank's earlier ones have ended, whatever their groups.
    one_launch_order: bool
    #: The sends and receives of a batch are one work, which only their results lead to. It runs on
    #: the group's communicator, and may therefore never meet one that is not in a batch.
    joins_batches: bool
    #: A receive meets the sends of its own tag. Otherwise it meets the next, whatever its tag.
    matches_tags: bool
    #: A wait uses up the end of a send or a receive, so a second wait on it never returns.
    second_wait_hangs: bool
    #: The collectives whose results are copied into place by every wait on the work.
    copied_by_waits: tuple[str, ...]


GLOO = Transport(
    name="gloo",
    title="gloo",
    rules="a send or receive in flight holds up no other, and messages meet by tag",
    one_launch_order=False,
    joins_batches=False,
    matches_tags=True,
    second_wait_hangs=True,
    copied_by_waits=("reduce_scatter_tensor_coalesced",),
)
NCCL = Transport(
    name="nccl",
    title="NCCL",
    rules="with or without device_id, a rank's launches may run one at a time over all its groups, "
    "a batch is one launch, and messages meet in order",
    one_launch_order=True,
    joins_batches=True,
    matches_tags=False,
    second_wait_hangs=False,
    copied_by_waits=(),
)

TransportName = Literal["auto", "nccl", "gloo"]
TRANSPORT_NAMES: tuple[TransportName, ...] = get_args(TransportName)


def transport_for(device: str) -> Transport:
    """The one that PyTorch picks for tensors on this type of device."""
    return GLOO if device == "cpu" else NCCL


class Queueing(NamedTuple):
    """Where one group's plain sends and receives run, for a caller who knows how it was set up.

    Those in one queue of a rank run one at a time, in launch order. A send ends once its receive
    is next in the peer's queue. `one_launch_order` puts all of them in one queue, so what ends
    under that rule ends under each of these.
    """

    #: The queue's name within the rank and the group, from the peer and whether the rank sends.
    queue: Callable[[int, bool], str]


#: They share the group's communicator, with each other and with its collectives and batches.
NCCL_WITH_DEVICE_ID = Queueing(lambda peer, sends: "p2p")
#: Each pair of ranks has a communicator of its own, for both directions.
NCCL_WITHOUT_DEVICE_ID = Queueing(lambda peer, sends: f"with{peer}")
#: A send holds up nothing but a wait on itself.
GLOO_CONNECTIONS = Queueing(lambda peer, sends: f"{'to' if sends else 'from'}{peer}")
