"""One rank's process, as the parent sees it."""

import os
import pickle
import signal
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import BinaryIO

from schedproof.recorder.orders import (
    DUMP_SIGNAL,
    Began,
    Ended,
    Halt,
    RankFiles,
    RankOrder,
    RanksFinished,
)
from schedproof.recorder.parent.servers import servers
from schedproof.recorder.rank.stacks import dumped_stack, place_text
from schedproof.specs.recording.folder import read_events
from schedproof.specs.recording.recording import Ending, RankTrace

#: What a read raises once the other end is gone.
CLOSED = (EOFError, OSError)


class RankProcess:
    def __init__(self, order: RankOrder, workspace: Path) -> None:
        self.rank = order.job.rank
        self.began: Began | None = None
        #: What it said of its own end.
        self.said: Ended | None = None
        #: Set once no process of it is left.
        self.ended: Ended | None = None
        self._halt: Halt | None = None
        self._files = RankFiles(Path(tempfile.mkdtemp(prefix="rank", dir=workspace)))
        self._files.order.write_bytes(pickle.dumps(order))
        self._files.trace.touch()
        self._files.stack.touch()
        self.control, control = Pipe()
        self.values, values = Pipe()
        # A rank that is not reading must not hold up the others, nor the limit on time.
        self._sender = ThreadPoolExecutor(1)
        self._server = servers.take(order.environment)
        with control, values, _standard_error() as output:
            self._server.fork(
                self._files.folder, [control.fileno(), values.fileno(), output.fileno()]
            )

    def deliver(self, data: bytes) -> None:
        if not self.ended:
            self._sender.submit(self.values.send_bytes, data)

    def tell(self, message: Halt | RanksFinished) -> None:
        if isinstance(message, Halt):
            self._halt = message
        with suppress(OSError):
            self.control.send(message)

    def dump_stack(self) -> None:
        """Its server has not reaped it yet, so the number is still its own."""
        if self.began and not self.ended:
            with suppress(ProcessLookupError):
                os.kill(self.began.pid, DUMP_SIGNAL)

    def end(self) -> Ended:
        """Kills it, if it still runs, and whatever it has started."""
        if self.ended is None:
            status = self._server.reap() if self.began else None
            if status is None:
                servers.discard(self._server)
            else:
                servers.give_back(self._server)
            self.control.close()
            hang_up(self.values)  # a rank that has outlived its server may never read
            self._sender.shutdown(cancel_futures=True)
            self.values.close()
            self.ended = self.said or self._silent_end(status)
        return self.ended

    def trace(self) -> RankTrace:
        ended = self.end()
        events = read_events(self._files.trace)
        return RankTrace(events=events, ending=ended.ending, detail=ended.detail)

    def _silent_end(self, status: int | None) -> Ended:
        stack = dumped_stack(self._files.stack.read_text(errors="replace"))
        places = [place_text(stack)] if stack else []
        if self._halt:
            return Ended(self._halt.ending, "\n".join([self._halt.reason, *places]))
        return Ended(Ending.FAILED, ", ".join([_cause_of_death(status), *places]))


def hang_up(connection: Connection) -> None:
    """Unlike closing it, this ends a read or a write that another thread is in."""
    with suppress(OSError), socket.socket(fileno=os.dup(connection.fileno())) as end:
        end.shutdown(socket.SHUT_RDWR)


def _cause_of_death(status: int | None) -> str:
    if status is None:
        return "its interpreter did not start, or was killed; see standard error"
    if status >= 0:
        return f"its process ended with status {status}, and without a word to the recorder"
    if status == -signal.SIGKILL:
        return "it was killed by SIGKILL; if memory ran out, try --hollow or --ranks"
    return f"it died of signal {-status} ({signal.strsignal(-status)})"


def _standard_error() -> BinaryIO:
    """As it is now: pytest gives each test another."""
    return Path(os.devnull).open("wb") if sys.__stderr__ is None else os.fdopen(os.dup(2), "wb")
