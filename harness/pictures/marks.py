"""What is drawn for a finding: the bars that it names, and the links between them.

The links of a wait cycle are read from the plan, so one that does not hold is not drawn.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from schedproof.pictures.layout import Layout, State
from schedproof.specs.fx.records import TRANSFER
from schedproof.specs.plan.columns import Mode
from schedproof.specs.report import Finding

_MOST_BARS = 200
_VERBS = {
    "race": "races with",
    "broken-dependency": "must precede",
    "mismatched-message": "does not match",
}


class Link(NamedTuple):
    source: int
    target: int
    #: Completes "the source ... the target".
    verb: str


class Marks(NamedTuple):
    bars: list[int]
    links: list[Link]


def marks_of(finding: Finding, layout: Layout) -> Marks:
    named = [layout.bars_of(name) for name in finding.tasks]
    either = [layout.bars_of(name) + layout.bars_of(name + TRANSFER) for name in finding.tasks]
    bars = [bar for each in named for bar in each]
    links = []
    if finding.code == "deadlock":
        stopped = [bar for each in either for bar in each if layout.state[bar] == State.STOPPED]
        links = list(_cycle(layout, list(dict.fromkeys(stopped))))
        bars += stopped
    elif finding.code in _VERBS and len(named) == 2 and all(named):
        conflicts = ((a, b) for a, b in product(*either) if _conflict(layout, a, b))
        first, second = named[0][0], named[1][0]
        if finding.code != "mismatched-message":  # it is the launch that posts
            first, second = next(conflicts, (first, second))
        links = [Link(first, second, _VERBS[finding.code])]
    ends = [bar for link in links for bar in link[:2]]
    return Marks(list(dict.fromkeys(bars[:_MOST_BARS] + ends)), links)


def _conflict(layout: Layout, first: int, second: int) -> bool:
    table = layout.plan.accesses
    ours, theirs = (
        np.arange(*np.searchsorted(table.task, [task, task + 1]))
        for task in layout.task[[first, second]]
    )
    return first != second and any(
        (
            (table.buffer[theirs] == table.buffer[a])
            & (table.start[theirs] < table.stop[a])
            & (table.stop[theirs] > table.start[a])
            & ((table.mode[theirs] != table.mode[a]) | (table.mode[a] == Mode.WRITE))
        ).any()
        for a in ours
    )


def _cycle(layout: Layout, stopped: list[int]) -> Iterator[Link]:
    """From each stopped task to one that owes it a signal, and on to what holds that one up."""
    plan = layout.plan
    signals, waits = plan.signals, plan.waits
    runs = np.bincount(layout.task[layout.state == State.RUNS], minlength=len(plan))
    counter = np.bincount(signals.event, runs[signals.task], len(plan.events))
    supply = np.bincount(signals.event, minlength=len(plan.events))
    stuck = np.flatnonzero(np.isin(layout.state, [State.STOPPED, State.BEHIND]))
    head = {int(layout.row[bar]): bar for bar in stopped}
    for index, bar in enumerate(stopped):
        own = waits.task == layout.task[bar]
        events, counts = waits.event[own], waits.threshold[own]
        if (counts > supply[events]).any():  # it starves, whatever the others do
            continue
        signallers = signals.task[np.isin(signals.event, events[counter[events] < counts])]
        owing = stuck[np.isin(layout.task[stuck], signallers)]
        # The finding lists a cycle in order, so the next task's queue is tried first.
        for blocker in stopped[index + 1 :] + stopped[: index + 1]:
            row = int(layout.row[blocker])
            if len(there := owing[layout.row[owing] == row]):
                yield Link(bar, int(there[0]), "waits for")
                if there[0] != head[row]:
                    yield Link(int(there[0]), head[row], "stands behind")
                break
