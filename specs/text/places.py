"""The places that a finding names, shown with their lines as a compiler shows them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import cycle, pairwise
from typing import NamedTuple

from schedproof.specs.text.columns import columns, leading, trailing, wrapped
from schedproof.specs.text.prose import clipped, counted, listed, printable

#: How many characters are kept of a marked part, and of each side of it. A row may have millions.
KEPT = 200
#: The width of an excerpt where there is no terminal to give one.
_WIDTH = 120
_NARROWEST = 24
_CUT = "..."
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
#: How a recording's findings end the name of a place inside a library.
_IN_PACKAGE = re.compile(r", in [^ ,]+,$")
#: How their sentences name one: `train.py:22 via torch/distributed/utils.py:320`.
_VIA = re.compile(r"(?<= via )([\w./-]+/)(?=[\w.-]+:\d)")
_LINE_END = re.compile(r"\r\n|\r|\n")


class Excerpt(NamedTuple):
    """One line of a file, in three parts, of which the middle one is underlined."""

    line: int
    before: str
    marked: str
    after: str
    #: Where `marked` starts in the line, if it is one of several things that may be marked there.
    start: int | None = None

    @classmethod
    def of(cls, line: int, text: str, start: int = 0, stop: int | None = None) -> "Excerpt":
        """By default it marks the whole line. Indentation is left out."""
        if stop is None:
            return cls(line, "", text.strip()[:KEPT], "")
        before, after = text[max(start - KEPT, 0) : start], text[stop : stop + KEPT]
        return cls(line, before.lstrip(), text[start:stop][:KEPT], after.rstrip(), start)


class Quote(NamedTuple):
    #: What the finding calls the thing that stands there.
    name: str
    place: str
    excerpt: Excerpt


#: A place that ends in a line and a column, with what stands there.
_Cell = tuple[str, Excerpt]


def lines_in(text: str) -> list[str]:
    """As Python, CSV and XML count them. `splitlines` would also end one at a form feed."""
    return _LINE_END.split(text)


def place_lines(
    where: Mapping[str, str], quotes: Sequence[Quote], *, most: int | None, width: int | None
) -> Iterator[str]:
    """Each place once, with all its names, and the user's own before any library's.

    `most` limits how many there are of each of the two.
    """
    quoted = {quote[:2] for quote in quotes}
    # One line may hold several things, as a plan file does that is all on one.
    names: dict[tuple[str, Excerpt | None], list[str]] = {}
    for name, place, excerpt in quotes:
        names.setdefault((place, excerpt), []).append(name)
    for name, place in where.items():
        if (name, place) not in quoted:
            names.setdefault((place, None), []).append(name)
    theirs = [key for key in names if not key[1] and _INSTALLED.match(key[0])]
    own = [key for key in names if key not in theirs]
    gutter = len(str(max((quote.excerpt.line for quote in quotes), default=0)))
    shown = [*own[:most], *theirs[:most]]
    # A cell whose name is its text needs no label, so it can share its row with others.
    cells = [(at, each) for at, each in shown if each and names[at, each] == [each.marked]]
    rows = _shared_rows(cells, _room(gutter, width))
    for key in shown:
        place, label = clipped(_short(key[0])), clipped(listed(names[key]))
        if row := next((row for row in rows if key in row), None):
            if key == next(each for each in shown if each in row):
                places = ", ".join(clipped(_short(at)) for at, _ in row)
                yield f"    {' ' * gutter}--> {printable(places)}"
                yield from _row_lines([each for _, each in row], gutter, width)
        elif key[1]:
            yield f"    {' ' * gutter}--> {printable(place)}"
            yield from _excerpt_lines(key[1], label, gutter, width)
        elif key in theirs:
            label = clipped(listed([_IN_PACKAGE.sub("", name) for name in names[key]]))
            yield from wrapped(printable(f"    in {place}: {label}"), width)
        else:
            verb = "is" if len(names[key]) == 1 else "are"
            yield from wrapped(printable(f"    {label} {verb} at {place}"), width)
    if rest := len(names) - len(shown):
        yield f"    and {counted(rest, 'more place')}"


def without_plumbing(where: Mapping[str, str], sentences: str) -> dict[str, str]:
    """Leaves out where a library only carried out the user's call, which no sentence mentions."""
    return {
        name: place
        for name, place in where.items()
        if not (_IN_PACKAGE.search(name) and _INSTALLED.match(place)) or _short(place) in sentences
    }


