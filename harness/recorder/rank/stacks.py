"""Stacks and tracebacks as the script's author would see them, without the recorder's frames."""

import sysconfig
import traceback
from pathlib import Path
from types import FrameType

from schedproof.recorder.orders import Escape

_OURS = (str(Path(__file__).parents[1]), "<frozen runpy>")
_LIBRARIES = (*_OURS, "<", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def stack_text(frame: FrameType | None) -> str:
    frames = [each for each in traceback.extract_stack(frame) if not _is_ours(each)]
    users = [index for index, each in enumerate(frames) if _is_users(each)]
    # The user's innermost line matters most, however deep the library is below it.
    kept = [each for i, each in enumerate(frames) if i in users[-3:] or i >= len(frames) - 3]
    return "".join(traceback.format_list(kept)).rstrip()


def traceback_text(error: BaseException) -> str:
    """Frames of the recorder that come last stay, since the fault may be its own."""
    summary = traceback.TracebackException.from_exception(error)
    theirs = [index for index, each in enumerate(summary.stack) if not _is_ours(each)]
    last = theirs[-1] if theirs else len(summary.stack)
    summary.stack[:] = [
        each for index, each in enumerate(summary.stack) if index > last or not _is_ours(each)
    ]
    return "".join(summary.format()).rstrip()


def escape_here(what: str) -> Escape:
    for frame in reversed(traceback.extract_stack()):
        if _is_users(frame):
            return Escape(what, frame.filename, frame.lineno or 0, frame.name)
    return Escape(what)


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_OURS)


def _is_users(frame: traceback.FrameSummary) -> bool:
    return not frame.filename.startswith(_LIBRARIES)
