"""Finds order through gates, by short chains of queue order and full waits.

Vector clocks cost a pass for every few hundred queues. This costs a few steps a task, however many
queues there are. What it does not find may still be ordered.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.jit import sized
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


def gated(run: Execution, sets: Ragged, first: Ints, then: Ints, reach: Ints) -> Mask:
    """Rows in which all of the set `first` lead to a gate that all of the set `then` follow."""
    starts, task_in = run.plan.slots
    queues = (task_in, run.slot, run.queue)
    onwards = _Direction(*queues, starts[1:] - 1, 1, run.signals, run.full_waiters)
    back = _Direction(*queues, starts[:-1], -1, run.full_waits, run.givers)
    sizes = sets.sizes()
    found = np.zeros(len(first), np.bool_)
    search = sized(_all_arrive, int((sizes[first] + sizes[then]) @ reach))
    latest, earliest = sets.values[sets.starts[first + 1] - 1], sets.values[sets.starts[then]]
    for gate, entries, exits in _guesses(run, latest, earliest):
        rows = np.flatnonzero(~found & (gate >= 0))
        rows = rows[search(onwards, sets, first[rows], entries, gate[rows], reach[rows])]
        found[rows] = search(back, sets, then[rows], exits, gate[rows], reach[rows])
        if found.all():
            break
    return found


def chained(run: Execution, first: Ints, then: Ints) -> Mask:
    """`gated`, for pairs of tasks."""
    alone = Ragged.singletons(np.arange(len(run.plan)))
    return gated(run, alone, first, then, np.full(len(first), REACH))


def _guesses(run: Execution, latest: Ints, earliest: Ints) -> Iterator[_Gates]:
    """Likely gates, from the latest task before each and the earliest one after it."""
    alone = Ragged.singletons(run.slot)
    yield _Gates(latest, alone, alone)
    for index in range(_EVENTS_TRIED):
        yield _Gates(_entry(run.signals, latest, index), run.givers, run.full_waiters)
        yield _Gates(_entry(run.full_waits, earliest, index), run.givers, run.full_waiters)
    launcher = _entry(run.givers, _entry(run.full_waits, earliest, 0), 0)
    yield _Gates(np.where(launcher >= 0, run.plan.slots.values[launcher], -1), alone, alone)


def _entry(table: Ragged, rows: Ints, index: int) -> Ints:
    """That entry of each of the rows, or -1 if the row is too short or is itself -1."""
    place = table.starts[rows] + index
    there = (rows >= 0) & (place < table.starts[rows + 1])
    entries = np.full(len(rows), -1, np.int64)
    entries[there] = table.values[place[there]]
    return entries


def _all_arrive(
    links: _Direction, sets: Ragged, origin: Ints, goals: Ragged, goal: Ints, reach: Ints
) -> Mask:
    """Rows in which each task of the set `origin` has a chain to some slot of the set `goal`."""
    met = np.empty(REACH, np.int64)  # the task, and tasks to which it has a chain

    def arrives(source: int, wanted: Ints, most: int) -> bool:
        met[0], visited, count = source, 0, 1
        while visited < count:
            task = met[visited]
            visited += 1
            slot, edge = links.slot[task], links.edge[links.queue[task]]
            nearest = np.searchsorted(wanted, min(slot, edge))
            if nearest < len(wanted) and wanted[nearest] <= max(slot, edge):
                return True
            events = links.events.values[links.events.starts[task] : links.events.starts[task + 1]]
            for event in events[: most - count]:
                slots = links.beyond.values[
                    links.beyond.starts[event] : links.beyond.starts[event + 1]
                ]
                for other in slots[: most - count]:
                    met[count] = links.task_in[other]
                    count += 1
            if slot != edge and count < most:
                met[count] = links.task_in[slot + links.step]
                count += 1
        return False

    found = np.ones(len(origin), np.bool_)
    for row in range(len(origin)):
        wanted = goals.values[goals.starts[goal[row]] : goals.starts[goal[row] + 1]]
        for source in sets.values[sets.starts[origin[row]] : sets.starts[origin[row] + 1]]:
            if not arrives(source, wanted, min(reach[row], REACH)):
                found[row] = False
                break
    return found
