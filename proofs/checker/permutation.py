"""`permutation`: each task is queued once, and the tasks are the baseline's."""

import operator
from collections.abc import Sequence

import numpy as np

from schedproof.proofs.problem import Fault, Misfit, Misqueued
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints


def misqueued(plan: Plan) -> list[Fault]:
    times = np.bincount(plan.slots.values, minlength=len(plan))
    return _faults(
        {
            Misfit.UNQUEUED: np.flatnonzero(times[: len(plan)] == 0),
            Misfit.REPEATED: np.flatnonzero(times[: len(plan)] > 1),
            Misfit.STRAY: np.flatnonzero(times[len(plan) :]),
        }
    )


def differing(plan: Plan, baseline: Plan, twin: Ints) -> list[Fault]:
    """`twin` gives each baseline task's index in the plan, or a larger one if it has none."""
    shared = np.bincount(twin, minlength=len(plan))[: len(plan)] > 0
    changed = np.concatenate(
        [
            _other_op(plan, baseline, twin),
            _other_accesses(plan, baseline, twin),
            _other_posts(plan, baseline, twin),
        ]
    )
    changed = changed[changed < len(plan)]
    return _faults(
        {
            Misfit.DROPPED: np.flatnonzero(twin >= len(plan)),
            Misfit.ADDED: np.flatnonzero(~shared),
            Misfit.CHANGED: np.unique(changed[shared[changed]]),
        }
    )


def translation(theirs: Sequence[str], ours: Sequence[str]) -> Ints:
    """Where each of their names is among ours. Names that we lack count on from our last."""
    if theirs is ours:
        return np.arange(len(ours))
    index = {name: code for code, name in enumerate(ours)}
    return np.array([index.setdefault(name, len(index)) for name in theirs], np.int64)


def _other_op(plan: Plan, baseline: Plan, twin: Ints) -> Ints:
    if plan.ops is baseline.ops and (plan.ops is None or plan.ids is baseline.ids):
        return twin[:0]
    ours = list(plan.ops or [None] * len(plan))
    pairs = zip(twin.tolist(), baseline.ops or [None] * len(baseline), strict=True)
    return np.array([t for t, op in pairs if t < len(ours) and ours[t] != op], np.int64)


def _other_accesses(plan: Plan, baseline: Plan, twin: Ints) -> Ints:
    same_names = plan.ids is baseline.ids and plan.buffers is baseline.buffers
    if same_names and all(map(operator.is_, plan.accesses, baseline.accesses)):
        return twin[:0]
    task, buffer, *rest = baseline.accesses
    buffers = translation(baseline.buffers, plan.buffers)
    return _tasks_with_other_rows(plan.accesses, [twin[task], buffers[buffer], *rest])


def _other_posts(plan: Plan, baseline: Plan, twin: Ints) -> Ints:
    task, channel, tag = baseline.posts
    channels = translation(list(baseline.channels), list(plan.channels))
    tags = translation(baseline.tags, plan.tags)
    return _tasks_with_other_rows(plan.posts, [twin[task], channels[channel], tags[tag]])


def _tasks_with_other_rows(ours: Sequence[Ints], theirs: Sequence[Ints]) -> Ints:
    """Compares two tables as sets of rows. The first column is the task."""
    if all(map(np.array_equal, ours, theirs)):
        return ours[0][:0]
    rows = np.concatenate([np.stack(ours), np.stack(theirs)], axis=1)
    order = np.lexsort(rows)
    rows, is_ours = rows[:, order], order < len(ours[0])
    firsts = np.flatnonzero(np.r_[True, (rows[:, 1:] != rows[:, :-1]).any(axis=0)])
    in_both = np.logical_or.reduceat(is_ours, firsts) & np.logical_or.reduceat(~is_ours, firsts)
    tasks: Ints = rows[0, firsts[~in_both]]
    return tasks


def _faults(found: dict[Misfit, Ints]) -> list[Fault]:
    return [Misqueued(how, tasks.tolist()) for how, tasks in found.items() if len(tasks)]
