import pytest

from schedproof import InputError, Plan, Task


def test_queue_entries_that_name_no_task_are_numbered_after_the_tasks():
    plan = Plan.from_tasks([Task("a"), Task("b")], {"p": ["x", "a", "y"], "q": ["b", "x"]})
    assert (plan.slots.values.tolist(), plan.strays) == ([2, 0, 3, 1, 2], ["x", "y"])


def test_a_description_that_no_task_has_is_no_column():
    plan = Plan.from_tasks([Task("a"), Task("b", op="add")], {})
    assert (plan.ops, plan.stages, plan.wheres, plan.costs) == ([None, "add"], None, None, None)


def test_both_tasks_with_one_id_are_named():
    with pytest.raises(InputError, match=r"tasks\[1\] and tasks\[3\] have the same id, 'b'"):
        Plan.from_tasks(map(Task, "abcb"), {})
