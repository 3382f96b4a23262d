"""Which events of a rank's threads come in the same order in every run."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from schedproof.specs.recording.events import (
    MAIN_THREAD,
    HandedOff,
    OnThread,
    Started,
    TookOver,
    TraceEvent,
)


class Moment(NamedTuple):
    """A stretch of one thread between two hand-offs."""

    thread: int
    #: For each thread, this one too: how many of its hand-offs surely lie before.
    handed: Mapping[int, int]

    def leads_to(self, later: "Moment") -> bool:
        """`later` stands later in the trace."""
        own = self.thread
        return own == later.thread or later.handed.get(own, 0) > self.handed.get(own, 0)


class Handoffs:
    def __init__(self) -> None:
        self.now = Moment(MAIN_THREAD, {})
        self._threads: dict[int, Moment] = {}
        self._given: dict[int, Mapping[int, int]] = {}

    def take(self, event: OnThread | HandedOff | TookOver) -> None:
        thread, handed = self.now
        match event:
            case OnThread():
                self._threads[thread] = self.now
                self.now = self._threads.get(event.thread, Moment(event.thread, {}))
            case HandedOff():
                self.now = Moment(thread, {**handed, thread: handed.get(thread, 0) + 1})
                self._given[event.handoff] = self.now.handed
            case TookOver():
                given = self._given[event.handoff]
                newer = {each: n for each, n in given.items() if n > handed.get(each, 0)}
                self.now = Moment(thread, {**handed, **newer})


def communicates_off_main_thread(events: Iterable[TraceEvent]) -> bool:
    thread = MAIN_THREAD
    for event in events:
        if isinstance(event, OnThread):
            thread = event.thread
        elif thread != MAIN_THREAD and isinstance(event, Started):
            return True
    return False
