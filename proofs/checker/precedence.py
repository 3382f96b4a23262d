"""Whether a precedes b, for many pairs at once, in a plan that does not deadlock.

The greedy run, short chains, vector clocks and held-back runs each take what is still open.
"""

import math
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schedproof.proofs.checker.chains import chained
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.relays import relayed
from schedproof.proofs.problem import Undecided
from schedproof.specs.numbers.jit import sized
from schedproof.specs.plan.columns import Ints, Mask, Ragged

#: Queues above which a search for short chains first is quicker than the sweeps that it saves.
CHAINS_ABOVE = 1024
#: Queues per sweep, unless the clocks would then have more than `_CLOCK_CELLS` cells.
CLOCK_WIDTH = 256
_CLOCK_CELLS = 2**26
#: Steps spent on counting further faults, once one has settled the verdict.
_COUNTING_WORK = 2 * 10**7
#: Work below this is never cut short, so that a small plan's verdict cannot depend on load.
_UNTIMED_WORK = 10**7
OUT_OF_TIME = "graph ran out of time; --timeout raises the limit"


class _Links(NamedTuple):
    """The columns of an `Execution` along which clocks pass."""

    queue: Ints
    slot: Ints
    full_waits: Ragged
    signals: Ragged


class _Clocks(NamedTuple):
    """A clock has a column for each watched queue. That holds one more than the slot of the
    queue's last task that is known to have finished, or 0."""

    #: By queue: its column, or -1 if it is not watched.
    column: Ints
    of_queue: NDArray[np.int32]
    of_event: NDArray[np.int32]


def unordered(run: Execution, first: Ints, then: Ints, deadline: float) -> Ints:
    """Rows whose `first` neither is nor precedes their `then`: at least one, if there are any."""
    same_queue = run.queue[first] == run.queue[then]
    refuted = run.time[first] > run.time[then]
    rows = np.flatnonzero(~same_queue & ~refuted)
    if run.from_windows:
        rows = rows[~relayed(run, first[rows], then[rows])]
    if np.count_nonzero(run.plan.slots.sizes()) > CHAINS_ABOVE:
        rows = rows[~chained(run, first[rows], then[rows])]
    rows = rows[~_clocks_order(run, first[rows], then[rows], deadline)]
    if not run.has_partial_waits:
        refuted[rows] = True
        return np.flatnonzero(refuted)

    queues, column = np.unique(run.queue[first[rows]], return_inverse=True)
    suspects = Ragged.grouped(column, rows, len(queues))
    settled = bool(refuted.any())
    for done, queue in enumerate(queues.tolist()):
        if settled and done * run.work > _COUNTING_WORK:
            break
        if not settled:
            check_time(done * run.work, deadline)
        rows = suspects.row(done)
        preceding = run.held_back(queue, runs=len(queues))
        refuted[rows] = preceding[then[rows]] <= run.place(first[rows])
        settled = settled or bool(refuted[rows].any())
    return np.flatnonzero(refuted)


def _clocks_order(run: Execution, first: Ints, then: Ints, deadline: float) -> Mask:
    """The pairs that some chain orders. Each sweep watches some of the queues of `first`."""
    queues, events = len(run.plan.queue_names), run.events
    sources, source = np.unique(run.queue[first], return_inverse=True)
    width = max(1, min(len(sources), CLOCK_WIDTH, _CLOCK_CELLS // (queues + events)))
    sweeps = math.ceil(len(sources) / width)
    by_time = np.argsort(run.time[then], kind="stable")
    questions = Ragged.grouped(source[by_time] // width, by_time, sweeps)
    ordered = np.zeros(len(first), np.bool_)
    links = _Links(run.queue, run.slot, run.full_waits, run.signals)
    kernel = sized(_sweep, run.work * sweeps + len(first))
    for sweep in range(sweeps):
        check_time(sweep * run.work, deadline)
        rows, watched = questions.row(sweep), sources[sweep * width : (sweep + 1) * width]
        column = np.full(queues, -1, np.int64)
        column[watched] = np.arange(len(watched))
        clocks = _Clocks(
            column, np.zeros((queues, width), np.int32), np.zeros((events, width), np.int32)
        )
        window = run.order[run.time[first[rows]].min() : run.time[then[rows[-1]]] + 1]
        ordered[rows] = kernel(links, clocks, window, first[rows], then[rows])
    return ordered


def check_time(work_done: int, deadline: float) -> None:
    if work_done > _UNTIMED_WORK and time.monotonic() > deadline:
        raise Undecided(OUT_OF_TIME)


def _sweep(links: _Links, clocks: _Clocks, order: Ints, first: Ints, then: Ints) -> Mask:
    """Passes the clocks through the tasks of `order`. The pairs come in the order of `then`."""
    queue, slot, waits, signals = links
    column, queue_clock, event_clock = clocks
    ordered = np.zeros(len(first), np.bool_)
    # Clocks that are still all zero are skipped, which most are in a plan of many queues.
    queue_live = np.zeros(len(queue_clock), np.bool_)
    event_live = np.zeros(len(event_clock), np.bool_)
    pair = 0
    # Clocks are merged in place. numba takes a ufunc's output only by position, which NumPy allows
    # for `fmax` but not for `maximum`. On integers the two are the same.
    for task in order:
        own = queue[task]
        for event in waits.values[waits.starts[task] : waits.starts[task + 1]]:
            if event_live[event]:
                queue_live[own] = True
                np.fmax(queue_clock[own], event_clock[event], queue_clock[own])
        while pair < len(then) and then[pair] == task:
            ordered[pair] = queue_clock[own, column[queue[first[pair]]]] > slot[first[pair]]
            pair += 1
        if column[own] >= 0:
            queue_live[own] = True
            queue_clock[own, column[own]] = slot[task] + 1
        if queue_live[own]:
            for event in signals.values[signals.starts[task] : signals.starts[task + 1]]:
                event_live[event] = True
                np.fmax(event_clock[event], queue_clock[own], event_clock[event])
    return ordered
