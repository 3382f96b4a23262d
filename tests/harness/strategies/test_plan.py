from collections import Counter

import pytest
from hypothesis import Phase, find, given, settings
from hypothesis.errors import InvalidArgument

from schedproof.strategies.plan import plans
from tests.support.limits import sampled_examples
from tests.support.oracle import judge
from tests.support.plan_dicts import to_dict


@sampled_examples(300, every=3)
@given(plans())
def test_every_plan_is_proved_and_keeps_the_order_of_its_tasks(plan):
    assert judge(to_dict(plan), serial=plan.ids).proved


@settings(max_examples=20)
@given(plans(min_tasks=3, max_tasks=5, max_queues=2, max_buffers=0, max_channels=0))
def test_limits_hold(plan):
    assert 3 <= len(plan) <= 5
    assert len(plan.queues) <= 2
    assert not plan.buffers
    assert not plan.channels


@pytest.mark.parametrize("limits", [{"max_tasks": 0}, {"min_tasks": 11}, {"max_queues": "2"}])
def test_a_bad_limit_is_refused_by_name(limits):
    with pytest.raises(InvalidArgument, match=r"max_\w+ must be an integer of at least"):
        plans(**limits)


def features(plan):
    tasks = list(plan.tasks())
    signals = Counter(event for task in tasks for event in task.signals)
    waits = [wait for task in tasks for wait in (task.waits or {}).items()]
    regions = [r for task in tasks for r in (*task.reads, *task.writes, *task.accumulates)]
    posters = {q for q, row in plan.queues.items() for id in row if plan.task(id).posts}
    return {
        "several waits": any(len(task.waits or ()) > 1 for task in tasks),
        "several signals": any(len(set(task.signals)) > 1 for task in tasks),
        "repeated signal": any(len(set(task.signals)) < len(task.signals) for task in tasks),
        "count below the signals": any(0 < count < signals[event] for event, count in waits),
        "zero count": any(count == 0 for _, count in waits),
        "whole buffer": any(isinstance(region, str) for region in regions),
        "overlapping ranges": {("b0", 0, 2), ("b0", 1, 3)} <= set(regions),
        "accumulation": any(task.accumulates for task in tasks),
        "need": any(task.needs for task in tasks),
        "shared channel": any(len(posters & set(qs)) > 1 for qs in plan.channels.values()),
        "empty queue": [] in plan.queues.values(),
    }


def test_every_feature_of_the_model_occurs():
    seen = Counter()

    @settings(max_examples=200, derandomize=True)
    @given(plans())
    def collect(plan):
        seen.update(features(plan))

    collect()
    assert min(seen.values()) > 0, seen


def smallest(condition):
    quick = settings(max_examples=1000, derandomize=True, phases=[Phase.generate, Phase.shrink])
    return to_dict(find(plans(), condition, settings=quick))


def test_plans_shrink_to_one_bare_task():
    plan = smallest(lambda plan: True)
    assert (plan["queues"], plan["channels"]) == ({"q0": ["t0"]}, {})
    assert {field for field, value in plan["tasks"][0].items() if value} == {"id", "op"}


@pytest.mark.parametrize("feature", ["count below the signals", "need", "shared channel"])
def test_shrinking_keeps_only_the_tasks_that_matter(feature):
    assert len(smallest(lambda plan: features(plan)[feature])["tasks"]) == 2
