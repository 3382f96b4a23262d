"""Progress on standard error. Quick work shows none."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from schedproof.cli.streams import is_terminal, write_error
from schedproof.specs.text.prose import printable

Announce = Callable[[str], None]

#: A log gets a line at most this often.
_LOG_SECONDS = 2.0
#: A terminal's display starts after this long, since importing rich would slow a small check.
_DISPLAY_SECONDS = 0.5


def progress(steps: int | None = None) -> AbstractContextManager[Announce]:
    """Gives a function to call with each step. `steps` is their number, if it is known."""
    return _display(steps) if is_terminal(sys.stderr) else nullcontext(_log())


def _log() -> Announce:
    start = shown = time.monotonic()

    def log(step: str) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _LOG_SECONDS:
            shown = time.monotonic()
            write_error(f"[{shown - start:.0f} s] {printable(step)}\n")

    return log


@contextmanager
def _display(steps: int | None) -> Iterator[Announce]:
    begun: list[str] = []
    ended = threading.Event()

    def draw() -> None:
        if ended.wait(_DISPLAY_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
            console.show_cursor()  # Ctrl-C would leave it hidden
            task = bar.add_task("", total=steps)
            while not ended.wait(0.1):
                done = min(len(begun), steps or 1) - 1
                step = printable(begun[-1]) if begun else ""
                bar.update(task, completed=max(done, 0), description=step, refresh=True)

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield begun.append
    finally:
        ended.set()
        drawer.join()
