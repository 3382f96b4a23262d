"""Places and tracebacks as the script's author would see them, without the recorder's frames."""

import re
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from traceback import FrameSummary

from schedproof.recorder.orders import Escape
from schedproof.specs.text.prose import encodable

_RECORDER = Path(__file__).parents[1]
_OURS = (str(_RECORDER), "<frozen runpy>")
_STANDARD = (sysconfig.get_path("stdlib"), "<")
_ASKING = str(_RECORDER / "distributed" / "link.py"), "ask"
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def place_text(stack: Sequence[FrameSummary]) -> str:
    """On one line: the user's innermost frames, and the last one below them."""
    frames = [each for each in stack if not _is_ours(each)]
    waits = any((each.filename, each.name) == _ASKING for each in stack)
    while waits and frames and _is_standard(frames[-1]):  # the pipe to the relay
        frames.pop()
    if not frames:
        return "outside the script"
    own, *callers = [each for each in reversed(frames) if _is_users(each)][:3] or frames[-1:]
    text = f"at {own.filename}:{own.lineno} in {own.name}"
    if callers:
        text += f" (called from {', from '.join(map(_brief, callers))})"
    if frames[-1] is not own:
        text += f", via {_brief(frames[-1])}"
    return f"{text}, waiting for other ranks" if waits else text


def dumped_stack(dump: str) -> list[FrameSummary]:
    """From `faulthandler`: the thread that crashed, or else the main one, which it lists last."""
    threads = [each for each in dump.split("\n\n") if _DUMPED_FRAME.search(each)]
    if dump.startswith("Fatal"):
        threads = [each for each in threads if each.startswith("Current")] or threads
    found = _DUMPED_FRAME.findall(threads[-1]) if threads else []
    return [FrameSummary(file, int(line), name, line="") for file, line, name in reversed(found)]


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
    for frame in filter(_is_users, reversed(traceback.extract_stack())):
        return Escape(what, encodable(frame.filename), frame.lineno or 0, frame.name)
    return Escape(what)


def _brief(frame: FrameSummary) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"


def _is_ours(frame: FrameSummary) -> bool:
    return frame.filename.startswith(_OURS)


def _is_installed(frame: FrameSummary) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(frame.filename).parts)


def _is_standard(frame: FrameSummary) -> bool:
    return frame.filename.startswith(_STANDARD) and not _is_installed(frame)


def _is_users(frame: FrameSummary) -> bool:
    return not (_is_ours(frame) or _is_standard(frame) or _is_installed(frame))
