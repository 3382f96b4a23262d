"""What the rest of the recorder needs to know of compiled regions."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

from torch._C import _current_graph_task_id

from schedproof.recorder.sites import site
from schedproof.recorder.trace import thread, trace
from schedproof.specs.recording.events import Compiled, Unmodelled

#: The functions that a real run compiles, and that could not be compiled here.
_uncompiled: set[CodeType] = set()


@contextmanager
def running_graph(*, device: bool) -> Iterator[None]:
    """With `device`, the graph was compiled for the CPU in the device's stead."""
    was = thread.in_graph, thread.cpu_means_device
    thread.in_graph, thread.cpu_means_device = True, device
    try:
        yield
    finally:
        thread.in_graph, thread.cpu_means_device = was


def note_uncompiled(code: CodeType, why: str) -> None:
    _uncompiled.add(code)
    trace.add(Compiled("uncompiled", site(), f"{code.co_name}: {why}"))


def note_functional_launch() -> None:
    """A compiler may move such a launch or its wait, and reuse its buffers.

    Any other collective either breaks the graph or is awaited at once. A backward pass does not
    show where its nodes were made, so every launch in one may belong to an uncompiled function.
    """
    if _uncompiled and not thread.in_graph and (_current_graph_task_id() != -1 or _is_called()):
        what = "a functional collective of a function that could not be compiled here"
        trace.add(Unmodelled(what, site(), possible=True))


def _is_called() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code not in _uncompiled:
        frame = frame.f_back
    return frame is not None
