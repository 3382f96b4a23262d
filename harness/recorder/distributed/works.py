"""The handle of a launch: what waiting for it holds up, and what it keeps alive.

Both follow torch's `ProcessGroupNCCL`. An asynchronous collective shelves its tensors until the
first `wait`, and its results last as long as the handle does. A send or a receive shelves nothing:
the allocator is told of its use instead.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor

from schedproof.recorder.cuda.polling import Poll
from schedproof.recorder.cuda.streams import Stream, sync_stream
from schedproof.recorder.distributed.deliveries import Delivery
from schedproof.recorder.distributed.futures import RecordedFuture
from schedproof.recorder.distributed.link import link
from schedproof.recorder.distributed.shelves import Shelf
from schedproof.recorder.sites import site
from schedproof.recorder.trace import thread, trace
from schedproof.specs.recording.events import HOST_STREAM, AwaitedWork, UsedOn


@dataclass(kw_only=True)
class StartedWork:
    """What a work's handle and its futures share."""

    number: int
    shelf: Shelf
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
    #: A coalescing manager made it. Its future has no tensors, and so holds no stream.
    coalesced: bool
    #: The host, or some stream, has waited for it.
    awaited: bool = False

    def hold(self, stream: int) -> None:
        trace.add(AwaitedWork(self.number, stream, site()))
        self.awaited = True
        can_go_on = self.nccl and stream != HOST_STREAM and not (self.barrier or self.read_unseen)
        for delivery in self.deliveries:
            delivery.fetch(can_go_on=can_go_on)

    def arrive(self) -> None:
        """gloo holds the host too, but only the current stream for its copy back to the device."""
        self.hold(thread.stream if self.device else HOST_STREAM)

    def complete(self) -> None:
        """The host has seen it end. On gloo no stream has then waited for that copy."""
        self.hold(Stream().number if self.device and not self.nccl else HOST_STREAM)

    def arrive_by_future(self) -> None:
        """torch then keeps the shelf until the work has ended, as it has where this stream is."""
        self.arrive()
        if self.nccl:
            for buffer in self.shelf.buffers():
                trace.add(UsedOn(buffer, thread.stream))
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
            self._launch.complete()
            self._ended = True
        return self._ended

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def result(self) -> list[Tensor]:
        return list(self._results)

    def get_future(self) -> RecordedFuture:
        if (launch := self._launch) is None or launch.coalesced:
            device = launch is not None
            return RecordedFuture(self.result(), lambda: None, holds_host=False, device=device)
        if launch.messages and not launch.nccl:
            raise RuntimeError("Work::getFuture not implemented.")
        return RecordedFuture(
            self.result(), launch.arrive_by_future, holds_host=not launch.nccl, device=launch.device
        )
