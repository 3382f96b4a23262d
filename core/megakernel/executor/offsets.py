"""Where routed rows lie: ranges are packed end to end, and each is cut into tiles.

The executor runs these on ints, and the routing theorem runs the same code on symbolic integers.
"""

from schedproof.specs.numbers.integers import IntT, where


def next_start(start: IntT, rows: IntT) -> IntT:
    """Where the next range starts, after one of `rows` rows at `start`."""
    following: IntT = start + rows
    return following


def tile_rows(start: IntT, rows: IntT, tile: IntT, height: IntT) -> tuple[IntT, IntT]:
    """The first row of one tile of that range, and the row after its last. It may be empty."""
    first, stop = tile * height, (tile + 1) * height
    return start + where(first < rows, first, rows), start + where(stop < rows, stop, rows)