def without_folders(sentence: str, where: Mapping[str, str]) -> str:
    """Names a library's file without its folder, if one of the places shows that folder."""
    shown = {_short(at).rpartition("/")[0] + "/" for at in where.values() if _INSTALLED.match(at)}
    return _VIA.sub(lambda found: "" if found[1] in shown else found[1], sentence)


def _short(place: str) -> str:
    """A library's file from its package on, and the user's from the working folder on."""
    if installed := _INSTALLED.match(place):
        return place[installed.end() :]
    with suppress(OSError):  # the working folder may be gone
        return place.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109, since a place is no path
    return place


def _shared_rows(cells: Sequence[_Cell], room: int) -> list[list[_Cell]]:
    """The cells that stand near enough to each other in one line of a file to be shown at once."""
    rows: list[list[_Cell]] = []
    for cell in sorted(cells, key=lambda each: (_line_of(each[0]), each[1].start or 0)):
        if rows and _line_of(cell[0]) == _line_of(rows[-1][0][0]):
            parts = _stretch([each for _, each in (*rows[-1], cell)])
            if parts and columns("".join(parts)) <= room - 2 * len(_CUT):
                rows[-1].append(cell)
                continue
        rows.append([cell])
    return [row for row in rows if len(row) > 1]


def _line_of(place: str) -> str:
    return place.rpartition(":")[0]


def _stretch(cells: Sequence[Excerpt]) -> list[str]:
    """Each cell, and what lies between it and the next. Nothing, if some of that was not kept."""
    parts = [cells[0].marked]
    for cell, following in pairwise(cells):
        if cell.start is None or following.start is None:
            return []
        gap = following.start - cell.start - len(cell.marked)
        if not 0 <= gap < len(cell.after):
            return []
        parts += [cell.after[:gap], following.marked]
    return list(map(_escaped, parts))


def _row_lines(cells: Sequence[Excerpt], gutter: int, width: int | None) -> Iterator[str]:
    parts = _stretch(cells)
    before, marked, after = _window(
        _escaped(cells[0].before), "".join(parts), _escaped(cells[-1].after), _room(gutter, width)
    )
    yield f"    {cells[0].line:>{gutter}} | {before}{marked}{after}"
    carets = "".join(mark * columns(part) for mark, part in zip(cycle("^ "), parts))
    yield f"    {' ' * gutter} | {' ' * columns(before)}{carets}"


def _room(gutter: int, width: int | None) -> int:
    return max((width or _WIDTH) - gutter - len("     | "), _NARROWEST)


def _escaped(text: str) -> str:
    """Escapes come first, since the underline has to count what is printed."""
    return printable(text.replace("\t", " "))


def _excerpt_lines(excerpt: Excerpt, label: str, gutter: int, width: int | None) -> Iterator[str]:
    margin, room = f"    {' ' * gutter} | ", _room(gutter, width)
    before, marked, after = map(_escaped, (excerpt.before, excerpt.marked, excerpt.after))
    before, marked, after = _window(before, marked, after, room)
    yield f"    {excerpt.line:>{gutter}} | {before}{marked}{after}"
    indent, carets = columns(before), "^" * max(columns(marked), 1)
    label = printable(label)
    if label == marked.strip('"'):
        yield f"{margin}{' ' * indent}{carets}"
        return
    if indent + len(carets) + 1 + columns(label) <= room:
        yield f"{margin}{' ' * indent}{carets} {label}"
        return
    yield f"{margin}{' ' * indent}{carets}"
    indent = max(min(indent, room - columns(label)), 0)
    yield from (margin + row for row in wrapped(" " * indent + label, room))


def _window(before: str, marked: str, after: str, room: int) -> tuple[str, str, str]:
    """The marked part, and as much on each side as fits. What follows gets at least a third."""
    spare = room - columns(marked)
    if spare < len(_CUT) * (bool(before) + bool(after)):
        before = before and _CUT
        return before, leading(marked, room - len(before) - len(_CUT)), _CUT
    left = spare - min(columns(after), max(spare // 3, len(_CUT)))
    if columns(before) > left:
        before = _CUT + trailing(before, left - len(_CUT))
    right = spare - columns(before)
    if columns(after) > right:
        after = leading(after, right - len(_CUT)) + _CUT
    return before, marked, after
