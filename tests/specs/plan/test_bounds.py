import numpy as np
import pytest

from schedproof import Plan
from schedproof.specs.plan.bounds import Resource, lower_bound


def fan(needed):
    """`near` and `far` lead to three tasks of 4, and those to `last`."""
    middle = {"cost": 4, "waits": {"in": needed}, "signals": ["out"]}
    tasks = [
        {"id": "near", "cost": 2, "signals": ["in"]},
        {"id": "far", "cost": 5, "signals": ["in"]},
        *({"id": id, **middle} for id in "abc"),
        {"id": "last", "cost": 1, "waits": {"out": 3}},
    ]
    return Plan.from_tasks(tasks, {task["id"]: [task["id"]] for task in tasks})


@pytest.mark.parametrize(("workers", "bound"), [(1, 5 + 12 + 1), (2, 5 + 6 + 1), (6, 5 + 4 + 1)])
def test_a_bound_is_the_longest_chain_or_a_resources_head_work_and_tail(workers, bound):
    plan = fan(2)
    assert lower_bound(plan, plan.costs, [Resource(np.arange(2, 5), 12 / workers)]) == bound


def test_a_wait_for_some_signals_does_not_count_the_slowest():
    plan = fan(1)
    assert lower_bound(plan, plan.costs, []) <= 2 + 4 + 1
