"""GitHub Actions' workflow commands, which it shows on the lines of a pull request."""

from collections.abc import Sequence

from schedproof.specs.text.prose import printable
from schedproof.writers.annotations import annotations
from schedproof.writers.results import SourceResult, tally


def write(results: Sequence[SourceResult], notes: Sequence[str], *, strict: bool) -> str:
    """Users' text appears only inside a command, escaped, so that it cannot be one."""
    lines = []
    for annotation in (each for result in results for each in annotations(result, strict=strict)):
        file, line = annotation.locations[0]
        title = _property(f"schedproof: {annotation.code}")
        place = f"file={_property(printable(file))},line={line},title={title}"
        level = "error" if annotation.fails else "warning"
        lines.append(f"::{level} {place}::{_data(annotation.text)}")
    lines += [f"::notice title=schedproof::{_data(printable(note))}" for note in notes]
    return "\n".join([*lines, f"schedproof: {tally(results, strict=strict)}"]) + "\n"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
