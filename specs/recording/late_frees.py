"""Frees that could have come before an allocation which another thread has already made.

That allocation may then get the block, which the trace's order does not show. It counts only if a
second stream has used the block with no `record_stream`: the garbage collector frees tensors on
whichever thread it happens to run, and that must not cost every run its verdict.

A work holds its tensors until it is awaited, so a wait may be what frees one. The work has then
ended only for the stream that waits, which therefore counts as having used the block.
"""

from collections import defaultdict

from schedproof.specs.ranks.program import PEERS
from schedproof.specs.recording import events as e
from schedproof.specs.recording.handoffs import Moment


class LateFrees:
    def __init__(self) -> None:
        self._live: dict[int, e.Allocated] = {}
        #: For each stream's pool, the latest allocation of each thread.
        self._latest: dict[int, dict[int, tuple[Moment, e.Allocated]]] = defaultdict(dict)
        #: For each buffer, the streams that have used it, and those that `record_stream` has named.
        self._used: dict[int, set[int]] = defaultdict(set)
        self._recorded: dict[int, set[int]] = defaultdict(set)
        #: The buffers of each work that has not been awaited, and the works that hold each buffer.
        self._held: dict[int, set[int]] = defaultdict(set)
        self._holders: dict[int, set[int]] = defaultdict(set)
        #: The buffers that the program has dropped, and that a work still holds.
        self._dropped: set[int] = set()

    def take(self, event: e.TraceEvent, now: Moment) -> tuple[e.Allocated, e.Allocated] | None:
        """For such a free: the tensor's own allocation, and the one that may get its block."""
        match event:
            case e.Allocated(memory="device"):
                self._live[event.buffer] = event
                self._latest[event.stream][now.thread] = now, event
            case e.Ran():
                for extent in (*event.reads, *event.writes):
                    self._used[extent.buffer].add(event.stream)
            case e.Started():
                self._start(event)
            case e.UsedOn():
                self._recorded[event.buffer].add(event.stream)
            case e.Freed():
                self._dropped.add(event.buffer)
                return self._free(event.buffer, now)
            case e.AwaitedWork():
                for buffer in self._held.pop(event.work, ()):
                    self._holders[buffer].remove(event.work)
                    if event.stream != e.HOST_STREAM:
                        self._used[buffer].add(event.stream)
                    if buffer in self._dropped and (found := self._free(buffer, now)):
                        return found
        return None

    def _start(self, started: e.Started) -> None:
        for operation in started.operations:
            for extent in (*operation.reads, *operation.writes):
                self._used[extent.buffer].add(started.stream)
                # NCCL guards a send or a receive with `record_stream`, which outlasts any wait.
                if operation.collective not in PEERS:
                    self._held[started.work].add(extent.buffer)
                    self._holders[extent.buffer].add(started.work)

    def _free(self, buffer: int, now: Moment) -> tuple[e.Allocated, e.Allocated] | None:
        own = self._live.get(buffer)
        if own and self._used[buffer] - self._recorded[buffer] - {own.stream}:
            for moment, other in self._latest[own.stream].values():
                if other is not own and not moment.leads_to(now):
                    return own, other
        if not self._holders[buffer]:
            self._dropped.remove(buffer)
            for facts in (self._live, self._used, self._recorded, self._holders):
                facts.pop(buffer, None)
        return None
