"""The pages that are generated from the code. They are committed, so that they read as files."""

from collections.abc import Callable, Iterable
from pathlib import Path

from manual import api, codes, commands

_FOLDER = Path(__file__).resolve().parents[1] / "docs" / "reference"
_NOTICE = "<!-- Generated from the code. Edit the source, and then run `make reference`. -->"

#: Each page, with the function that gives its paragraphs.
GENERATED: dict[Path, Callable[[], Iterable[str]]] = {
    _FOLDER / "api.md": api.paragraphs,
    _FOLDER / "codes.md": codes.paragraphs,
    _FOLDER / "commands.md": commands.paragraphs,
}


def text_of(page: Path) -> str:
    return "\n\n".join([*filter(None, GENERATED[page]()), _NOTICE]) + "\n"
