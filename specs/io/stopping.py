"""What a signal to stop must wait for. Only the main thread can hold one back."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_untidy: list[Callable[[], object]] = []


@contextmanager
def tidying(tidy: Callable[[], object]) -> Iterator[None]:
    """Calls `tidy` when the block ends, or before a signal ends the process inside it."""
    with _handled([n for n in _STOPS if signal.getsignal(n) is signal.SIG_DFL], _end):
        _untidy.append(tidy)
        try:
            yield
        finally:
            try:
                tidy()
            finally:
                _untidy.remove(tidy)


@contextmanager
def uninterrupted() -> Iterator[Sequence[int]]:
    """A signal that comes during the block acts after it.

    For short work that cannot block, or work that watches the signals held so far.
    """
    held: list[int] = []
    acting = [n for n in _STOPS if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    try:
        with _handled(acting, held.append):
            yield held
    finally:
        for number in held:
            signal.raise_signal(number)


def _end(number: int) -> None:
    try:
        for tidy in _untidy[::-1]:
            tidy()
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process outlives its own signals


@contextmanager
def _handled(numbers: list[signal.Signals], handle: Callable[[int], None]) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if on_main_thread}
    try:
        for number in before:
            signal.signal(number, lambda number, _: handle(number))
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
