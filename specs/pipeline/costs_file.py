"""Reads a pipeline's costs from JSON, or from a table with a row for each stage."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import TypeAlias

from schedproof.specs.errors import InputError
from schedproof.specs.io.errors import error_at, naming
from schedproof.specs.io.files import as_text, read_head
from schedproof.specs.io.json_text import refuse_deep_nesting, refuse_repeated_keys
from schedproof.specs.pipeline.costs import PARTS, PipelineCosts, checked_cost
from schedproof.specs.text.prose import clipped, counted, listed

CostsOrPath: TypeAlias = PipelineCosts | str | os.PathLike[str]

_MOST_BYTES = 2**22
#: A comma comes last, since with any of the others it may be a decimal comma.
_SEPARATORS = "\t;|,"
_COLUMNS = {
    **dict.fromkeys(("f", "fwd", "forward"), "F"),
    **dict.fromkeys(("i", "input", "backward input"), "I"),
    **dict.fromkeys(("w", "weight", "backward weight"), "W"),
    "stage": "stage",
    "transfer": "transfer",
    # These are passed over. Any other column of numbers is refused: it may be meant as a cost.
    "rank": "rank",
    "layers": "layers",
    "": "index",  # pandas gives it no name
}
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_UNIT = re.compile(r" *[(\[]([^()\[\]]*)[)\]]$")
_LOOSE_TRANSFER = re.compile(r"transfer\b[^\d]{0,20}\d[\d.]* ?\w{0,3}", re.I)
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf)", re.ASCII | re.I)

_NumberedRow = tuple[int, list[str]]


def costs_of(costs: CostsOrPath) -> PipelineCosts:
    """For an argument that may be the costs or their file."""
    if isinstance(costs, PipelineCosts):
        return costs
    if not isinstance(costs, str | os.PathLike):
        raise InputError(f"costs must be a PipelineCosts or a path, not {type(costs).__name__}")
    if not costs or "\0" in str(costs):
        raise InputError(f"costs: {costs!r} is no path")
    return read_costs(Path(costs))


def read_costs(path: Path) -> PipelineCosts:
    """Its errors name the file."""
    with naming(path):
        content = read_head(path, _MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InputError(f"a costs file may have at most {_MOST_BYTES >> 20} MiB")
        text = as_text(content).replace("\ufeff", "")
        if not text.strip():
            raise InputError("the file is empty")
        is_json = text.lstrip()[0] in "{[" or '"stages":' in text
        stages, transfer = _json(text) if is_json else _table(text)
        return PipelineCosts(stages, transfer=transfer, path=str(path))


def _json(text: str) -> tuple[list[list[float]], float]:
    """Python's parser takes the NaN that Python writes, so that the error can name its stage."""
    refuse_deep_nesting(text)
    try:
        content = json.loads(text, parse_int=_number)
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON ({error.msg})"
        raise error_at(error.lineno, cause, column=error.colno) from None
    refuse_repeated_keys(text)
    if not isinstance(content, dict) or "stages" not in content:
        raise InputError('a costs file is {"stages": [[F, I, W], ...], "transfer": T}')
    if unknown := [key for key in content if key not in ("stages", "transfer")]:
        raise InputError(f"the keys are stages and transfer, not {clipped(unknown[0], 40)!r}")
    return content["stages"], content.get("transfer", 0)


def _number(text: str) -> float:
    """A whole number stays whole. `float` takes any number of digits, and `int` does not."""
    number = float(text)
    return int(number) if number.is_integer() and text.lstrip("+-").isdigit() else number


def _table(text: str) -> tuple[list[list[float]], float]:
    records = _records(text)
    transfers = [(line, cells) for line, cells in records if cells[0].lower() == "transfer"]
    transfers = [(line, cells) for line, cells in transfers if any(map(_is_number, cells))]
    lines = {line for line, _ in transfers}
    columns, rows = _columns([record for record in records if record[0] not in lines])
    #: Each cell that gives the transfer, with its line and column.
    given = [
        (line, column, cell)
        for line, cells in transfers
        for column, cell in enumerate(cells[1:], 2)
        if cell
    ]
    stages: dict[float, list[float]] = {}
    least = 1 + max(at for at, name in enumerate(columns) if name in ("stage", *PARTS))
    for position, (line, cells) in enumerate(rows):
        if not least <= len(cells) <= len(columns):
            cause = (
                f"the row has {counted(len(cells), 'cell')}, and needs {listed(columns, most=8)}"
            )
            raise error_at(line, cause)
        row = {
            name: (line, column, cell)
            for column, (name, cell) in enumerate(zip(columns, cells, strict=False), 1)
        }
        stage = _cost(*row["stage"], "the stage") if "stage" in row else position
        if stage in stages or stage % 1 or stage >= len(rows):
            fault = "is repeated" if stage in stages else "is out of range"
            cause = f"stage {stage:g} {fault}; the rows are for the stages 0 to {len(rows) - 1:,}"
            raise error_at(line, cause, column=row["stage"][1])
        stages[stage] = [_cost(*row[part], f"stage {stage:g}'s {part}") for part in PARTS]
        if "transfer" in row and row["transfer"][2]:
            given.append(row["transfer"])
    return [stages[stage] for stage in sorted(stages)], _one_transfer(sorted(given))


