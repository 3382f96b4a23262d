"""Reads torch's pipeline CSVs, also after a spreadsheet has saved them."""

import csv
import io
import re
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import islice
from pathlib import Path

from schedproof.specs.errors import InputError
from schedproof.specs.io.collector import without_gc
from schedproof.specs.io.errors import error_at
from schedproof.specs.io.files import as_text, is_gzip, read_bytes, read_head
from schedproof.specs.pipeline.actions import COMPUTE, OLD_FULL, Action, Cell, parse_cell
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.schedule import Objection, PipelineSchedule, Provenance
from schedproof.specs.pipeline.torch_reader import objection_to
from schedproof.specs.text.places import Excerpt, lines_in
from schedproof.specs.text.prose import counted

_MOST_CELLS = 1_000_000
#: A million cells fit in this several times over.
_MOST_BYTES = 2**26
_SEPARATORS = ",;\t|"
_TABLE_SUFFIXES = (".csv", ".tsv")
_FLAGS = re.ASCII | re.IGNORECASE
_WORD = re.compile(r"[^\s,;|\"()\ufeff]+")
_ACTION = re.compile(
    r"\d+(?:(?:[FBIW]|BW|(?:SEND|RECV)_[FB])\d+|UNSHARD|RESHARD|REDUCE_GRAD)|OVERLAP_F_B", _FLAGS
)
#: A cell that was meant as an action, and so belongs to no title.
_ATTEMPT = re.compile(r"\d+[A-Z_]+\d+", _FLAGS)
_BRACKETS = re.compile(r"\([^()]*\)")
_OPENING = re.compile(r"0(?:F0|UNSHARD)", _FLAGS)

_Line = tuple[int, list[Cell]]


def looks_like_pipeline(path: Path, head: bytes) -> bool:
    """Whether the cells are mostly actions, not counting a title above them."""
    lines = [_WORD.findall(line) for line in head.decode(errors="replace").splitlines()]
    # Short hashes such as 3f2 or 9b1 are actions by accident, and fill a column, not a row.
    start = next((at for at, words in enumerate(lines) if _is_row(words)), len(lines))
    if not path.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        # Prose may quote a schedule, so under another name the whole text has to be one.
        words = [word for line in lines for word in line]
        return start < len(lines) and 4 * _actions_in(words) >= 3 * len(words)
    words = [word for line in lines[start:] for word in line]
    if words and 2 * _actions_in(words) >= len(words):
        # What stands above is a title, unless it is a long table whose last row misleads.
        return start <= len(words) or any(map(_OPENING.fullmatch, words))
    # A file that is cut within its first cells, or has a column for each rank.
    first = next((line[0] for line in lines if line), "")
    return bool(_OPENING.fullmatch(first))


