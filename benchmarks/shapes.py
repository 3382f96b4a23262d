"""Sound plans of any size, each of a shape that strains one part of the graph engine.

In all but `wide`, a task reads what a task two waits back wrote, so no one event orders the pair.
"""

import numpy as np

from schedproof import Plan


def wide(size):
    """Half of the tasks write a tile each. After one event, each of the others reads them all."""
    half = size // 2
    tile = np.arange(half)
    return Plan.from_arrays(
        2 * half,
        _queues(np.arange(2 * half) % 64),
        writes=(tile, 0, tile, tile + 1),
        signals=(tile, 0),
        waits=(half + tile, 0, half),
        reads=(half + tile, 0, 0, half),
    )


def deep(size):
    """One chain that goes round 8 queues."""
    task = np.arange(size)
    return _forest(task - 1, task % 8)


def unstructured(size):
    """Each task follows a random earlier one, in one of 64 queues at random."""
    rng = np.random.default_rng(0)
    return _forest(_random_parents(rng, size), rng.integers(64, size=size))


def many_queues(size, back=2):
    """A queue for each 10 tasks. Step by step, each waits for its neighbour on a ring."""
    task, queues = np.arange(size), size // 10
    return _forest((task // queues - 1) * queues + (task + 1) % queues, task % queues, back)


def distant_queues(size):
    """`many_queues`, but a task reads what was written eight waits back."""
    return many_queues(size, back=8)


def unstructured_queues(size):
    """`unstructured`, with a queue for each 10 tasks."""
    rng = np.random.default_rng(0)
    return _forest(_random_parents(rng, size), rng.integers(size // 10, size=size))


def partial_waits(size, queues=64):
    """Rounds of one task a queue. One counter serves all rounds, so each wait is partial."""
    task = np.arange(size // queues * queues)
    later = task[queues:]
    source = (later // queues - 1) * queues + (later + 1) % queues
    return Plan.from_arrays(
        len(task),
        _queues(task % queues),
        signals=(task, 0),
        waits=(later, 0, later // queues * queues),
        writes=(task, 0, task, task + 1),
        reads=(later, 0, source, source + 1),
    )


def partial_queues(size):
    """`partial_waits`, with a queue for each 10 tasks."""
    return partial_waits(size, size // 10)


def _random_parents(rng, size):
    return np.r_[-1, rng.integers(np.arange(1, size))]


def _forest(parent, queue, back=2):
    """Each task waits for its parent, which is earlier, or negative if there is none."""
    task = np.arange(len(parent))
    child = task[parent >= 0]
    reader = source = task
    for _ in range(back):
        kept = parent[source] >= 0
        reader, source = reader[kept], parent[source[kept]]
    return Plan.from_arrays(
        len(task),
        _queues(queue),
        signals=(task, task),
        waits=(child, parent[child], 1),
        writes=(task, 0, task, task + 1),
        reads=(reader, 0, source, source + 1),
    )


def _queues(queue):
    rows = np.split(np.argsort(queue, kind="stable"), np.cumsum(np.bincount(queue))[:-1])
    return {f"q{index}": row for index, row in enumerate(rows)}
