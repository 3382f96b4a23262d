"""Short strings on the stack, such as a metric's name. They may tell look-alike messages apart."""

import inspect
import re
import sys
from types import FrameType

from schedproof.recorder.sites import package_of

_LONGEST, _MOST = 32, 32
#: A saved recording may be passed around.
_PRIVATE = re.compile("^__|token|secret|passw|credential|api_?key", re.IGNORECASE)


def labels() -> tuple[tuple[str, str], ...]:
    """By "function.variable", from the innermost frames outside torch."""
    found: dict[str, str] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < _MOST:
        if package_of(frame.f_code.co_filename) not in (None, "torch"):
            for name, text in _strings(frame):
                found.setdefault(f"{frame.f_code.co_name}.{name}", text)
        frame = frame.f_back
    return tuple(found.items())[:_MOST]


def _strings(frame: FrameType) -> list[tuple[str, str]]:
    variables = frame.f_locals
    strings = [
        (name, value)
        for name, value in tuple(variables.items())
        if type(value) is str
        and len(value) <= _LONGEST
        and value.isprintable()
        and not _PRIVATE.search(name)
    ]
    # Before Python 3.13 a function's `f_locals` is a copy that its frame keeps. It would keep
    # tensors alive, move their frees and hide races. The three references are the frame's, ours
    # and the argument: with more, the program holds the copy too, from `locals()`.
    is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(variables) <= 3:
        variables.clear()
    return strings
