"""Which events of a rank's threads come in the same order in every run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from schedproof.specs.recording.events import (
    MAIN_THREAD,
    HandedOff,
    OnThread,
    Started,
    TookOver,
    TraceEvent,
)


def thread_stream(thread: int) -> str:
    """Its name among the streams of a rank program."""
    return f"of thread {thread}"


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
        self.given: dict[int, Mapping[int, int]] = {}

    def take(self, event: OnThread | HandedOff | TookOver) -> None:
        thread, handed = self.now
        match event:
            case OnThread():
                self._threads[thread] = self.now
                self.now = self._threads.get(event.thread, Moment(event.thread, {}))
            case HandedOff():
                self.now = Moment(thread, {**handed, thread: handed.get(thread, 0) + 1})
                self.given[event.handoff] = self.now.handed
            case TookOver():
                given = self.given[event.handoff]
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


def with_few_threads(events: Sequence[TraceEvent]) -> list[TraceEvent]:
    """A thread that surely starts after another has ended takes that one's number.

    This adds no order. Each callback of a future may have a thread, and without this a `Moment`
    would grow with every step.
    """
    lasts: dict[int, TraceEvent] = {}
    thread = MAIN_THREAD
    for event in events:
        thread = event.thread if isinstance(event, OnThread) else thread
        lasts[thread] = event
    endings = {x.handoff for t, x in lasts.items() if isinstance(x, HandedOff) and t != MAIN_THREAD}
    handoffs, numbers, renumbered = Handoffs(), {MAIN_THREAD: MAIN_THREAD}, list(events)
    #: The numbers of threads that have ended, each with its count of hand-offs.
    ended: dict[int, int] = {}
    for position, event in enumerate(events):
        if isinstance(event, OnThread):
            if event.thread not in numbers:
                first = events[position + 1] if position + 1 < len(events) else None
                known = handoffs.given[first.handoff] if isinstance(first, TookOver) else {}
                free = (number for number, count in known.items() if ended.get(number) == count)
                numbers[event.thread] = next(free, event.thread)
                ended.pop(numbers[event.thread], None)
            renumbered[position] = turn = OnThread(numbers[event.thread])
            handoffs.take(turn)
        elif isinstance(event, HandedOff | TookOver):
            handoffs.take(event)
            if isinstance(event, HandedOff) and event.handoff in endings:
                thread, handed = handoffs.now
                ended[thread] = handed[thread]
    return renumbered
