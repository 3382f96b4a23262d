"""Compact lowering as index functions: how many tasks there are, and which rows each takes.

The planner and the executor run these on ints, and the theorems run the same code on symbolic
integers.
"""

from schedproof.specs.numbers.integers import IntT, where


def transfer_tasks(tokens: IntT, tile: IntT, ranks: IntT, workers: IntT) -> IntT:
    """The tasks of one (peer, expert): just enough that an expert's occupy every vector worker."""
    return _between(1, tokens // tile, _divided_up(workers, ranks))


def activation_tasks(rows: IntT, tile: IntT, workers: IntT) -> IntT:
    """The tasks of an expert that can receive `rows`: one for each vector worker."""
    return _between(1, rows // tile, workers)


def piece_rows(start: IntT, rows: IntT, piece: IntT, pieces: IntT) -> tuple[IntT, IntT]:
    """The first row of one piece of a range, and the row after its last.

    The height is rounded up, so the last pieces may be short or empty: 5 rows are 2, 2, 1 and 0.
    """
    height = _divided_up(rows, pieces)
    return start + _least(piece * height, rows), start + _least((piece + 1) * height, rows)


def turns(rows: IntT, height: IntT, task: IntT, tasks: IntT) -> IntT:
    """How many tiles of an expert's `rows` one of its activation tasks takes."""
    return _divided_up(_divided_up(rows, height) - task, tasks)


def strided_tile(task: IntT, turn: IntT, tasks: IntT) -> IntT:
    """The tile that the task takes at one of its turns."""
    tile: IntT = task + turn * tasks
    return tile


def first_position(worker: IntT, length: IntT) -> IntT:
    """Where a worker starts in a queue that all share. With too few tasks, that is the end."""
    return _least(worker, length)


def _divided_up(number: IntT, divisor: IntT) -> IntT:
    quotient: IntT = (number + divisor - 1) // divisor
    return quotient


def _least(one: IntT, other: IntT) -> IntT:
    return where(one < other, one, other)


def _between(least: int, most: IntT, wanted: IntT) -> IntT:
    """`wanted`, held to `most`. Where the two bounds cross, `least` wins."""
    return where(most < least, least, _least(wanted, most))
