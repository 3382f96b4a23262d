"""The orderings that put every conflicting pair of tasks in a given order."""

import numpy as np

from schedproof.proofs.checker.jit import sized
from schedproof.proofs.checker.orderings import Orderings
from schedproof.specs.plan.columns import Accesses, Ints, Mode, Ragged, offsets

_WRITE = int(Mode.WRITE)
#: A group has a line for each mode, and this one, of all its wide accesses.
_ALL_WIDE = len(Mode)
#: The label of a phase of narrow accesses. A phase of wide ones has their mode.
_NARROW = len(Mode)
#: Roughly how many groups an access passes through, to judge whether compiling pays.
_USUAL_DEPTH = 8


def conflicts(accesses: Accesses, time: Ints) -> Orderings:
    """`time` gives each task's place in the order."""
    written = np.bincount(accesses.buffer, accesses.mode != Mode.READ) > 0
    rows = np.flatnonzero(written[accesses.buffer] & (accesses.start < accesses.stop))
    rows = rows[
        np.argsort(accesses.buffer[rows] * len(time) + time[accesses.task[rows]], kind="stable")
    ]
    by_buffer = Ragged(offsets(np.bincount(accesses.buffer[rows])), rows)
    members, starts, then, buffer = sized(_phases, _USUAL_DEPTH * len(rows))(accesses, by_buffer)
    return Orderings(Ragged(starts, members), then - 1, then, buffer)


def _phases(accesses: Accesses, by_buffer: Ragged) -> tuple[Ints, Ints, Ints, Ints]:
    """The tasks of all phases; where each phase starts among them; the phases that must follow
    the one before them; and the buffer for whose sake each of those must."""
    task, buffer, start, stop, mode = accesses
    members, starts, then, shared = [0][:0], [0][:0], [0][:0], [0][:0]  # typed, for numba

    def add_line(group: Ints, line: int, first_stop: int, last_start: int) -> None:
        previous = -1
        for access in group:
            if start[access] < first_stop and stop[access] > last_start:
                if line not in (_ALL_WIDE, mode[access]):
                    continue
                label = mode[access]
            elif line != _ALL_WIDE and (line != mode[access] or line == _WRITE):
                label = _NARROW
            else:
                continue
            if label != previous or label == _WRITE:
                if previous >= 0:
                    then.append(len(starts))
                    shared.append(buffer[access])
                starts.append(len(members))
                members.append(task[access])
            elif members[-1] != task[access]:
                members.append(task[access])
            previous = label

    groups = [
        by_buffer.values[by_buffer.starts[index] : by_buffer.starts[index + 1]]
        for index in range(len(by_buffer.starts) - 1)
    ]
    while groups:
        group = groups.pop()
        if len(group) < 2:
            continue
        first_stop, last_start, clash = stop[group[0]], start[group[0]], False
        for access in group:
            first_stop, last_start = min(first_stop, stop[access]), max(last_start, start[access])
            clash |= mode[access] == _WRITE or mode[access] != mode[group[0]]
        if not clash or task[group[0]] == task[group[-1]]:
            continue

        cut = first_stop + (last_start - first_stop) // 2
        left, right = np.empty_like(group), np.empty_like(group)
        lefts = rights = wides = wide_modes = 0
        for access in group:
            if start[access] < first_stop and stop[access] > last_start:
                wides += 1
                wide_modes |= 1 << mode[access]
                continue
            if start[access] < cut:
                left[lefts] = access
                lefts += 1
            if stop[access] > cut:
                right[rights] = access
                rights += 1
        if wides > 1:
            add_line(group, _ALL_WIDE, first_stop, last_start)
        if wides < len(group):
            for line in range(_ALL_WIDE):
                if wide_modes & 1 << line:
                    add_line(group, line, first_stop, last_start)
            groups.append(right[:rights])
            groups.append(left[:lefts])
    starts.append(len(members))
    return (
        np.array(members, np.int64),
        np.array(starts, np.int64),
        np.array(then, np.int64),
        np.array(shared, np.int64),
    )
