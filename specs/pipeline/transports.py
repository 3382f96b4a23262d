"""The values of `p2p`: which of NCCL's and gloo's rules carry a pipeline's transfers.

Under each a send ends only once its receive is launched and is next in its own queue.
"""

from dataclasses import dataclass

from schedproof.specs.ranks.transports import (
    GLOO_CONNECTIONS,
    NCCL_WITH_DEVICE_ID,
    NCCL_WITHOUT_DEVICE_ID,
    Queueing,
)


@dataclass(frozen=True, kw_only=True)
class PipelineTransport:
    #: The rules, as a report states them.
    rules: str
    queueing: Queueing
    #: Whether activations and gradients have a group each.
    by_direction: bool = False

    def carry(
        self, rank: int, peer: int, *, sends: bool, forward: bool, batched: bool
    ) -> tuple[str, str]:
        """The communicator on which a send or a receive meets its twin, and its queue on `rank`."""
        communicator, queueing = "", self.queueing
        if self.by_direction:
            communicator = ".activations" if forward else ".gradients"
        elif batched and queueing is NCCL_WITHOUT_DEVICE_ID:
            # A batch runs on the group's own communicator, which the others do not use then.
            communicator, queueing = ".batches", NCCL_WITH_DEVICE_ID
        return communicator, f"rank{rank}{communicator}.{queueing.queue(peer, sends)}"


#: The first is the strictest.
TRANSPORTS = {
    "rank": PipelineTransport(
        rules="a rank's transfers run one at a time in launch order, and a send waits for its "
        "receive, as on NCCL set up with device_id",
        queueing=NCCL_WITH_DEVICE_ID,
    ),
    "pair": PipelineTransport(
        rules="a rank's transfers with each peer run one at a time in launch order, and a send "
        "waits for its receive, as on NCCL set up lazily if the GPU runs communicators side "
        "by side",
        queueing=NCCL_WITHOUT_DEVICE_ID,
    ),
    "direction": PipelineTransport(
        rules="a rank's transfers of activations run one at a time in launch order, as do those "
        "of gradients, and a send waits for its receive, as on NCCL with torch 2.14's "
        "pipeline_per_direction_p2p if the GPU runs communicators side by side",
        queueing=NCCL_WITH_DEVICE_ID,
        by_direction=True,
    ),
    "buffered": PipelineTransport(
        rules="a send that waits for its receive holds up no other transfer, as on gloo",
        queueing=GLOO_CONNECTIONS,
    ),
}
