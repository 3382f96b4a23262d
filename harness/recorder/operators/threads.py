"""Other Python threads: their operators, and the ways in which one waits for another.

Locks, conditions and shared variables give no order here, which can only add findings.
"""

import queue
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import wraps
from multiprocessing.pool import ThreadPool
from typing import Any

from schedproof.recorder.sites import site
from schedproof.recorder.trace import fresh_number, trace
from schedproof.recorder.trace import thread as current
from schedproof.specs.recording.events import HandedOff, Signal, Signalled, TookOver

_BEGUN, _DONE, _ITEMS = "_schedproof_begun", "_schedproof_done", "_schedproof_items"
_CHANNEL, _JOBS, _LATEST = "_schedproof_channel", "_schedproof_jobs", "_schedproof_latest"
_IDLE = "_schedproof_idle"
#: Their events and queues are shared by several threads, and order nothing that the futures'
#: results, or the threads' starts and joins, do not.
_UNORDERED = ("concurrent.futures._base", "torch.distributed.checkpoint.filesystem")


def install(new_mode: Callable[[], AbstractContextManager[Any]]) -> None:
    @_around(threading.Thread, "_bootstrap_inner")
    def run(real: Any, thread: threading.Thread) -> None:
        _take_over(vars(thread).get(_BEGUN))
        try:
            with new_mode():  # a mode belongs to one thread
                real(thread)
        finally:
            vars(thread)[_DONE] = _hand_off()

    _around(threading.Thread, "start")(_start)
    _around(threading.Thread, "join")(_wait)
    _around(ThreadPoolExecutor, "submit")(_submit)
    _around(ThreadPool, "_setup_queues")(_set_up_pool)
    for name in ("set_result", "set_exception"):
        _around(Future, name)(_complete)
    for name in ("result", "exception"):
        _around(Future, name)(_wait)
    _around(threading.Event, "set")(_set)
    _around(threading.Event, "clear")(_clear)
    _around(threading.Event, "wait")(_wait_for_event)
    # These two run under the queue's lock. Queues that reorder their items have their own.
    _around(queue.Queue, "_put")(_put)
    _around(queue.Queue, "_get")(_get)


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a method with a function that gets the real one first."""
    real = getattr(owner, name)

    def replace(function: Callable[..., Any]) -> None:
        setattr(owner, name, wraps(real)(lambda *args, **kwargs: function(real, *args, **kwargs)))

    return replace


def _hand_off() -> int:
    handoff = fresh_number()
    trace.add(HandedOff(handoff))
    vars(current)[_LATEST] = handoff
    return handoff


def _take_over(handoff: int | None) -> None:
    if handoff is not None:
        trace.add(TookOver(handoff))


def _signal(channel: Any, action: Signal) -> None:
    trace.add(Signalled(vars(channel).setdefault(_CHANNEL, fresh_number()), action, site()))


def _gives_order() -> bool:
    """Judged by the module that uses the event or the queue."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "queue"):
        frame = frame.f_back
    return frame.f_globals.get("__name__") not in _UNORDERED


def _start(real: Any, thread: threading.Thread) -> None:
    vars(thread)[_BEGUN] = _hand_off()
    real(thread)


def _submit(real: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A lone worker takes its jobs in order, as from a queue.
    in_order, prepared = pool._max_workers == 1, pool._initializer is not None
    if in_order:
        _signal(pool, "put")
    channel, handoff, submitter = vars(pool).get(_CHANNEL, 0), _hand_off(), current.number

    def job() -> Any:
        if in_order:
            trace.add(Signalled(channel, "get", site()))
            _take_over(handoff)
        else:
            _begin_job(submitter, handoff, prepared=prepared)
        return function(*args, **kwargs)

    return real(pool, job)


def _begin_job(submitter: int | None, handoff: int | None, *, prepared: bool) -> None:
    """Two jobs that one worker ran could have gone to two, so each counts as a new thread.

    A proof's cost grows with the square of the threads. So a job that left no event but its last
    hand-off passes its number on to the same submitter's next, which adds no order.
    """
    if vars(current).get(_IDLE) != (submitter, current.events):
        # The hand-offs with which the worker's start, and then each of its jobs, ended.
        ends = vars(threading.current_thread()).setdefault(_JOBS, [])
        ends.append(vars(current)[_LATEST] if ends else _hand_off())
        current.number = fresh_number()
        current.stream = current.stream  # notes it under the new number
        if prepared:
            _take_over(ends[0])
    _take_over(handoff)
    vars(current)[_IDLE] = submitter, current.events + 1


class _JobQueue(queue.SimpleQueue[Any]):
    """That from which the workers of `multiprocessing`'s pool of threads take their jobs."""

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        job = super().get(block, timeout)
        if block:  # otherwise the pool is being emptied
            _hand_off()
            _begin_job(None, None, prepared=True)
        return job


def _set_up_pool(real: Any, pool: Any) -> None:
    real(pool)
    pool._inqueue = _JobQueue()
    pool._quick_put = pool._inqueue.put


def _complete(real: Any, future: Any, *args: Any, **kwargs: Any) -> None:
    vars(future)[_DONE] = _hand_off()
    real(future, *args, **kwargs)


def _set(real: Any, event: threading.Event) -> None:
    if _gives_order():
        _signal(event, "set")
        # The first `set` may already have released a waiter, so a later one promises it nothing.
        if not event.is_set():
            vars(event)[_DONE] = _hand_off()
    real(event)


def _clear(real: Any, event: threading.Event) -> None:
    if _DONE in vars(event):
        _signal(event, "clear")
    real(event)


def _wait_for_event(real: Any, event: threading.Event, timeout: float | None = None) -> Any:
    result = real(event, timeout)
    if timeout is None and _DONE in vars(event):
        _signal(event, "wait")
        _take_over(vars(event)[_DONE])
    return result


def _wait(real: Any, awaited: Any, timeout: float | None = None) -> Any:
    try:
        return real(awaited, timeout)
    finally:
        # In another run it may time out, and only a future then keeps the program from going on.
        if timeout is None or isinstance(awaited, Future):
            for handoff in (*vars(awaited).get(_JOBS, ()), vars(awaited).get(_DONE)):
                _take_over(handoff)


def _put(real: Any, line: Any, item: Any) -> None:
    handoff = None
    if _gives_order():
        _signal(line, "put")
        handoff = _hand_off()
    vars(line).setdefault(_ITEMS, deque([None] * len(line.queue))).append(handoff)
    real(line, item)


def _get(real: Any, line: Any) -> Any:
    if (handoffs := vars(line).get(_ITEMS)) and (handoff := handoffs.popleft()) is not None:
        _signal(line, "get")
        _take_over(handoff)
    return real(line)
