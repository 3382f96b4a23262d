"""Markdown that GitHub and MkDocs show alike."""

import re
from collections.abc import Iterable, Sequence


def escaped(text: str) -> str:
    """Help texts and docstrings are plain text, apart from their `code`."""
    entities = {"<": "&lt;", "*": r"\*"}
    return re.sub(r"`[^`]*`|[<*]", lambda found: entities.get(found[0], found[0]), text)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
