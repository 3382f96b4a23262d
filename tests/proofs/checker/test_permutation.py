"""A plan and its baseline that share some of their columns, as a pass's output does."""

from dataclasses import replace

import numpy as np
import pytest

from schedproof import Plan, verify
from tests.support.plans import codes

QUEUES = {"q": [0, 1]}


def two_tasks(*, ops=None, buffers=(0, 1), stops=(4, 4)):
    return Plan.from_arrays(2, QUEUES, writes=([0, 1], buffers, 0, stops), ops=ops)


def changed(plan, baseline):
    report = verify(plan, baseline, "graph")
    assert codes(report) in ([], ["changed-task"])
    return {task for finding in report.findings for task in finding.tasks}


def swapped(names):
    return list(names)[::-1]


@pytest.mark.parametrize("ops", [None, ["add", "mul"]])
def test_new_queues_change_no_task(ops):
    baseline = two_tasks(ops=ops)
    assert not changed(baseline.with_queues({"a": [1], "b": [0]}), baseline)


@pytest.mark.parametrize(
    ("before", "after"), [(["add", "mul"], ["add", "sub"]), (None, [None, "sub"])]
)
def test_another_op_is_seen_among_shared_columns(before, after):
    one = two_tasks(ops=before)
    other = replace(one, ops=after)
    assert changed(one, other) == changed(other, one) == {"1"}


def test_shared_ops_belong_to_other_tasks_once_the_ids_differ():
    baseline = Plan.from_arrays(2, QUEUES, ops=["add", "mul"])
    assert changed(replace(baseline, ids=swapped(baseline.ids)), baseline) == {"0", "1"}


@pytest.mark.parametrize("field", ["ids", "buffers"])
def test_shared_accesses_mean_something_else_under_other_names(field):
    baseline = two_tasks()
    plan = replace(baseline, **{field: swapped(getattr(baseline, field))})
    assert changed(plan, baseline) == {"0", "1"}


def test_shared_accesses_mean_something_else_when_all_names_differ():
    baseline = two_tasks(stops=(4, 5))
    plan = replace(baseline, ids=swapped(baseline.ids), buffers=swapped(baseline.buffers))
    assert changed(plan, baseline) == {"0", "1"}


def test_one_changed_column_of_accesses_is_seen_among_shared_ones():
    baseline = two_tasks()
    plan = replace(baseline, accesses=baseline.accesses._replace(stop=np.array([4, 5])))
    assert changed(plan, baseline) == {"1"}


def test_a_dropped_task_is_not_also_a_changed_one():
    plan = Plan.from_arrays(1, {"q": [0]}, writes=([0], 0, 0, 4), ops=["add"])
    report = verify(plan, two_tasks(ops=["add", "mul"]), "graph")
    assert [(finding.code, finding.tasks) for finding in report.findings] == [("lost-task", ["1"])]
