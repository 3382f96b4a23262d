import numpy as np
import pytest

from schedproof import Plan
from schedproof.specs.plan.shared_links import shared_link_makespan


def makespan(tasks, queues):
    """Each task is (cost, link, load), then its other fields."""
    plan = Plan.from_tasks([{"id": id, **dict(*t[3:])} for id, t in tasks.items()], queues)
    costs, links, loads = (np.array([t[k] for t in tasks.values()]) for k in range(3))
    return shared_link_makespan(plan, costs.astype(float), links, loads.astype(float))


def test_a_late_transfer_slows_the_one_under_way_until_it_leaves():
    # `long` is alone until 1, and shares the link until 5. Then `after` runs from 5 to 15.
    tasks = {
        "long": (0, 0, 6),
        "short": (1, 0, 2, {"signals": ["e"]}),
        "after": (10, 0, 0, {"waits": {"e": 1}}),
    }
    assert makespan(tasks, {id: [id] for id in tasks}) == 15
    del tasks["after"]
    assert makespan(tasks, {id: [id] for id in tasks}) == 8


def test_transfers_on_different_links_do_not_meet():
    assert makespan({"a": (1, 0, 6), "b": (1, 1, 6)}, {"p": ["a"], "q": ["b"]}) == 7


def test_a_stuck_plan_has_no_makespan():
    tasks = {"a": (0, 0, 1, {"waits": {"e": 1}}), "b": (0, 0, 1, {"signals": ["e"]})}
    assert makespan(tasks, {"q": ["a", "b"]}) is None


def stepped(tasks, queues):
    """The same model, with every task's remaining work brought up to date at each change."""
    left, now = [[list(tasks[id]) for id in queue] for queue in queues.values()], 0.0
    while heads := [queue[0] for queue in left if queue]:
        on_link = [link for cost, link, _ in heads if cost < 1e-9]
        paces = [(h, 0, 1) if h[0] >= 1e-9 else (h, 2, on_link.count(h[1])) for h in heads]
        step = min(head[part] * pace for head, part, pace in paces)
        for head, part, pace in paces:
            head[part] -= step / pace
        now += step
        left = [q[1:] if q[0][0] + q[0][2] < 1e-9 else q for q in left if q]
    return now


def test_random_queues_take_as_long_as_when_stepped_through():
    rng = np.random.default_rng(0)
    for _ in range(60):
        tasks = {f"t{k}": tuple(rng.integers((3, 2, 6)).tolist()) for k in range(14)}
        queues = {f"q{k}": list(tasks)[k::5] for k in range(5)}
        assert makespan(tasks, queues) == pytest.approx(stepped(tasks, queues))
