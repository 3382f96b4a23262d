"""The handle of a launch: what waiting for it holds up, and what it keeps alive.

Both follow torch's `ProcessGroupNCCL`. An asynchronous collective shelves its tensors until the
first `wait`, and its results last as long as the handle does. A send or a receive shelves nothing:
the allocator is told of its use instead.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from schedproof.recorder.blocks import block_in
from schedproof.recorder.cuda.polling import Poll
from schedproof.recorder.cuda.streams import sync_stream
from schedproof.recorder.distributed.deliveries import Delivery
from schedproof.recorder.distributed.futures import RecordedFuture
from schedproof.recorder.distributed.link import link
from schedproof.recorder.sites import site
from schedproof.recorder.trace import thread, trace
from schedproof.specs.recording.events import HOST_STREAM, AwaitedWork, UsedOn


@dataclass(frozen=True, kw_only=True)
class StartedWork:
    """What a work's handle and its futures share."""

    number: int
    #: Emptied by the first wait. If there is none, the lowering keeps them until the work's end.
    shelf: list[torch.UntypedStorage]
    #: Those that are not sends. A send never holds up the recording.
    deliveries: Sequence[Delivery]
    nccl: bool
    #: Its tensors lie on the device.
    device: bool
    #: It has a send or a receive.
    messages: bool
    #: It is a barrier, whose wait holds the host even on NCCL.
    barrier: bool
    #: C++ may read its results on the host unseen, as it takes them for host tensors.
    read_unseen: bool

    def hold(self, stream: int) -> None:
        trace.add(AwaitedWork(self.number, stream, site()))
        can_go_on = stream != HOST_STREAM and not (self.barrier or self.read_unseen)
        for delivery in self.deliveries:
            delivery.fetch(can_go_on=can_go_on)

    def arrive(self) -> None:
        self.hold(thread.stream if self.nccl else HOST_STREAM)

    def arrive_by_future(self) -> None:
        """torch then keeps the shelf until the work has ended, as it has where this stream is."""
        self.arrive()
        if self.nccl:
            for storage in self.shelf:
                trace.add(UsedOn(block_in(storage).number, thread.stream))
        self.shelf.clear()


class RecordedWork(dist.Work):
    """With no launch, it stands for a call that is over, or that another work covers."""

    def __init__(
        self,
        launch: StartedWork | None = None,
        results: Sequence[Tensor] = (),
        *,
        blocks: bool = False,
    ) -> None:
        super().__init__()
        self._launch, self._results, self._blocks = launch, list(results), blocks
        self._poll = Poll("is_completed")
        self._ended = launch is None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if (launch := self._launch) is None:
            return True
        launch.arrive()
        launch.shelf.clear()
        if not launch.nccl:
            self._ended = True
        elif timeout or self._blocks:
            launch.hold(HOST_STREAM)
            self._ended = True
        elif launch.barrier:
            sync_stream(thread.stream)
            self._ended = True
        return True

    def synchronize(self) -> None:
        if self._launch is not None and self._launch.nccl:
            self._launch.arrive()
            self._launch.shelf.clear()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        if self._launch is None or self._ended:
            return True
        if self._launch.messages and not self._launch.nccl:
            link.give_up("is_completed() of a gloo send or receive, which only wait() completes")
        if self._poll.is_done(sys._getframe(1)):
            self._launch.hold(HOST_STREAM)
            self._ended = True
        return self._ended

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def result(self) -> list[Tensor]:
        return list(self._results)

    def get_future(self) -> RecordedFuture:
        if (launch := self._launch) is None:
            return RecordedFuture(self.result(), lambda: None, holds_host=False, device=False)
        if launch.messages and not launch.nccl:
            raise RuntimeError("Work::getFuture not implemented.")
        return RecordedFuture(
            self.result(), launch.arrive_by_future, holds_host=not launch.nccl, device=launch.device
        )
