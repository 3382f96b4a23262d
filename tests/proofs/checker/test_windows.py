"""What the graph engine's bound orders in a window, and what it does with the other pairs."""

import pytest

from schedproof import verify
from schedproof.proofs.checker import window_runs
from schedproof.proofs.checker.window_bounds import loosened
from tests.support.plans import plan, plan_of
from tests.support.windows import seen_already, window, writer


def check(data, against=None, **options):
    return verify(plan_of(data), against and plan_of(against), engine="graph", **options)


@pytest.mark.parametrize(
    ("own", "others", "verdict"),
    [("st", "", "proved"), ("s", "t", "refuted"), ("", "st", "refuted")],
)
def test_only_the_signals_of_its_own_queue_make_a_task_prompt(own, others, verdict):
    tasks = [*({"id": id, "signals": ["e"]} for id in "st"), writer("a", e=2), writer("b")]
    made = plan(tasks, {"other": [*others], "w": [*own, "a", "b"]}, windows={"w": 8})
    assert verify(made, engine="graph").claim("race-free").verdict == verdict


def test_no_lane_of_the_bound_has_tasks_of_two_queues():
    queues = {"a": [*"ab"], "b": [*"cdef"], "c": [*"ghij"]}
    tasks = [{"id": id, "waits": {"e": 1}} for ids in queues.values() for id in ids]
    slots = loosened(plan(tasks, queues, windows={"b": 4, "c": 4})).slots
    lanes = [slots.row(lane).tolist() for lane in range(len(slots.sizes()))]
    assert sorted(lanes) == [[0, 1], *([task] for task in range(2, 10))]


def waiting(id, buffer):
    return {"id": id, "waits": {"go": 1}, "writes": [buffer]}


TWO_CAUSES = window([*(waiting(id, "x") for id in "abc"), *(waiting(id, "y") for id in "de")])


def test_one_race_is_shown_for_each_cause():
    assert len(check(TWO_CAUSES).findings) == 2


def test_a_race_that_was_found_outlives_the_time_limit(monkeypatch):
    monkeypatch.setattr(window_runs, "_STEPS_A_TASK", 10**9)
    assert [finding.code for finding in check(TWO_CAUSES, timeout=1e-9).findings] == ["race"]


def test_races_are_counted_if_only_the_baseline_has_a_window():
    baseline = window([writer(id) for id in "abc"])
    apart = baseline | {"queues": {id: [id] for id in ("a", "b", "c", "go")}, "windows": {}}
    assert check(apart, baseline).findings[0].count == check(apart).findings[0].count > 1


def test_a_task_that_needs_itself_is_refuted():
    assert check(window([{"id": "a", "needs": ["a"]}])).findings[0].tasks[0] == "a"


def test_a_race_takes_a_run_for_each_order():
    """The bound runs `b` first, and every real run has `a` first."""
    data = seen_already(writer("b", e=1), writer("a", e=1))
    data["queues"]["w"] = [*"sab"]
    assert check(data).claim("race-free").verdict == "unknown"


def test_a_baseline_is_not_said_to_race_on_a_suspicion():
    baseline = seen_already(writer("a", go=1), writer("b", e=1))
    reason = check(baseline | {"windows": {}}, baseline).claim("dependencies").reason
    assert reason.startswith("in the baseline, ")


def test_a_need_in_doubt_is_told_before_a_race_of_the_baseline():
    need = {"id": "b", "waits": {"e": 1}, "needs": ["a"]}
    data = seen_already({"id": "a", "waits": {"go": 1}}, need, waiting("c", "x"))
    data["tasks"][-1]["writes"] = ["x"]
    data["tasks"][-2]["waits"] = {}
    assert "no run was found" in check(data, data).claim("dependencies").reason


@pytest.mark.parametrize("engine", ["graph", "z3"])
@pytest.mark.parametrize(("members", "faults"), [(["w", "peer"], 0), (["other", "peer"], 1)])
def test_posts_of_a_window_that_hangs_can_only_be_outsiders(engine, members, faults):
    data = window([{"id": id, "posts": {"c": id}, "waits": {"never": 1}} for id in "mn"])
    data["tasks"].append({"id": "p", "posts": {"c": "p"}})
    data["queues"]["peer"], data["channels"] = ["p"], {"c": members}
    report = verify(plan_of(data), engine=engine)
    assert report.claim("messages").verdict == ("refuted" if faults else "unknown")
    assert sum(finding.claim == "messages" for finding in report.findings) == faults
    assert faults or engine == "z3" or "plan deadlocks" in report.claim("messages").reason
