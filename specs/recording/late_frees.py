"""Frees that could have come before an allocation which another thread has already made.

That allocation may then get the block, which the trace's order does not show. It counts only if a
second stream has used the block with no `record_stream`: the garbage collector frees tensors on
whichever thread it happens to run, and that must not cost every run its verdict.
"""

from collections import defaultdict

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

    def take(self, event: e.TraceEvent, now: Moment) -> tuple[e.Allocated, e.Allocated] | None:
        """For such a free: the tensor's own allocation, and the one that may get its block."""
        match event:
            case e.Allocated(memory="device"):
                self._live[event.buffer] = event
                self._latest[event.stream][now.thread] = now, event
            case e.Ran() | e.Started():
                for use in event.operations if isinstance(event, e.Started) else [event]:
                    for extent in (*use.reads, *use.writes):
                        self._used[extent.buffer].add(event.stream)
            case e.UsedOn():
                self._recorded[event.buffer].add(event.stream)
            case e.Freed():
                used = self._used.pop(event.buffer, set()) - self._recorded.pop(event.buffer, set())
                if (own := self._live.pop(event.buffer, None)) and used - {own.stream}:
                    for moment, other in self._latest[own.stream].values():
                        if other is not own and not moment.leads_to(now):
                            return own, other
        return None
