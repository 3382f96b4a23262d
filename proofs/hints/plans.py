"""Edits of a `Plan`: moves, counts, new events and ready windows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from schedproof.proofs.hints.moves import inversions, reversals
from schedproof.proofs.hints.search import PLAN, Editor, with_edits
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.replay.interpreter import Interpreter
from schedproof.proofs.settings import Settings
from schedproof.specs.edits import AddEvent, DropNeed, Edit, Edits, MoveTask, Rescan, SetWait
from schedproof.specs.evidence import Overtaking, Reach, Starvation, WaitCycle
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Needs, Ragged, Signals, Waits
from schedproof.specs.report import Finding, Report

_NEW_EVENT = "a new event"


def with_plan_edits(report: Report, plan: Plan, against: Plan | None, settings: Settings) -> Report:
    """For a plan that the user wrote. What was lowered to a plan may have no way to say these."""
    check = partial(check_plan, against=against, settings=settings.for_copies())
    editor = Editor(candidates=_candidates, edited=_edited, check=check)
    return with_edits(report, plan, editor, tasks=PLAN * len(plan))


def _candidates(plan: Plan, finding: Finding) -> Iterator[Edits]:
    """The user has no name for an event that an earlier edit has made."""
    for edits in _suggested(plan, finding):
        if not any(isinstance(x, SetWait) and x.event.startswith(_NEW_EVENT) for x in edits):
            yield edits


def _suggested(plan: Plan, finding: Finding) -> Iterator[Edits]:
    seen = finding.evidence
    if isinstance(seen, Overtaking) and seen.held.queue in plan.windows:
        yield from _orderings(plan, seen)  # a move alone orders nothing in a window
    for pair in inversions(seen):
        yield from reversals(*pair)
    match seen:
        case Starvation(stops=stops):
            yield tuple(SetWait(stop.task, stop.event, stop.supply) for stop in stops)
        case WaitCycle(links=links):
            if seen.reach is Reach.SOME:
                yield from ((Rescan(x.queue),) for x in links if x.queue in plan.blocking)
            yield from ((SetWait(x.task, x.event, x.reached),) for x in links if x.reached)
        case Overtaking(held=held, other=other) if held == other:
            yield (DropNeed(held.task, held.task),)
        case Overtaking(held=held, other=other) if held.queue != other.queue:
            yield from _orderings(plan, seen)


def _orderings(plan: Plan, seen: Overtaking) -> Iterator[Edits]:
    """A higher count, a new wait, or else a new event. A race can be closed in either direction."""
    if seen.held == seen.other:
        return
    ways = [(seen.held.task, seen.other.task), (seen.other.task, seen.held.task)]
    # Tasks are mostly declared in the order that is meant.
    ways = sorted(ways, key=lambda way: plan.ids.index(way[0])) if seen.is_race else ways[:1]
    if short := seen.short_wait:
        yield (SetWait(short.task, short.event, short.supply),)
    if not plan.windows:
        interpreter = Interpreter(plan)
        for first, then in ways:
            yield from ((wait,) for wait in _waits(interpreter, first, then))
    yield from ((AddEvent(then, first),) for first, then in ways)


def _waits(interpreter: Interpreter, first: str, then: str) -> list[SetWait]:
    """Those on events that `first` or a task behind it signals."""
    plan = interpreter.plan
    giver, waiter = plan.ids.index(first), plan.ids.index(then)
    totals = np.bincount(plan.signals.event, minlength=len(plan.events)).tolist()
    # A wait for a signal that comes only after the waiter would make a deadlock.
    reached = interpreter.run(held=[waiter]).counters
    queue, position = interpreter.place(giver)
    later = {e for task in interpreter.queues[queue][position:] for e in interpreter.signals(task)}
    raised = [e for e, count in interpreter.waits(waiter) if e in later and count < totals[e]]
    return [
        SetWait(then, plan.events[event], totals[event])
        for event in (*raised, *interpreter.signals(giver))
        if reached[event] == totals[event]
    ]


def _edited(plan: Plan, edit: Edit) -> Plan:
    index = plan.ids.index
    match edit:
        case MoveTask(task, side, anchor):
            slots = plan.slots.values[plan.slots.values != index(task)]
            at = int(np.argmax(slots == index(anchor))) + (side == "after")
            return replace(plan, slots=Ragged(plan.slots.starts, np.insert(slots, at, index(task))))
        case SetWait(task, event, count):
            return _with_wait(plan, index(task), plan.events.index(event), count)
        case AddEvent(task, signaller):
            new = len(plan.events)
            signals = Signals(*map(np.append, plan.signals, (index(signaller), new)))
            plan = replace(plan, events=[*plan.events, f"{_NEW_EVENT} {new}"], signals=signals)
            return _with_wait(plan, index(task), new, 1)
        case DropNeed(task, needed):
            kept = (plan.needs.task != index(task)) | (plan.needs.needed != index(needed))
            return replace(plan, needs=Needs(*(column[kept] for column in plan.needs)))
    assert isinstance(edit, Rescan)
    return replace(plan, blocking=[queue for queue in plan.blocking if queue != edit.queue])


def _with_wait(plan: Plan, task: int, event: int, count: int) -> Plan:
    kept = (plan.waits.task != task) | (plan.waits.event != event)
    columns = [column[kept] for column in plan.waits]
    if count:
        columns = list(map(np.append, columns, (task, event, count)))
    return replace(plan, waits=Waits(*columns))
