"""The text of the lines from which a recorded program acts.

A recording holds only their places, so they are read from the files as those are now. They may
have been edited since, and a recording from someone else may name any file. A line is therefore
quoted only from a small Python file in the working directory that is no newer than the recording,
and only if it is code of the function that the recording names.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from schedproof.specs.errors import InputError
from schedproof.specs.io.files import as_text, read_bytes
from schedproof.specs.recording.events import CallSite
from schedproof.specs.recording.recording import Recording
from schedproof.specs.text.places import lines_in

_MOST_BYTES = 2**22


def source_lines(recording: Recording) -> dict[str, str]:
    """By `file:line`, for the user's own code. A line that is in doubt is left out."""
    frames = {
        frame
        for trace in recording.ranks.values()
        for event in trace.events
        if isinstance(event, CallSite)
        for frame in event.frames
        if not frame.package
    }
    code = {file: _code_of(file, recording.made_at) for file in {each.file for each in frames}}
    return {
        f"{frame.file}:{frame.line}": text
        for frame in frames
        if (text := code[frame.file].get((frame.function, frame.line)))
    }


def _code_of(file: str, made_at: float) -> dict[tuple[str, int], str]:
    """The text of each line of code, by its function and its number. Nothing is run."""
    try:
        path = Path(file).resolve()
        is_ours = path.suffix == ".py" and path.is_relative_to(Path.cwd()) and path.is_file()
        if not is_ours or path.stat().st_mtime > made_at:
            return {}
        text = as_text(read_bytes(path, max_bytes=_MOST_BYTES), errors="replace")
        lines = lines_in(text)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = compile("\n".join(lines), file, "exec", dont_inherit=True)
    except (InputError, OSError, RuntimeError, SyntaxError, ValueError):
        return {}
    return {(function, line): lines[line - 1].strip() for function, line in _places(module)}


def _places(code: CodeType) -> Iterator[tuple[str, int]]:
    yield from ((code.co_name, line) for _, _, line in code.co_lines() if line)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _places(constant)
