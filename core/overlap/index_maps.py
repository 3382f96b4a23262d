"""Sinking one node, as an index function.

`_move_wait_later` runs it on int64 arrays, and the theorems run the same code on symbolic integers.
"""

from schedproof.specs.numbers.integers import IntT, where


def sunk_position(position: IntT, old: IntT | int, new: IntT | int) -> IntT:
    """Where the node at `position` stands after the node at `old` moves down to `new` >= `old`."""
    passed = (position > old) & (position <= new)
    others: IntT = where(passed, position - 1, position)
    return where(position == old, new, others)
