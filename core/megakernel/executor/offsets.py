"""Where routed rows lie: ranges are packed end to end, and each is cut into tiles.

The executor runs these on ints, and the routing theorem runs the same code on symbolic integers.
"""

from schedproof.specs.numbers.integers import Ints, where


def next_start(start: Ints, rows: Ints) -> Ints:
    """Where the next range starts, after one of `rows` rows at `start`."""
    following: Ints = start + rows
    return following


def tile_rows(start: Ints, rows: Ints, tile: Ints, height: Ints) -> tuple[Ints, Ints]:
    """The first row of one tile of that range, and the row after its last. It may be empty."""
    first, stop = tile * height, (tile + 1) * height
    return start + where(first < rows, first, rows), start + where(stop < rows, stop, rows)
