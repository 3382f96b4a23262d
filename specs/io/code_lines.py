"""The text of the lines from which a program acted, for a record that holds only their places.

They are read from the files as those are now. They may have been edited since, and a record from
someone else may name any file. A line is therefore quoted only from a small Python file in the
working directory that is no newer than the record, and only if it is code of the function that the
record names. If the record puts a function at a line that is not that function's, the file is not
the one that ran, and none of it is quoted.
"""

import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from types import CodeType

from schedproof.specs.errors import InputError
from schedproof.specs.io.files import as_text, read_bytes
from schedproof.specs.text.places import lines_in

_MOST_BYTES = 2**22


def code_lines(frames: Collection[tuple[str, str, int]], made_at: float) -> dict[str, str]:
    """By `file:line`, for frames of a file, a function and a line. What is in doubt is left out."""
    code = {file: _code_of(file, made_at) for file in {file for file, _, _ in frames}}
    functions = {(file, function) for file, places in code.items() for function, _ in places}
    # Line 0 is no line, and a compiler may give a part of a function a name of its own.
    others = {
        file
        for file, function, line in frames
        if line and (file, function) in functions and (function, line) not in code[file]
    }
    return {
        f"{file}:{line}": text
        for file, function, line in frames
        if file not in others and (text := code[file].get((function, line)))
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
    except (InputError, MemoryError, OSError, RuntimeError, SyntaxError, ValueError):
        return {}
    return {(function, line): lines[line - 1].strip() for function, line in _places(module)}


def _places(code: CodeType) -> Iterator[tuple[str, int]]:
    yield from ((code.co_name, line) for _, _, line in code.co_lines() if line)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _places(constant)