@without_gc()
def read_pipeline(path: Path, max_bytes: int) -> PipelineSchedule:
    if max_bytes <= _MOST_BYTES:
        content = read_bytes(path, max_bytes=max_bytes)
    else:
        content = read_head(path, _MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError(f"a pipeline schedule may have at most {_MOST_BYTES >> 20} MiB")
    # A title may be in any code page. In a cell, a replaced byte is an error like any other.
    text = as_text(content, errors="replace").replace("\ufeff", "")
    lines, notes = _rank_lines(text), []
    skipped = lines[-1][0] - len(lines) if lines else 0
    if skipped:
        notes.append(
            f"passed over {counted(skipped, 'title or empty line')}; "
            "torch's own loader takes every line for a rank"
        )
    kinds = {action.kind for _, row in lines for cell in row for action in cell}
    objections: list[Objection | None] = []
    older = bool(kinds & {"W", OLD_FULL}) and "I" not in kinds
    if older:
        remedy = "write I for each B, and then B for each BW"
        objections.append(
            Objection(*_first(lines, "W", OLD_FULL), "it is in the older dialect", remedy)
        )
        lines = [(line, [_modernised(cell) for cell in row]) for line, row in lines]
        notes.append(
            "the file has W or BW but no I, so it is in the older dialect, which torch 2.13 "
            "rejects: B is read as I, and BW as B"
        )
    elif OLD_FULL in kinds:
        raise _mixed_dialects(lines)
    origin = Provenance(path=str(path), lines=lines, notes=notes, older_dialect=older)
    schedule = PipelineSchedule.from_origin(origin)
    layout = Layout(schedule)
    if not text.endswith(("\n", "\r")):
        _check_last_row(layout)
    objections.append(
        objection_to(content, dict(lines), zipped=is_gzip(path), communicates=layout.communicates)
    )
    schedule.origin = replace(schedule.origin, objections=tuple(filter(None, objections)))
    return schedule


def cell_excerpts(text: str, places: Set[tuple[int, int]]) -> dict[tuple[int, int], Excerpt]:
    """The cells at these lines and columns, in their rows as the file spells them.

    Reading drops or moves nothing but spaces, quotes and separators, so a cell is found by counting
    the other characters. An idle cell has none, and a cell after a quoted line break is not there.
    """
    text = text.replace("\ufeff", "")
    letters = re.compile(rf'[^\s"{re.escape(_separator(text))}]')
    lines, wanted, excerpts = lines_in(text), {line for line, _ in places}, {}
    rows = {line: cells for line, cells in _records(text) if line in wanted} if places else {}
    for line, column in places:
        cells = rows.get(line, [])
        if not 0 < column <= len(cells):
            continue
        skipped = len(letters.findall("".join(cells[: column - 1])))
        size = len(letters.findall(cells[column - 1]))
        row = lines[line - 1]
        own = list(islice(letters.finditer(row), skipped, skipped + size))
        if own and len(own) == size:
            excerpts[line, column] = Excerpt.of(line, row, own[0].start(), own[-1].end())
    return excerpts


def _actions_in(words: list[str]) -> int:
    return sum(bool(_ACTION.fullmatch(word)) for word in words)


def _is_row(words: list[str]) -> bool:
    actions = _actions_in(words)
    return actions >= 2 and 2 * actions >= len(words)


def _rank_lines(text: str) -> list[_Line]:
    lines: list[_Line] = []
    for line, cells in _records(text):
        if not cells or (not lines and _is_title(cells)):
            continue
        row = []
        for column, cell in enumerate(cells, 1):
            try:
                row.append(parse_cell(cell, old=True))
            except InputError as error:
                advice = "; save the file as UTF-8" if "\ufffd" in cell else ""
                raise error_at(line, f"{error}{advice}", column=column) from None
        lines.append((line, row))
    return lines


def _is_title(cells: list[str]) -> bool:
    """A row of actions that is taken for a title leaves a gap in the stages, which is refused."""
    return not any(
        _ATTEMPT.fullmatch(cell) or _ACTION.fullmatch(cell) or _is_row(_WORD.findall(cell))
        for cell in (cell.replace(" ", "") for cell in cells)
    )


def _records(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line, and its cells without the empty ones at the end."""
    separator = _separator(text)
    # Each part of a compound costs as much as a cell.
    parts = sum(map(text.count, {separator, ";"}))
    if parts + max(text.count("\n"), text.count("\r")) > _MOST_CELLS:
        raise InputError(f"a pipeline schedule may have at most {_MOST_CELLS:,} cells")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for pieces in reader:
            cells = [cell.strip() for cell in _rejoined(pieces, separator)]
            while cells and not cells[-1]:
                cells.pop()
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise error_at(line, f"this is no CSV ({error})") from None


def _separator(text: str) -> str:
    """The most frequent one in the rows of actions. Compounds hold semicolons of their own."""
    sample = text[: 2**16].splitlines()
    rows = "".join(line for line in sample if _is_row(_WORD.findall(line))) or "".join(sample)
    rows = _BRACKETS.sub("", rows)
    best = max(_SEPARATORS, key=rows.count)
    return " " if best not in rows and " " in rows else best


def _rejoined(pieces: list[str], separator: str) -> Iterator[str]:
    """Mends a compound that was split at its own semicolon, for want of quotes."""
    parts: list[str] = []
    for piece in pieces:
        parts.append(piece)
        if separator not in "; " or not parts[0].startswith("(") or ")" in piece:
            yield separator.join(parts)
            parts = []
    if parts:
        yield separator.join(parts)


def _modernised(cell: Cell) -> Cell:
    kinds = {"B": "I", OLD_FULL: "B"}
    return tuple(action._replace(kind=kinds.get(action.kind, action.kind)) for action in cell)


def _first(lines: list[_Line], *kinds: str) -> tuple[int, int]:
    """The line and column of the first action of one of these kinds."""
    return next(
        (line, column)
        for line, row in lines
        for column, cell in enumerate(row, 1)
        if any(action.kind in kinds for action in cell)
    )


def _mixed_dialects(lines: list[_Line]) -> InputError:
    line, column = _first(lines, OLD_FULL)
    cause = (
        "BW belongs to the older dialect, but the file also has I actions; "
        "write B for a full backward"
    )
    return error_at(line, cause, column=column)


def _check_last_row(layout: Layout) -> None:
    """Rows close with optional actions, so a cut among those would lose no task."""
    *others, last = ([action for cell in row for action in cell] for row in layout.rows)
    if not others or any(row[-1].kind not in ("REDUCE_GRAD", "RESHARD") for row in others):
        return
    for kind in ("REDUCE_GRAD", "RESHARD"):
        closed = [_closes_every_stage(row, kind) for row in (*others, last)]
        if all(closed[:-1]) and not closed[-1]:
            raise layout.error(
                (len(others), len(layout.rows[-1]) - 1),
                "the file looks cut, "
                f"since it stops in mid-line without the {kind} that closes every other rank's "
                "stages; if it is whole, end it with a line break",
            )


def _closes_every_stage(row: list[Action], kind: str) -> bool:
    closed = {a.stage: a.kind == kind for a in row if a.kind == kind or a.kind in COMPUTE}
    return all(closed.values())
