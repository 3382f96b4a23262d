"""What torch's own reader of CSV files refuses, of all that ours takes."""

import csv
import io
import json
import re
from collections.abc import Collection

from schedproof.specs.pipeline.schedule import Objection
from schedproof.specs.text.prose import clipped

_ACTION = r"\s*\d+[A-Z_]+\d*\s*"
#: Our reader has taken the file, so only the spelling is in question.
_SPELT = re.compile(rf"{_ACTION}|\s*\({_ACTION}(?:;{_ACTION})*\)OVERLAP_F_B\s*|\s*")
_SPELLING = "separate the cells with commas, and write each action in capitals with no space in it"


def objection_to(
    content: bytes, rank_lines: Collection[int], *, zipped: bool, communicates: bool
) -> Objection | None:
    """The first thing that keeps torch from reading the same table as we did."""
    if zipped:
        return Objection(1, 1, "it is compressed", "unpack it")
    if json.detect_encoding(content) != "utf-8":
        cause = "it starts with a byte order mark, or is in UTF-16 or UTF-32"
        return Objection(1, 1, cause, "save it as UTF-8 with no mark")
    reader = csv.reader(io.StringIO(content.decode(errors="replace"), newline=""))
    line = 1
    try:
        for cells in reader:
            if line not in rank_lines:
                cause = f"it takes line {line}, which has no action, for a rank"
                return Objection(line, 1, cause, "remove titles and empty lines")
            if found := _in_row(line, cells, communicates):
                return found
            line = reader.line_num + 1
    except csv.Error:
        return Objection(line, 1, f"it takes line {line} for one long cell", _SPELLING)
    return None


def _in_row(line: int, cells: list[str], communicates: bool) -> Objection | None:
    if not all(map(_SPELT.fullmatch, cells)):
        index = next(index for index, cell in enumerate(cells) if not _SPELT.fullmatch(cell))
        cause = f"it does not read {clipped(cells[index], 40)!r} as we do"
        return Objection(line, index + 1, cause, _SPELLING)
    if communicates and not cells[-1].strip():
        cause = f"line {line} ends with an idle cell, which compute_comms may not have"
        return Objection(line, len(cells), cause, "remove the commas at the ends of the lines")
    return None
