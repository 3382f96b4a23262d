"""A pipeline schedule as a table: one row for each rank, and one action in each cell."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from schedproof.specs.errors import InputError
from schedproof.specs.io.staging import replacing
from schedproof.specs.pipeline.actions import Cell, cell_text, parse_cell

Rows = Iterable[Iterable[object]] | Mapping[int, Iterable[object]]


class Objection(NamedTuple):
    """Why torch would not read a file as it is written."""

    line: int
    column: int
    cause: str
    remedy: str


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What a reader knows beyond the cells."""

    path: str = ""
    #: Each rank's line in the file, and its cells as they were read.
    lines: list[tuple[int, list[Cell]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    objections: tuple[Objection, ...] = ()
    #: The file writes B for I, and BW for B.
    older_dialect: bool = False


#: The name under which 0.2.0 pickled it.
Origin = Provenance


class PipelineSchedule:
    """`rows[rank]` lists that rank's cells as strings, such as "2F0". An idle cell is "".

    The rows may be edited in place. The constructor also takes torch's own actions, None for an
    idle cell, and a dict from rank to row. Without `microbatches`, the rows give their number.
    """

    #: What the first cells' texts mean. Parsing is the slow part, and most cells are never edited.
    _known: Mapping[str, Cell] = MappingProxyType({})

    def __init__(self, rows: Rows, *, microbatches: int | None = None) -> None:
        if microbatches is not None and (type(microbatches) is not int or microbatches < 1):
            raise InputError(f"microbatches must be a positive integer, not {microbatches!r}")
        self._fill(_parsed(rows, {}))
        self.microbatches = microbatches
        self.origin = Provenance()

    @classmethod
    def from_origin(cls, origin: Provenance) -> "PipelineSchedule":
        """For a reader, which has parsed the cells already."""
        schedule = cls([])
        schedule._fill([row for _, row in origin.lines])
        schedule.origin = origin
        return schedule

    def _fill(self, table: list[list[Cell]]) -> None:
        self.rows = [list(map(cell_text, row)) for row in table]
        texts, cells = chain.from_iterable(self.rows), chain.from_iterable(table)
        self._known = dict(zip(texts, cells, strict=True))

    def actions(self) -> list[list[Cell]]:
        """`rows`, with each cell as a tuple of (stage, kind, microbatch) named tuples."""
        return _parsed(self.rows, self._known)

    def copy(self) -> "PipelineSchedule":
        """A schedule with the same rows, which can be edited without changing this one."""
        twin = PipelineSchedule(self.rows, microbatches=self.microbatches)
        twin.origin = self.origin
        return twin

    def to_csv(self) -> str:
        """The rows as CSV text, with a line for each rank."""
        return "".join(",".join(map(cell_text, row)) + "\n" for row in self.actions())

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_csv()` to a file, which is replaced whole or not at all."""
        text = self.to_csv()
        with replacing(Path(path)) as stream:
            stream.write(text.encode())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PipelineSchedule):
            return NotImplemented
        return (self.rows, self.microbatches) == (other.rows, other.microbatches)

    def __repr__(self) -> str:
        rows = "".join(f"    {row!r},\n" for row in self.rows)
        count = f", microbatches={self.microbatches}" if self.microbatches else ""
        return f"PipelineSchedule([\n{rows}]{count})"


def _parsed(rows: Rows, known: Mapping[str, Cell]) -> list[list[Cell]]:
    if isinstance(rows, Mapping):
        if set(rows) != set(range(len(rows))):
            raise InputError(f"the ranks must count from 0, and are {list(rows)}")
        rows = [rows[rank] for rank in range(len(rows))]
    table: list[list[Cell]] = []
    for rank, row in enumerate(_listed(rows, "rows must be a list with one row for each rank")):
        table.append([])
        for index, cell in enumerate(_listed(row, f"rank {rank} must be a list of cells")):
            text = "" if cell is None else str(cell)
            try:
                table[rank].append(known.get(text) or parse_cell(text))
            except InputError as error:
                raise InputError(f"rank {rank}, column {index + 1}: {error}") from None
    return table


def _listed(value: object, demand: str) -> Iterable[object]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InputError(f"{demand}; got {type(value).__name__}")
    return value
