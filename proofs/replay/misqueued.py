"""Findings of `permutation`."""

from collections.abc import Sequence

import numpy as np

from schedproof.proofs.problem import Misfit, Misqueued, Problem
from schedproof.proofs.replay.finding import MOST_TASKS, confirm, places
from schedproof.specs.plan import Plan
from schedproof.specs.plan.task import Task
from schedproof.specs.report import Finding
from schedproof.specs.text.prose import counted, listed

_WORDS = {
    Misfit.UNQUEUED: ("lost-task", "in no queue"),
    Misfit.REPEATED: ("repeated-task", "queued more than once"),
    Misfit.STRAY: ("extra-task", "queued but not declared"),
    Misfit.DROPPED: ("lost-task", "in the baseline but not in this schedule"),
    Misfit.ADDED: ("extra-task", "in this schedule but not in the baseline"),
    Misfit.CHANGED: ("changed-task", "not the same as in the baseline"),
}
_EXPLAINED = 3


def misqueued_finding(problem: Problem, fault: Misqueued) -> Finding:
    plan = problem.baseline if fault.how is Misfit.DROPPED and problem.baseline else problem.plan
    stray = fault.how is Misfit.STRAY
    tasks = fault.tasks[:MOST_TASKS]
    names = [(plan.strays if stray else plan.ids)[task] for task in tasks]
    witness = [
        line
        for task, name in zip(tasks[:_EXPLAINED], names, strict=False)
        for line in _replayed(problem, fault.how, task + len(plan) * stray, name)
    ]
    code, state = _WORDS[fault.how]
    count = len(fault.tasks)
    return Finding(
        code=code,
        claim="permutation",
        tasks=names,
        message=f"{names[0]} is {state}"
        if count == 1
        else f"{counted(count, 'task')} are {state}: {listed(names, total=count)}",
        count=count,
        witness=witness,
        where={} if stray else places(plan, tasks),
    )


def _replayed(problem: Problem, how: Misfit, task: int, name: str) -> list[str]:
    plan, baseline = problem.plan, problem.baseline
    what = f"that {name} is {_WORDS[how][1]}"
    if how is Misfit.UNQUEUED:
        confirm(not _slots(plan, task), what)
        if baseline and name in baseline.ids:
            was = _slots(baseline, baseline.ids.index(name))
            return [f"the baseline has {name} at {listed(was)}"] if was else []
        return []
    if how in (Misfit.REPEATED, Misfit.STRAY):
        slots = _slots(plan, task)
        confirm(len(slots) > 1 if how is Misfit.REPEATED else slots and name not in plan.ids, what)
        return [f"{name} stands at {listed(slots)}"]
    assert baseline is not None
    if how is not Misfit.CHANGED:
        confirm(name not in (plan if how is Misfit.DROPPED else baseline).ids, what)
        return []
    changes = _changes(baseline.task(name), plan.task_at(task))
    confirm(changes, what)
    return changes


def _slots(plan: Plan, task: int) -> list[str]:
    slots = np.flatnonzero(plan.slots.values == task)
    queues = np.searchsorted(plan.slots.starts, slots, side="right") - 1
    return [
        f"{plan.queue_names[queue]}[{slot - plan.slots.starts[queue]}]"
        for queue, slot in zip(queues.tolist(), slots.tolist(), strict=True)
    ]


def _changes(old: Task, new: Task) -> list[str]:
    if old.op != new.op:
        differ = [*map(str.__eq__, old.op or "", new.op or ""), False].index(False)
        ops = (("was", old.op), ("is ", new.op))
        return [f"{new.id}: op {verb} {_around(op, differ)}" for verb, op in ops]
    return [
        f"{new.id}: {field} {_shown(was - now)} in the baseline, and {_shown(now - was)} here"
        for field in ("reads", "writes", "accumulates", "posts")
        for was, now in [(_entries(old, field), _entries(new, field))]
        if was != now
    ]


def _around(op: str | None, place: int) -> str:
    if not op:
        return "absent" if op is None else "empty"
    start, stop = max(place - 150, 0), place + 150
    return "..." * (start > 0) + op[start:stop] + "..." * (stop < len(op))


def _entries(task: Task, field: str) -> set[object]:
    return set((task.posts or {}).items() if field == "posts" else getattr(task, field))


def _shown(entries: set[object]) -> str:
    def text(entry: object) -> str:
        if isinstance(entry, str) or not isinstance(entry, Sequence):
            return str(entry)
        return ("{}[{}:{}]" if len(entry) == 3 else "{1} on {0}").format(*entry)

    return listed(sorted(map(text, entries))) or "nothing of the kind"
