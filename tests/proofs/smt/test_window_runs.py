"""The formula for the runs of ready windows, against the state machine of the same rule."""

import random
from collections import Counter
from itertools import permutations

import pytest
import z3

from schedproof import verify
from schedproof.proofs.problem import Undecided
from schedproof.proofs.smt import window_runs, windows
from schedproof.proofs.smt.window_runs import WindowRuns
from schedproof.specs.plan.workers import Workers
from tests.support.plan_dicts import waiting_plan, windowed
from tests.support.plans import plan_of
from tests.support.windows import window, writer


def allows(formula, size):
    """Whether just these tasks can finish, in this order, and then another start."""
    solver = z3.SimpleSolver()
    solver.from_string(formula)

    def allowed(run, *started):
        facts = [f"f{task}" if task in run else f"(not f{task})" for task in range(size)]
        facts += [f"s{task}" for task in started]
        facts += [f"(= t{task} {time})" for time, task in enumerate([*run, *started], 1)]
        solver.push()
        solver.from_string(f"(assert (and {' '.join(facts)}))")
        answer = solver.check()
        solver.pop()
        return answer == z3.sat

    return allowed


def test_each_step_and_each_stop_of_a_run_is_the_state_machines():
    rng, seen = random.Random(0), Counter()
    stalled = {"id": "a", "waits": {"never": 1}}
    held_up = window([stalled, {"id": "b"}], 1)
    beyond_the_window = window([stalled, {"id": "b"}, {"id": "c"}], 2)
    ready_when_freed = window([stalled, writer("b", go=1), writer("c", go=1)], blocks=True)
    drawn = [windowed(rng, waiting_plan(rng)) for _ in range(40)]
    for data in [held_up, *drawn, beyond_the_window, ready_when_freed]:
        plan, run = plan_of(data), []
        exact, workers = WindowRuns(plan), Workers(plan)
        starts, stuck = (allows(each, len(plan)) for each in (exact.reachable(), exact.stuck()))
        left = list(range(len(plan)))
        while left:
            free = list(filter(workers.may_start, left))
            assert [slot for slot in left if starts(run, workers.task[slot])] == free, (data, run)
            stops = all(workers.choice(queue) is None for queue in range(len(plan.queue_names)))
            assert stuck(run) == stops, (data, run)
            seen[stops, bool(free)] += 1
            if not free:
                break
            workers.finish(slot := rng.choice(free))
            left.remove(slot)
            run.append(workers.task[slot])
    assert len(seen) == 3


def test_only_queues_with_windows_count_toward_the_limit(monkeypatch):
    plan = plan_of(window([{"id": id} for id in "abc"], 2))
    monkeypatch.setattr(window_runs, "_MOST_PAIRS", 9)
    assert WindowRuns(plan).names
    monkeypatch.setattr(window_runs, "_MOST_PAIRS", 8)
    with pytest.raises(Undecided, match="too long for z3"):
        WindowRuns(plan)


@pytest.mark.parametrize(("most", "verdict"), [(9, "proved"), (8, "unknown")])
def test_only_so_many_pairs_of_posts_are_compared(monkeypatch, most, verdict):
    monkeypatch.setattr(windows, "_MOST_POST_PAIRS", most)
    data = window([{"id": id, "posts": {"c": "m"}, "waits": {"go": 1}} for id in "abc"])
    data["tasks"] += [{"id": id, "posts": {"c": "m"}} for id in "def"]
    data["queues"]["peer"], data["channels"] = [*"def"], {"c": ["w", "peer"]}
    assert verify(plan_of(data), engine="z3").claim("messages").verdict == verdict


def test_a_worker_finishes_one_task_at_a_time():
    formula = WindowRuns(plan_of(window([writer(id, go=1) for id in "ab"], 2))).complete_run()
    solver = z3.SimpleSolver()
    solver.from_string(f"{formula}(assert (= t0 t1))")
    assert solver.check() == z3.unsat


@pytest.mark.parametrize("order", list(permutations("abc")))
def test_tasks_are_compared_with_a_run_that_keeps_the_rule(order):
    data = window([writer(id) for id in "abc"])
    data["queues"]["w"] = order
    assert verify(plan_of(data), engine="z3").verdict == "proved"


APART = window([writer("a", go=1), {"id": "pad"}, writer("b") | {"needs": ["a"]}], 2, blocks=True)
SWAPPED = APART | {
    "windows": {},
    "blocking": [],
    "queues": {"w": ["b", "pad", "a"], "other": ["go"]},
}
SPLIT = SWAPPED | {"queues": {"w": ["a", "pad"], "other": ["go", "b"]}}


@pytest.mark.parametrize(
    ("data", "against", "codes"),
    [
        (APART, APART, set()),
        (window([{"id": "a", "waits": {"never": 1}}], blocks=True), None, {"deadlock"}),
        (SWAPPED, APART, {"broken-dependency"}),
        (SPLIT, APART, {"race", "broken-dependency"}),
    ],
)
def test_waits_distance_and_plain_queues_need_no_exact_runs(monkeypatch, data, against, codes):
    monkeypatch.setattr(window_runs, "_MOST_PAIRS", -1)
    report = verify(plan_of(data), against and plan_of(against), engine="z3")
    assert ({found.code for found in report.findings}, bool(report)) == (codes, not codes)
