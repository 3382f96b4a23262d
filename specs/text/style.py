"""How much a text report says, how wide it is, and in which colours."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from schedproof.specs.text.columns import wrapped
from schedproof.specs.text.places import Quote, place_lines
from schedproof.specs.text.prose import clipped, printable

LONGEST_LINE = 1000
_PLACES_SHOWN = 4
_COLOURS = {"proved": "green", "refuted": "red", "unknown": "yellow"}


@dataclass(frozen=True, kw_only=True)
class Style:
    """Its methods escape what they are given. Only the output of `colour` is not escaped."""

    verbose: bool = False
    #: None leaves each sentence on one line, for a log or for grep.
    width: int | None = None
    #: Writes some words in the colour of this name.
    colour: Callable[[str, str], str] = lambda words, name: words
    #: What gives this reader all that the short form leaves out.
    everything: str = "-v"

    def paint(self, verdict: str) -> str:
        return self.colour(str(verdict), _COLOURS[verdict])

    def rows(self, lines: Iterable[str]) -> list[str]:
        """Escapes again after wrapping, which may bring a runner's `::` to the start of a row."""
        escaped = (printable(clipped(line, LONGEST_LINE)) for line in lines)
        return [printable(row) for line in escaped for row in wrapped(line, self.width)]

    def heading(self, title: str, message: str, *, fault: bool) -> list[str]:
        first, *others = self.rows([f"  {title}: {message}"])
        return [first.replace(title, self.colour(title, "red" if fault else "yellow"), 1), *others]

    def places(self, where: Mapping[str, str], quotes: Sequence[Quote]) -> list[str]:
        most = None if self.verbose else _PLACES_SHOWN
        return list(map(printable, place_lines(where, quotes, most=most, width=self.width)))
