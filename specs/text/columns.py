"""Text by the columns that it takes in a terminal, where some characters take two, or none."""

import re
from collections.abc import Iterator


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # most reports are ASCII, and need not wait for it

    return cell_len(text)


def leading(text: str, room: int) -> str:
    """As much of the start of `text` as fits."""
    text = text[: max(room, 0)]
    while text and columns(text) > room:
        text = text[:-1]
    return text


def trailing(text: str, room: int) -> str:
    return leading(text[::-1], room)[::-1]


def wrapped(line: str, width: int | None) -> Iterator[str]:
    """Further rows are indented by two more. A word is never split, since it may be a path."""
    if width is None or columns(line) <= width:
        yield line
        return
    indent = " " * (len(line) - len(line.lstrip(" ")) + 2)
    row = ""
    for word in re.findall(r" *[^ ]+", line):
        if row and columns(row + word) > width:
            yield row
            row, word = indent, word.lstrip(" ")
        row += word
    yield row
