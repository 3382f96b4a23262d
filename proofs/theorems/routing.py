"""Packed rows, for any routing: why one proof about logical rows serves them all.

The executor lays the ranges of a buffer end to end, one for each (expert, source), and cuts each
into tiles. By induction over the tiles in that order, those before a tile hold each row below its
first exactly once. So all tiles are disjoint and cover the buffer. `start` and `rows` are
arbitrary, so the step holds for every routing in which a range fits its tiles.
"""

from typing import NamedTuple

from schedproof.core.megakernel.executor.offsets import next_start, tile_rows
from schedproof.proofs.smt.obligations import Obligation
from schedproof.proofs.smt.symbolic import Bool, Int, as_int, below, implies, variables
from schedproof.proofs.smt.tracing import trace

start, rows, next_rows, tile, tiles, height = variables("start rows next_rows tile tiles height")
row, expert_start, sources, capacity = variables("row expert_start sources capacity")
_RANGE = [start >= 0, height >= 1, tiles >= 1, rows >= 0, rows <= tiles * height]


class _Tile(NamedTuple):
    first: Int
    stop: Int
    defined: Bool


def _tile(start: Int, rows: Int, tile: Int) -> _Tile:
    traced = trace(tile_rows, start, rows, tile, height)
    first, stop = traced.value
    return _Tile(as_int(first), as_int(stop), traced.defined)


def partition() -> list[Obligation]:
    zero, following = as_int(0), trace(next_start, start, rows)
    opening, this = _tile(zero, rows, zero), _tile(start, rows, tile)
    within, across = _tile(start, rows, tile + 1), _tile(following.value, next_rows, zero)
    any_tile, last_tile = [*_RANGE, below(tile, tiles)], [*_RANGE, tile == tiles - 1]
    holds = (this.first <= start + row) & (start + row < this.stop)
    declared = below(row, rows) & below(row - tile * height, height)
    return [
        Obligation(
            "base",
            "the first tile of the first range starts at row 0",
            _RANGE,
            opening.defined & (opening.first == 0),
        ),
        Obligation(
            "forward",
            "no tile ends before it starts",
            any_tile,
            this.defined & (this.first <= this.stop),
        ),
        Obligation(
            "next-tile",
            "the next tile of a range starts where this one ends",
            [*any_tile, tile + 1 < tiles],
            this.defined & within.defined & (within.first == this.stop),
        ),
        Obligation(
            "next-range",
            "the first tile of the next range starts where the last of this one ends",
            [*last_tile, next_rows >= 0, next_rows <= tiles * height],
            this.defined & following.defined & across.defined & (across.first == this.stop),
        ),
        Obligation(
            "covers",
            "the last tile of a range ends after all the rows routed so far",
            last_tile,
            this.defined & (this.stop == start + rows),
        ),
        Obligation(
            "as-declared",
            "a tile holds exactly the routed rows whose logical rows its task declares",
            any_tile,
            this.defined & implies(holds, declared) & implies(declared, holds),
        ),
        Obligation(
            "fits",
            "an expert's rows from one more source still fit the rows planned for that many",
            [start - expert_start <= sources * capacity, below(rows, capacity + 1)],
            following.defined & (following.value - expert_start <= (sources + 1) * capacity),
        ),
    ]
