"""This rank's end of the pipe to the relay. All its threads share it."""

import itertools
import sys
import threading
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any, NoReturn

import msgspec

from schedproof.recorder.job import Job, Stopped
from schedproof.recorder.sites import site
from schedproof.recorder.trace import trace
from schedproof.recorder.wire import AtRest, Question, RankRequest, RelayAnswer, Reply
from schedproof.specs.io.collector import without_gc
from schedproof.specs.recording.events import Unmodelled

#: Seconds between two looks at the other threads, while one waits.
_PATIENCE = 0.1
_decode = msgspec.msgpack.Decoder(RelayAnswer).decode


class RelayLink:
    job: Job
    _connection: Connection

    def __init__(self) -> None:
        #: The rank has been told to end. Its `finally` blocks may not communicate either.
        self.stopped = False
        self._tickets = itertools.count()
        self._sending = threading.Lock()
        self._arrival = threading.Condition()
        self._answers: dict[int, RelayAnswer] = {}
        self._answers_read = 0
        self._reading = False
        self._speakers: set[int] = set()

    def open(self, job: Job, connection: Connection) -> None:
        self.job, self._connection = job, connection

    def stop(self) -> NoReturn:
        self.stopped = True
        raise Stopped

    def give_up(self, what: str) -> NoReturn:
        """Ends the rank at something that the recorder can neither state nor imitate."""
        trace.add(Unmodelled(what, site()))
        self.stop()

    def send(self, request: RankRequest) -> None:
        if self.stopped:
            self.stop()
        self._speakers.add(threading.get_ident())
        with self._sending:
            self._connection.send_bytes(msgspec.msgpack.encode(request))

    def ask(self, kind: type[Question], *fields: Any) -> RelayAnswer:
        ticket, alone = next(self._tickets), threading.active_count() == 1
        self.send(kind(ticket, alone, *fields))
        # One of the waiting threads reads the pipe, for all of them.
        while self._must_read(ticket):
            arrived = None
            try:
                arrived = self._read(alone=alone)
            finally:
                with self._arrival:
                    if arrived is not None:
                        self._answers[arrived.ticket] = arrived
                    self._reading = False
                    self._arrival.notify_all()
        answer = self._answers.pop(ticket)
        if answer.reply is Reply.STOP:
            self.stop()
        return answer

    def _must_read(self, ticket: int) -> bool:
        with self._arrival:
            self._arrival.wait_for(lambda: ticket in self._answers or not self._reading)
            if ticket in self._answers:
                return False
            self._reading = True
            return True

    def _read(self, *, alone: bool) -> RelayAnswer:
        before = None
        while not alone and not self._connection.poll(_PATIENCE):
            now = self._resting_places()
            if now is not None and now == before and not self._answers:
                with self._sending:
                    self._connection.send_bytes(msgspec.msgpack.encode(AtRest(self._answers_read)))
            before = now
        answer = _decode(self._connection.recv_bytes())
        self._answers_read += 1
        return answer

    def _resting_places(self) -> list[tuple[int, int]] | None:
        """Where the other threads stand, or None if one of them may yet communicate unprompted.

        A daemon that has never communicated, such as a progress bar's, is taken not to, if it does
        not move. To be wrong about that costs a guess, and so can never give a proof.
        """
        # Python 3.11 may collect while this holds its lock on the list of threads, and deadlock.
        with without_gc():
            frames = sys._current_frames()
        places = []
        for other in threading.enumerate():
            frame = frames.get(other.ident or 0)
            if frame is None or other is threading.current_thread():
                continue
            if not (_is_parked(frame) or (other.daemon and other.ident not in self._speakers)):
                return None
            places.append((id(frame.f_code), frame.f_lasti))
        return places


def _is_parked(frame: FrameType) -> bool:
    """It waits for another thread, with no timeout."""
    where = frame.f_globals.get("__name__"), frame.f_code.co_name
    if where in (("threading", "wait"), ("threading", "join")):
        return frame.f_locals["timeout"] is None
    if where == ("threading", "_wait_for_tstate_lock"):
        return bool(frame.f_locals["timeout"] < 0)
    return where in (("concurrent.futures.thread", "_worker"), ("threading", "_shutdown"))


link = RelayLink()
