"""Finds order through gates, by short chains of queue order and full waits.

Vector clocks cost a pass for every few hundred queues. This costs a few steps a task, however many
queues there are. What it does not find may still be ordered.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schedproof.proofs.checker.execution import Execution
from schedproof.specs.numbers.jit import sized
from schedproof.specs.plan.columns import Ints, Mask, Ragged

#: The most tasks that one search visits, nearest first.
REACH = 32
_EVENTS_TRIED = 4


class _Direction(NamedTuple):
    """The links that lead from a task to later ones, or those that lead to earlier ones."""

    task_in: Ints  # by slot
    slot: Ints  # by task
    queue: Ints  # by task
    #: The slot at which each queue ends in this direction, and the step towards it.
    edge: Ints
    step: int
    events: Ragged  # by task
    #: By event, the slots of the tasks on its far side.
    beyond: Ragged


class _Gates(NamedTuple):
    """One gate for each row, or -1. Each entry of a gate precedes, or is, each of its exits."""

    gate: Ints
    #: By gate, slots in rising order.
    entries: Ragged
    exits: Ragged


def gated(run: Execution, sets: Ragged, first: Ints, then: Ints) -> Mask:
    """Rows in which all of the set `first` lead to a gate that all of the set `then` follow."""
    starts, task_in = run.plan.slots
    onwards = _Direction(
        task_in=task_in,
        slot=run.slot,
        queue=run.queue,
        edge=starts[1:] - 1,
        step=1,
        events=run.signals,
        beyond=run.full_waiters,
    )
    back = onwards._replace(edge=starts[:-1], step=-1, events=run.full_waits, beyond=run.givers)
    sizes = sets.sizes()
    found = np.zeros(len(first), np.bool_)
    # Most searches that arrive do so at once, and the first one that does not ends its row.
    search = sized(_all_arrive, int((sizes[first] + sizes[then] + REACH).sum()))
    latest, earliest = sets.values[sets.starts[first + 1] - 1], sets.values[sets.starts[then]]
    for gate, entries, exits in _guesses(run, latest, earliest):
        if found.all():
            break
        rows = np.flatnonzero(~found & (gate >= 0))
        rows = rows[search(onwards, sets, first[rows], entries, gate[rows])]
        found[rows] = search(back, sets, then[rows], exits, gate[rows])
    return found


def chained(run: Execution, first: Ints, then: Ints) -> Mask:
    """`gated`, for pairs of tasks."""
    alone = Ragged.singletons(np.arange(len(run.plan)))
    return gated(run, alone, first, then)


def _guesses(run: Execution, latest: Ints, earliest: Ints) -> Iterator[_Gates]:
    """Likely gates, from the latest task before each and the earliest one after it."""
    alone = Ragged.singletons(run.slot)
    yield _Gates(latest, alone, alone)
    for index in range(_EVENTS_TRIED):
        yield _Gates(entry(run.signals, latest, index), run.givers, run.full_waiters)
        yield _Gates(entry(run.full_waits, earliest, index), run.givers, run.full_waiters)
    launcher = entry(run.givers, entry(run.full_waits, earliest, 0), 0)
    yield _Gates(np.where(launcher >= 0, run.plan.slots.values[launcher], -1), alone, alone)


def entry(table: Ragged, rows: Ints, index: int) -> Ints:
    """That entry of each of the rows, or -1 if the row is too short or is itself -1."""
    place = table.starts[rows] + index
    there = (rows >= 0) & (place < table.starts[rows + 1])
    entries = np.full(len(rows), -1, np.int64)
    entries[there] = table.values[place[there]]
    return entries


def _all_arrive(links: _Direction, sets: Ragged, origin: Ints, goals: Ragged, goal: Ints) -> Mask:
    """Rows in which each task of the set `origin` has a chain to some slot of the set `goal`."""
    task_in, slot_of, queue, edges, step, events, beyond = links
    met = np.empty(REACH, np.int64)  # the task, and tasks to which it has a chain

    def row(table: Ragged, index: int) -> Ints:  # numba cannot call the method
        return table.values[table.starts[index] : table.starts[index + 1]]

    def any_between(rising: Ints, least: int, most: int) -> bool:
        # numba has no `bisect`, and `searchsorted` is slow when this is interpreted.
        low, high = 0, len(rising)
        while low < high:
            middle = (low + high) // 2
            if rising[middle] < least:
                low = middle + 1
            elif rising[middle] > most:
                high = middle
            else:
                return True
        return False

    def arrives(source: int, wanted: Ints) -> bool:
        met[0], visited, count = source, 0, 1
        while visited < count:
            task = met[visited]
            visited += 1
            slot, edge = slot_of[task], edges[queue[task]]
            if any_between(wanted, min(slot, edge), max(slot, edge)):
                return True
            for event in row(events, task)[: REACH - count]:
                for other in row(beyond, event)[: REACH - count]:
                    met[count] = task_in[other]
                    count += 1
            if slot != edge and count < REACH:
                met[count] = task_in[slot + step]
                count += 1
        return False

    found = np.ones(len(origin), np.bool_)
    for index in range(len(origin)):
        for source in row(sets, origin[index]):
            if not arrives(source, row(goals, goal[index])):
                found[index] = False
                break
    return found