def _one_transfer(given: list[tuple[int, int, str]]) -> float:
    times = [_cost(*cell, "transfer") for cell in given]
    for (line, column, _), time in zip(given, times, strict=True):
        if time != times[0]:
            cause = f"line {given[0][0]} gives another transfer, and a pipeline has only one"
            raise error_at(line, cause, column=column)
    return times[0] if times else 0


def _records(text: str) -> list[_NumberedRow]:
    """Each record that is no comment, with its line, and without the empty cells at its end."""
    lines = [
        "\n" if line.lstrip().startswith("#") else line for line in io.StringIO(text, newline=None)
    ]
    # A title may hold any mark, so the last row decides.
    last = next((line.strip(" \n") for line in reversed(lines) if line.strip()), "")
    separator = next((mark for mark in _SEPARATORS if mark in last), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    records = []
    try:
        for pieces in reader:
            cells = [piece.strip() for piece in pieces]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                records.append((reader.line_num, cells))
    except csv.Error as error:
        raise error_at(reader.line_num, f"this is no CSV ({error})") from None
    return _with_points(records, separator)


def _with_points(records: list[_NumberedRow], separator: str) -> list[_NumberedRow]:
    """Reads decimal commas. The other numbers tell whether the mark of 1.200 is a decimal one."""
    if separator == ",":
        return records
    numbers = {cell for _, cells in records for cell in cells if _is_number(cell.replace(",", "."))}
    plain = "".join(cell for cell in numbers if not _GROUPED.fullmatch(cell))
    decimal = {".", ","}.intersection(plain) or {"," if separator == ";" else "."}
    for line, cells in records:
        for column, cell in enumerate(cells, 1):
            if (grouped := _GROUPED.fullmatch(cell)) and {grouped[1]} != decimal:
                whole = cell.replace(grouped[1], "")
                cause = f"{cell} may be thousands or a fraction; write {whole} or {cell}0"
                raise error_at(line, cause, column=column)
    return [
        (line, [cell.replace(",", ".") if cell in numbers else cell for cell in cells])
        for line, cells in records
    ]


def _columns(records: list[_NumberedRow]) -> tuple[list[str], list[_NumberedRow]]:
    """What each column holds, and the rows of the stages. Titles may stand above a header."""
    start = next((at for at, (_, cells) in enumerate(records) if any(map(_is_number, cells))), None)
    if start is None:
        raise InputError("the file has no costs; it needs a row of F, I and W for each stage")
    for line, cells in records[:start]:
        # Passed over as a title, it would leave the transfer at 0.
        if _LOOSE_TRANSFER.fullmatch(" ".join(cells)):
            raise error_at(line, "give the transfer as two cells, the word and a bare number")
    rows = records[start:]
    if start and len(records[start - 1][1]) > 1:
        return _header(*records[start - 1], rows), rows
    # Four bare numbers may as well end in a transfer, but then they do not count from 0.
    return ["stage", *PARTS] if len(rows[0][1]) > len(PARTS) else list(PARTS), rows


def _header(line: int, cells: list[str], rows: list[_NumberedRow]) -> list[str]:
    numeric = {at for _, row in rows for at, cell in enumerate(row, 1) if _is_number(cell)}
    columns: list[str] = []
    for column, cell in enumerate(cells, 1):
        name = _COLUMNS.get(_UNIT.sub("", cell[:80]).lower().replace("_", " "))
        if name in (None, "index") and column not in numeric:
            columns.append("text")
            continue
        if name is None:
            cause = f"the columns are stage, F, I, W and transfer, not {clipped(cell, 40)!r}"
            if cell.lower() in ("b", "backward"):
                cause += (
                    "; name it I if it is the input gradient alone, and if no backward is split, "
                    "give its time as I, and 0 as W"
                )
            raise error_at(line, cause, column=column)
        if name in columns:
            raise error_at(line, f"the column {name} is repeated", column=column)
        columns.append(name)
    if "stage" not in columns:
        columns = ["stage" if name == "index" else name for name in columns]
    if missing := [part for part in PARTS if part not in columns]:
        raise error_at(line, f"the header has no column {missing[0]}")
    if len({unit[1] for cell in cells if (unit := _UNIT.search(cell[:80]))}) > 1:
        raise error_at(line, "the columns have different units; give all costs in one")
    return columns


def _is_number(cell: str) -> bool:
    return len(cell) < 500 and bool(_NUMBER.fullmatch(cell))


def _cost(line: int, column: int, cell: str, name: str) -> float:
    try:
        return checked_cost(_number(cell) if _is_number(cell) else cell, name)
    except InputError as error:
        raise error_at(line, str(error), column=column) from None
