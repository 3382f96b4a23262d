"""The trace of this process, which is one rank. It streams to a file, as JSON lines."""

import itertools
import os
import threading
from collections.abc import Callable
from typing import BinaryIO, Literal

import msgspec
from torch._C._autograd import _get_sequence_nr

from schedproof.specs.recording.events import (
    DEFAULT_STREAM,
    MAIN_THREAD,
    OnThread,
    Pool,
    TraceEvent,
)

_BATCH = 4096
#: One sequence numbers sites, buffers, streams and all the rest.
fresh_number = itertools.count(DEFAULT_STREAM + 1).__next__
#: For each thread, the stream on which it made its autograd nodes, from each sequence number on.
node_streams: dict[int, list[tuple[int, int]]] = {}


class ThreadState(threading.local):
    def __init__(self) -> None:
        main = threading.get_ident() == threading.main_thread().ident
        self.number = MAIN_THREAD if main else fresh_number()
        #: How many events it has left.
        self.events = 0
        self._stream = DEFAULT_STREAM
        #: In a backward pass over several streams, switches to the stream of the running node.
        self.follow_backward: Callable[[], None] | None = None
        #: The recorder is at its own work, which leaves no events.
        self.quiet = False
        #: A real kernel is running, and must be told where tensors really lie.
        self.in_kernel = False
        #: Where the program has asked the results of the present call to lie, if it has.
        self.placing: Pool | Literal["host"] | None = None
        #: Dynamo or a back end is compiling, for the CPU.
        self.compiling = False
        #: A compiled graph is being made or run.
        self.in_graph = False
        #: That graph is the device's, though it asks for its results on the CPU.
        self.cpu_means_device = False

    @property
    def stream(self) -> int:
        """The device's current stream."""
        if self.follow_backward is not None:
            self.follow_backward()
        return self._stream

    @stream.setter
    def stream(self, stream: int) -> None:
        if self.follow_backward is not None:
            self.follow_backward()
        self._stream = stream
        spans = node_streams.setdefault(self.number, [(-1, DEFAULT_STREAM)])
        upcoming = _get_sequence_nr()
        if spans[-1][0] == upcoming:
            spans.pop()
        if spans[-1][1] != stream:
            spans.append((upcoming, stream))


thread = ThreadState()


class Trace:
    def __init__(self) -> None:
        self.file: BinaryIO | None = None
        self.length = 0
        #: Why events were lost. It is not raised, since a script could catch it and go on.
        self.failure: Exception | None = None
        self._pending: list[TraceEvent] = []
        self._speaker = MAIN_THREAD
        # A storage may be freed, and say so, in the middle of any other event.
        self._lock = threading.RLock()

    @property
    def position(self) -> int:
        """Grows with each event."""
        return self.length + len(self._pending)

    def add(self, event: TraceEvent) -> None:
        with self._lock:
            if (speaker := thread.number) != self._speaker:
                self._speaker = speaker
                self._pending.append(OnThread(speaker))
            self._pending.append(event)
            thread.events += 1
            if len(self._pending) >= _BATCH:
                self.flush()

    def flush(self) -> None:
        """With no file, as in a loader's worker or after the program's end, events are lost."""
        with self._lock:
            events, self._pending = self._pending, []
            if self.file is None or self.failure:
                return
            self.length += len(events)
            try:
                self.file.write(msgspec.json.Encoder().encode_lines(events))
                self.file.flush()
            except Exception as error:
                self.failure = error

    def forked(self) -> None:
        """A child must not write to its parent's file, nor wait for a thread that it lacks."""
        self.file, self._pending, self._lock = None, [], threading.RLock()

    def close(self) -> None:
        with self._lock:
            self.flush()
            self.file = None


trace = Trace()
os.register_at_fork(after_in_child=trace.forked)
