"""Where the program stands: the user's own line, and the library frames below it."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

import torch

from schedproof.recorder.trace import fresh_number, trace
from schedproof.specs.recording.events import CallSite, Frame

_OURS = str(Path(__file__).parent)
_STANDARD = sysconfig.get_path("stdlib")
_sites: dict[tuple[object, ...], int] = {}


@cache
def package_of(file: str) -> str | None:
    """Empty for the user's own code, and None for frames that say nothing to a reader."""
    parts = Path(file).parts
    if file.startswith((_OURS, "<")):
        return None
    for index, part in enumerate(parts[:-1]):
        if part in ("site-packages", "dist-packages"):
            return parts[index + 1].removesuffix(".py")
    return None if file.startswith(_STANDARD) else ""


def site() -> int:
    """The number of the caller's place. Its first use puts it in the trace."""
    places: list[tuple[CodeType, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = package_of(frame.f_code.co_filename)
        if package is not None:
            places.append((frame.f_code, frame.f_lineno))
            if not package:
                break
        frame = frame.f_back
    backward = torch._C._current_graph_task_id() != -1
    key = (backward, *places)
    if key not in _sites:
        _sites[key] = fresh_number()
        frames = tuple(
            Frame(code.co_filename, line, code.co_name, package_of(code.co_filename) or "")
            for code, line in places
        )
        trace.add(CallSite(_sites[key], frames, backward))
    return _sites[key]
