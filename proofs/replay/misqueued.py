"""Evidence against `permutation`."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from schedproof.proofs.problem import Misqueued, Problem
from schedproof.proofs.replay.common import confirm, places
from schedproof.specs.evidence import (
    MOST_TASKS,
    AccessChange,
    Change,
    Misfit,
    Misfits,
    MisfitTask,
    OpChange,
    PostChange,
    Slot,
)
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Mode
from schedproof.specs.plan.task import Task

_EXAMPLES = 3
_Entry = TypeVar("_Entry")


def misfits(problem: Problem, fault: Misqueued) -> Misfits:
    plan = problem.baseline if fault.how is Misfit.DROPPED and problem.baseline else problem.plan
    tasks = fault.tasks[:MOST_TASKS]
    if fault.how is Misfit.STRAY:
        names, where = [plan.strays[task] for task in tasks], {}
        tasks = [len(plan) + task for task in tasks]
    else:
        names, where = [plan.ids[task] for task in tasks], places(plan, tasks)
    return Misfits(
        tasks=tuple(names),
        where=where,
        count=len(fault.tasks),
        how=fault.how,
        examples=tuple(
            _replayed(problem, fault.how, task, name)
            for task, name in zip(tasks[:_EXAMPLES], names, strict=False)
        ),
    )


def _replayed(problem: Problem, how: Misfit, task: int, name: str) -> MisfitTask:
    plan, baseline = problem.plan, problem.baseline
    what = f"that {name} is {how}"
    if how is Misfit.UNQUEUED:
        confirm(not _slots(plan, task), what)
        if baseline and name in baseline.ids:
            return MisfitTask(task=name, slots=_slots(baseline, baseline.ids.index(name)))
        return MisfitTask(task=name)
    if how in (Misfit.REPEATED, Misfit.STRAY):
        slots = _slots(plan, task)
        confirm(len(slots) > 1 if how is Misfit.REPEATED else slots and name not in plan.ids, what)
        return MisfitTask(task=name, slots=slots)
    assert baseline is not None
    if how is not Misfit.CHANGED:
        confirm(name not in (plan if how is Misfit.DROPPED else baseline).ids, what)
        return MisfitTask(task=name)
    changes = tuple(_changes(baseline.task(name), plan.task_at(task)))
    confirm(changes, what)
    return MisfitTask(task=name, changes=changes)


def _slots(plan: Plan, task: int) -> tuple[Slot, ...]:
    slots = np.flatnonzero(plan.slots.values == task)
    queues = np.searchsorted(plan.slots.starts, slots, side="right") - 1
    return tuple(
        Slot(plan.queue_names[queue], slot - int(plan.slots.starts[queue]))
        for queue, slot in zip(queues.tolist(), slots.tolist(), strict=True)
    )


def _changes(old: Task, new: Task) -> Iterator[Change]:
    if old.op != new.op:  # another operator is bound to touch other things
        yield OpChange(old.op, new.op)
        return
    for mode in Mode:
        was, now = getattr(old, mode.field), getattr(new, mode.field)
        if set(was) != set(now):
            yield AccessChange(mode, _only(was, now), _only(now, was))
    was, now = ([(c, str(tag)) for c, tag in (task.posts or {}).items()] for task in (old, new))
    if set(was) != set(now):
        yield PostChange(_only(was, now), _only(now, was))


def _only(ours: Iterable[_Entry], theirs: Iterable[_Entry]) -> tuple[_Entry, ...]:
    shared = set(theirs)
    return tuple(entry for entry in dict.fromkeys(ours) if entry not in shared)
