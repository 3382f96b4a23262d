"""The text of the lines from which a recorded program acts.

A recording holds only their places, so they are read from the files as those are now. A saved
recording may name any file, so nothing but a small Python file is opened.
"""

from functools import cache
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.files import as_text, read_bytes
from schedproof.specs.recording.events import CallSite
from schedproof.specs.recording.recording import Recording

_MOST_BYTES = 2**22


def source_lines(recording: Recording) -> dict[str, str]:
    """By `file:line`. A line that cannot be read is left out."""
    lines_of = cache(_lines_of)
    frames = {
        frame
        for trace in recording.ranks.values()
        for event in trace.events
        if isinstance(event, CallSite)
        for frame in event.frames
    }
    return {
        f"{frame.file}:{frame.line}": lines_of(frame.file)[frame.line - 1].strip()
        for frame in frames
        if 0 < frame.line <= len(lines_of(frame.file))
    }


def _lines_of(file: str) -> list[str]:
    try:
        if not (file.endswith(".py") and Path(file).is_file()):
            return []
        text = as_text(read_bytes(Path(file), max_bytes=_MOST_BYTES), errors="replace")
    except (InputError, OSError):
        return []
    # Python ends a line at nothing else, where `splitlines` also would at a form feed.
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
