"""How two plans of the same tasks differ: in queues, waits, signals, needs and windows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from schedproof.proofs.blame.delta import Alterations, Delta
from schedproof.proofs.blame.order import QueueOrder
from schedproof.proofs.blame.search import with_blame
from schedproof.proofs.checker.permutation import translation
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.blame import (
    Alteration,
    NeedAdded,
    Reordered,
    Requeued,
    SignalChanged,
    WaitChanged,
    WindowChanged,
)
from schedproof.specs.claims import PLAN
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints, Needs, Signals, Waits
from schedproof.specs.report import Finding, Report

_Table = TypeVar("_Table", Waits, Signals, Needs)
#: So many waits, signals and accesses cost a check about as much as a task does.
_ROWS_PER_TASK = 8


def with_plan_blame(
    report: Report, plan: Plan, baseline: Plan, settings: Settings, *, serial: Ints | None = None
) -> Report:
    rows = len(plan.waits.task) + len(plan.signals.task) + len(plan.accesses.task)
    tasks = max(len(plan), rows // _ROWS_PER_TASK)
    return with_blame(report, lambda: _PlanDelta(plan, baseline, serial, settings), tasks)


class _PlanDelta(Delta):
    def __init__(self, plan: Plan, baseline: Plan, serial: Ints | None, settings: Settings) -> None:
        self._plan, self._baseline, self._serial = plan, baseline, serial
        self._settings = settings.for_copies()
        self.order = QueueOrder(plan.queues, baseline.queues)
        self._events = list(dict.fromkeys([*plan.events, *baseline.events]))
        #: Each of the baseline's tasks, as an index of the plan.
        self._twin = translation(baseline.ids, plan.ids)

    def covers(self, finding: Finding) -> bool:
        return finding.claim in PLAN

    def check_baseline(self) -> Report:
        serial = None if self._serial is None else np.argsort(self._twin)[self._serial]
        return check_plan(self._baseline, serial=serial, settings=self._settings)

    def check(self, undone: Alterations) -> Report:
        copy = self._with_queues(self._with_links(undone), undone)
        return check_plan(
            copy, against=self._baseline, serial=self._serial, settings=self._settings
        )

    def differences(self) -> list[Alteration]:
        return [*self.order.moves(), *self._links(), *self._windows()]

    def _links(self) -> Iterator[Alteration]:
        new, old, twin = self._plan, self._baseline, self._twin
        ids, events = new.ids, self._events
        event = translation(old.events, events)
        waits = Waits(twin[old.waits.task], event[old.waits.event], old.waits.threshold)
        for task, of, was, now in _changed(waits, new.waits):
            yield WaitChanged(ids[task], events[of], was, now)
        signals = Signals(twin[old.signals.task], event[old.signals.event])
        for task, of, was, now in _changed(signals, new.signals):
            yield SignalChanged(ids[task], events[of], was, now)
        # The baseline's own needs are demanded anyway, so only a new one can cause a fault.
        needs = Needs(twin[old.needs.task], twin[old.needs.needed])
        for task, needed, was, _ in _changed(needs, new.needs):
            if not was:
                yield NeedAdded(ids[task], ids[needed])

    def _windows(self) -> Iterator[WindowChanged]:
        now, was = (
            {queue: (depth, queue in plan.blocking) for queue, depth in plan.windows.items()}
            for plan in (self._plan, self._baseline)
        )
        for queue in self._plan.queue_names:
            if now.get(queue) != was.get(queue):
                yield WindowChanged(queue, *was.get(queue, (0, False)))

    @cached_property
    def _numbers(self) -> tuple[dict[str, int], dict[str, int]]:
        tasks, events = (
            {name: number for number, name in enumerate(names)}
            for names in (self._plan.ids, self._events)
        )
        return tasks, events

    def _with_links(self, undone: Alterations) -> Plan:
        plan, (tasks, events) = self._plan, self._numbers
        waits, signals, needs = [], [], []
        for each in undone:
            if isinstance(each, WaitChanged):
                waits.append((tasks[each.task], events[each.event], each.was))
            elif isinstance(each, SignalChanged):
                signals.append((tasks[each.task], events[each.event], each.was))
            elif isinstance(each, NeedAdded):
                needs.append((tasks[each.task], tasks[each.needed], 0))
        return replace(
            plan,
            events=self._events,
            waits=_restored(plan.waits, waits),
            signals=_restored(plan.signals, signals),
            needs=_restored(plan.needs, needs),
        )

    def _with_queues(self, plan: Plan, undone: Alterations) -> Plan:
        if any(isinstance(each, Reordered | Requeued) for each in undone):
            plan = plan.with_queues(self.order.undone(undone))
        # A queue that only the baseline has comes back with its window.
        gone = set(plan.queue_names).difference(self._plan.queue_names)
        windows = plan.windows | {q: d for q, d in self._baseline.windows.items() if q in gone}
        blocking = {*plan.blocking, *gone.intersection(self._baseline.blocking)}
        for each in undone:
            if isinstance(each, WindowChanged):
                windows[each.queue] = each.depth
                (blocking.add if each.blocking else blocking.discard)(each.queue)
        depths = [windows.get(queue, 0) for queue in plan.queue_names]
        return replace(plan, depths=depths, blocking=list(blocking))


def _keys(first: Ints, second: Ints) -> Ints:
    return first << 32 | second


def _changed(old: _Table, new: _Table) -> Iterator[tuple[int, int, int, int]]:
    """Each pair in the first two columns whose count differs, with both counts.

    A wait's count is its highest threshold. Any other is the number of its rows.
    """
    keys: Ints
    keys, where = np.unique(
        np.concatenate([_keys(old[0], old[1]), _keys(new[0], new[1])]), return_inverse=True
    )
    was, now = np.zeros((2, len(keys)), np.int64)
    for counts, table, rows in zip(
        (was, now), (old, new), np.split(where, [len(old.task)]), strict=True
    ):
        if isinstance(table, Waits):
            np.maximum.at(counts, rows, table.threshold)
        else:
            np.add.at(counts, rows, 1)
    differs: Ints = np.flatnonzero(was != now)
    columns = (*np.divmod(keys[differs], 1 << 32), was[differs], now[differs])
    return zip(*(column.tolist() for column in columns), strict=True)


def _restored(table: _Table, counts: list[tuple[int, int, int]]) -> _Table:
    """The table in which these pairs have these counts, as `_changed` reads them."""
    if not counts:
        return table
    rows = np.array(counts, np.int64)
    kept = ~np.isin(_keys(table[0], table[1]), _keys(rows[:, 0], rows[:, 1]))
    if isinstance(table, Waits):
        rows = rows[rows[:, 2] > 0]
    else:
        rows = np.repeat(rows[:, :2], rows[:, 2], axis=0)
    columns = zip(table, rows.T, strict=True)
    return type(table)(*(np.concatenate([column[kept], more]) for column, more in columns))
