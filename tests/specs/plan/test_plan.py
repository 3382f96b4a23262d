import pickle

import numpy as np
import pytest

from schedproof import InputError, Plan, Task, verify
from tests.support.plans import codes, plan


def test_tasks_and_dicts_build_the_same_plan():
    tasks = [
        Task("fetch", writes=[("x", np.int32(0), 64)], signals=("x_ready",)),
        Task("matmul", waits={"x_ready": 1}, reads=[("x", 0, 64)], writes=["y"], needs=["fetch"]),
    ]
    assert Plan.from_tasks(iter(tasks), {"dma": ["fetch"], "cube": iter(["matmul"])}) == plan()


def test_an_integer_id_is_the_same_task_as_its_digits():
    built = Plan.from_tasks([Task(7), Task("8", needs=["7"])], {"q": ["7", 8]})
    assert built.queues == {"q": ["7", "8"]}
    assert built.task(8).needs == ["7"]


def test_with_queues_gives_a_copy_and_leaves_the_plan_alone():
    original = plan()
    reordered = original.with_queues({"one": ["matmul", "fetch", "ghost"]})
    assert reordered.queues == {"one": ["matmul", "fetch", "ghost"]}
    assert list(reordered.tasks()) == list(original.tasks())
    assert original == plan() != reordered


def test_arrays_build_the_plan_that_tasks_do():
    from_arrays = Plan.from_arrays(
        3,
        {"a": np.array([0, 1], np.uint8), "b": [2]},
        signals=([1, 0], 9),
        waits=([2], 9, 2),
        writes=([0, 1], 4, [0, 8], [8, 16]),
        reads=([2], 4, 0, 16),
        needs=([2], [0]),
        posts=([0, 2], 0, 5),
        channels={"c": ["a", "b"]},
        costs=[1, 2, 3],
    )
    tasks = [
        Task(0, signals=[9], writes=[("4", 0, 8)], posts={"c": 5}, cost=1),
        Task(1, signals=[9], writes=[("4", 8, 16)], cost=2),
        Task(2, waits={9: 2}, reads=[("4", 0, 16)], needs=[0], posts={"c": 5}, cost=3),
    ]
    assert from_arrays == Plan.from_tasks(
        tasks, {"a": [0, 1], "b": [2]}, channels={"c": ["a", "b"]}
    )


def test_a_plan_does_not_change_with_the_arrays_that_built_it():
    queue, waiter = np.arange(2), np.array([1])
    built = Plan.from_arrays(2, {"q": queue}, waits=(waiter, 0, 0))
    queue[:], waiter[:] = 0, 0
    assert built.queues == {"q": ["0", "1"]}
    assert built.task(1).waits == {"0": 0}


def test_a_plan_from_arrays_can_go_to_another_process():
    built = Plan.from_arrays(2, {"q": [0, 1]}, signals=(0, 7), waits=(1, 7, 1))
    assert pickle.loads(pickle.dumps(built)) == built


def test_an_index_outside_the_tasks_is_an_extra_task_and_does_not_wrap():
    report = verify(Plan.from_arrays(2, {"q": [0, -1, 2]}), engine="graph")
    assert codes(report) == ["extra-task", "lost-task"]
    assert report.findings[1].tasks == ["-1", "2"]


def test_a_million_tasks_stay_in_arrays():
    tasks = np.arange(10**6)
    built = Plan.from_arrays(10**6, {"q": tasks}, writes=(tasks, 0, tasks, tasks + 1))
    assert not isinstance(built.ids, list)
    assert built.task_at(999_999) == Task("999999", writes=[("0", 999_999, 10**6)])


@pytest.mark.parametrize(
    ("tasks", "queues", "message"),
    [
        ([], {}, "at least one task"),
        ([Task("a", reads="xy")], {}, r"tasks\[0\].reads: Expected `array`"),
        ([Task("a", waits={"e": -1})], {}, "waits"),
        ([Task("a", waits={1: 1, "1": 2})], {}, "same name"),
        ([Task("a", reads=[("x", 2, 1)])], {}, "runs backwards"),
        ([Task("a"), Task("b", reads=iter("x"))], {}, r"tasks\[1\].reads must be a list"),
        ([{"id": "a", "needs": map(str, [])}], {}, r"tasks\[0\].needs must be a list"),
        ("ab", {}, "tasks: Expected `array`"),
        ([Task(True)], {}, r"tasks\[0\].id"),
        ([{"id": "a", "wait": {}}], {}, "unknown field `wait`"),
        ([Task("a")], {"q": "a"}, "queues"),
        ([Task("a")], [["a"]], "queues"),
        ([Task("a")], {"q": {"a", "b"}}, "a set has no order"),
    ],
)
def test_bad_tasks_are_refused(tasks, queues, message):
    with pytest.raises(InputError, match=message):
        Plan.from_tasks(tasks, queues)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"waits": ([2], 0, 1)}, "task holds 2"),
        ({"waits": ([0], 0, -1)}, "holds -1"),
        ({"waits": ([0], 0)}, r"\(task, event, count\)"),
        ({"signals": np.zeros((2, 2), int)}, "tuple of the columns"),
        ({"signals": ([0, 1], [0, 0, 0])}, "differ in length"),
        ({"needs": ([0.5], [1])}, "integers"),
        ({"reads": ([0], 0, 0, np.uint64(2**63))}, "below 2"),
        ({"posts": ([0], 0, 0)}, "channel holds 0"),
        ({"posts": ([0, 0], 0, [1, 2]), "channels": {"c": ["q"]}}, "posts twice"),
        ({"ops": ["a"]}, "1 entries for 2 tasks"),
        ({"costs": [1, float("nan")]}, "costs: nan is no finite"),
        ({"costs": [1, [2]]}, r"costs\[1\]"),
        ({"ops": ["a", "\ud800"]}, "not valid Unicode"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Plan.from_arrays(2, {"q": [0, 1]}, **arguments)
