"""A rank's line to the parent, and the one way in which its process ends."""

import _thread
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

from schedproof.recorder.orders import Began, Ended, Halt, Spawning
from schedproof.recorder.rank.stacks import place_text
from schedproof.recorder.trace import trace
from schedproof.specs.io.collector import without_gc
from schedproof.specs.recording.recording import Ending

_exit = os._exit  # the script's own is replaced
_TICK = 0.1


class Control:
    def __init__(self, connection: Connection, max_events: int) -> None:
        self.connection, self._max_events = connection, max_events
        self._sending = threading.RLock()
        #: Released once the ranks that this process spawned have all finished.
        self.joined = threading.Lock()
        self.joined.acquire()

    def watch(self) -> None:
        """On a thread that `threading` does not know, so neither the script nor the trace does."""
        _thread.start_new_thread(self._watch, (threading.get_ident(),))

    def send(self, message: Began | Spawning | Ended) -> None:
        with self._sending:
            self.connection.send(message)

    def end(self, ending: Ending, detail: str = "") -> NoReturn:
        """The interpreter is not shut down: its frees are no part of the program."""
        with self._sending:
            try:
                trace.close()
                if trace.failure:
                    ending, detail = Ending.FAILED, f"its trace cannot be written: {trace.failure}"
                self.send(Ended(ending, detail))
            finally:
                _exit(1)

    def _watch(self, main: int) -> None:
        while trace.length <= self._max_events:
            if trace.failure:
                self.end(Ending.FAILED)
            try:
                if not self.connection.poll(_TICK):
                    continue
                message = self.connection.recv()
            except (EOFError, OSError):  # no one is left to record for
                os.killpg(0, signal.SIGKILL)
            if isinstance(message, Halt):
                self._halt(message, main)
            self.joined.release()
        limit = f"the run went past the limit of {self._max_events:,} events"
        self._halt(Halt(Ending.LIMIT, f"{limit} (see --steps and --max-events)"), main)

    def _halt(self, halt: Halt, main: int) -> NoReturn:
        with without_gc():  # see `RelayLink._resting_places`
            stack = traceback.extract_stack(sys._current_frames()[main])
        self.end(halt.ending, f"{halt.reason}\n{place_text(stack)}")
