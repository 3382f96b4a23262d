"""The orderings that put every conflicting pair of tasks in a given order.

The package's argument defines groups, wide and narrow accesses, lines and phases.
"""

import numpy as np

from schedproof.proofs.checker.orderings import Orderings
from schedproof.specs.numbers.jit import sized
from schedproof.specs.plan.columns import Accesses, Ints, Mode, Ragged, offsets

_WRITE = int(Mode.WRITE)
#: A group has a line for each mode, and this one, of all its wide accesses.
_ALL_WIDE = len(Mode)
#: The label of a phase of narrow accesses. A phase of wide ones has their mode.
_NARROW = len(Mode)
#: Roughly how many groups an access passes through, to judge whether compiling pays.
_USUAL_DEPTH = 4


def conflicts(accesses: Accesses, time: Ints) -> Orderings:
    """`time` gives each task's place in the order."""
    written = np.bincount(accesses.buffer, accesses.mode != Mode.READ) > 0
    rows = np.flatnonzero(written[accesses.buffer] & (accesses.start < accesses.stop))
    by_buffer_and_time = accesses.buffer[rows] * (time.max() + 1) + time[accesses.task[rows]]
    rows = rows[np.argsort(by_buffer_and_time, kind="stable")]
    by_buffer = Ragged(offsets(np.bincount(accesses.buffer[rows])), rows)
    members, starts, then, buffer = sized(_phases, _USUAL_DEPTH * len(rows))(accesses, by_buffer)
    return Orderings(Ragged(starts, members), then - 1, then, buffer)


def _phases(accesses: Accesses, by_buffer: Ragged) -> tuple[Ints, Ints, Ints, Ints]:
    """The tasks of all phases; where each phase starts among them; the phases that must follow
    the one before them; and the buffer for whose sake each of those must."""
    task, buffer, start, stop, mode = accesses
    members: list[int] = []
    starts: list[int] = []
    then: list[int] = []
    shared: list[int] = []

    def add_line(group: Ints, line: int, first_stop: int, last_start: int) -> None:
        """Adds the phases of those accesses of `group` that belong to the line."""
        previous = -1  # the label of the phase that is open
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
        if len(group) < 2 or task[group[0]] == task[group[-1]]:
            continue
        first_stop, last_start, previous_stop = stop[group[0]], start[group[0]], 0
        commute, apart = True, True
        for access in group:
            if stop[access] < first_stop:
                first_stop = stop[access]
            if start[access] > last_start:
                last_start = start[access]
            commute &= mode[access] == mode[group[0]] and mode[access] != _WRITE
            apart &= start[access] >= previous_stop
            previous_stop = stop[access]
        if commute or apart:
            continue

        lines = 1 << _ALL_WIDE  # a bit for each line that is needed
        if first_stop <= last_start:  # some accesses are narrow
            # The range that stops first lies wholly below the cut, and the one that starts last
            # wholly above it. So both parts are smaller than the group.
            cut = first_stop + (last_start - first_stop) // 2
            below, above = np.empty_like(group), np.empty_like(group)
            lines = belows = aboves = 0
            for access in group:
                if start[access] < first_stop and stop[access] > last_start:
                    lines |= (1 << _ALL_WIDE) | (1 << mode[access])
                    continue
                if start[access] < cut:
                    below[belows] = access
                    belows += 1
                if stop[access] > cut:
                    above[aboves] = access
                    aboves += 1
            groups.append(above[:aboves])
            groups.append(below[:belows])
        for line in range(_ALL_WIDE + 1):
            if lines & (1 << line):
                add_line(group, line, first_stop, last_start)
    starts.append(len(members))
    return (
        np.array(members, np.int64),
        np.array(starts, np.int64),
        np.array(then, np.int64),
        np.array(shared, np.int64),
    )
