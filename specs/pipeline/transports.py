"""How each transport queues a pipeline's transfers. A new transport is one more entry here."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Transport:
    #: The rules below, as a report states them.
    rules: str
    #: The queue of a send's transfer, and of a receive's, from the rank and its peer.
    #: Transfers in one queue run one at a time, in the order of their launches.
    send_queue: Callable[[int, int], str]
    receive_queue: Callable[[int, int], str]
    #: Whether a send ends only once its receive is launched and is next in its own queue.
    rendezvous: bool


#: From the strictest to the most forgiving.
TRANSPORTS = {
    "rank": Transport(
        rules="a rank's transfers run one at a time in launch order, and a send waits for its "
        "receive, as on NCCL set up with device_id",
        send_queue=lambda rank, peer: f"rank{rank}.p2p",
        receive_queue=lambda rank, peer: f"rank{rank}.p2p",
        rendezvous=True,
    ),
    "pair": Transport(
        rules="a rank's transfers with each peer run one at a time in launch order, and a send "
        "waits for its receive, as on NCCL set up lazily",
        send_queue=lambda rank, peer: f"rank{rank}.with{peer}",
        receive_queue=lambda rank, peer: f"rank{rank}.with{peer}",
        rendezvous=True,
    ),
    "buffered": Transport(
        rules="a send never waits for its receive, as on gloo",
        send_queue=lambda rank, peer: f"rank{rank}.to{peer}",
        receive_queue=lambda rank, peer: f"rank{rank}.from{peer}",
        rendezvous=False,
    ),
}
