"""Other Python threads: their operators, and the ways in which one waits for another.

Locks, conditions and shared variables give no order here, which can only add findings.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

from schedproof.recorder.trace import fresh_number, trace
from schedproof.specs.recording.events import HandedOff, TookOver

_BEGUN, _DONE, _ITEMS = "_schedproof_begun", "_schedproof_done", "_schedproof_items"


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
    for owner, name in (
        (Future, "set_result"),
        (Future, "set_exception"),
        (threading.Event, "set"),
    ):
        _around(owner, name)(_complete)
    for owner, name in ((Future, "result"), (Future, "exception"), (threading.Event, "wait")):
        _around(owner, name)(_wait)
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
    return handoff


def _take_over(handoff: int | None) -> None:
    if handoff is not None:
        trace.add(TookOver(handoff))


def _start(real: Any, thread: threading.Thread) -> None:
    vars(thread)[_BEGUN] = _hand_off()
    real(thread)


def _submit(real: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    handoff = _hand_off()

    def job() -> Any:
        _take_over(handoff)
        return function(*args, **kwargs)

    return real(pool, job)


def _complete(real: Any, awaited: Any, *args: Any, **kwargs: Any) -> None:
    # The first `set` may already have released a waiter, so a later one promises it nothing.
    if not (isinstance(awaited, threading.Event) and awaited.is_set()):
        vars(awaited)[_DONE] = _hand_off()
    real(awaited, *args, **kwargs)


def _wait(real: Any, awaited: Any, timeout: float | None = None) -> Any:
    try:
        return real(awaited, timeout)
    finally:
        # In another run it may time out, and only a future then keeps the program from going on.
        if timeout is None or isinstance(awaited, Future):
            _take_over(vars(awaited).get(_DONE))


def _put(real: Any, line: Any, item: Any) -> None:
    vars(line).setdefault(_ITEMS, deque([None] * len(line.queue))).append(_hand_off())
    real(line, item)


def _get(real: Any, line: Any) -> Any:
    if handoffs := vars(line).get(_ITEMS):
        _take_over(handoffs.popleft())
    return real(line)
