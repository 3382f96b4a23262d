"""Ready windows: cases with known answers, and both engines against the exhaustive search."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import CheckerError, Plan, verify
from schedproof.proofs.checker import orderings, precedence, window_runs
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.problem import Deadlock, Demand, Problem, Unordered
from schedproof.proofs.replay.replayer import Replayer
from schedproof.proofs.settings import Settings
from schedproof.specs.numbers import jit
from schedproof.strategies.plan import plans
from tests.support.oracle import judge
from tests.support.plan_dicts import random_plan, to_dict, waiting_plan, windowed
from tests.support.plans import plan_of, verdicts
from tests.support.windows import seen_already, window, writer

ENGINES = ["graph", "z3"]


def backwards(*between, **waits):
    """`a` waits for `b`, which is queued after it."""
    return [{"id": "a", "waits": {"e": 1}}, *between, {"id": "b", "signals": ["e"], "waits": waits}]


PAD = {"id": "pad"}
NEEDS_A = {"id": "b", "needs": ["a"]}
CASES = {
    "a task with no wait is never passed over": (window([writer("a"), writer("b", go=1)]), None),
    "nor one that its own worker has made ready": (
        window([{"id": "s", "signals": ["e"]}, writer("a", e=1), writer("b")]),
        None,
    ),
    "a waiting task is passed over": (window([writer("a", go=1), writer("b")]), "race"),
    "also for one with the same wait": (window([writer("a", go=1), writer("b", go=1)]), "race"),
    "the last slot of the window": (window([writer("a", go=1), PAD, writer("b")], 3), "race"),
    "the first slot past it": (window([writer("a", go=1), PAD, writer("b")], 2), None),
    "a depth of 1 is plain order": (window([writer("a", go=1), writer("b")], 1), None),
    "a need on a waiting task": (window([writer("a", go=1), NEEDS_A]), "broken-dependency"),
    "a signal from inside the window": (window(backwards(PAD), 3), None),
    "a signal from past it": (window(backwards(PAD), 2), "deadlock"),
    "a rescanning worker sees a late task": (window(backwards(go=1)), None),
    "a blocking worker may miss it": (window(backwards(go=1), blocks=True), "deadlock"),
    "but never misses a ready one": (window(backwards(), blocks=True), None),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_known_cases(name, engine):
    data, code = CASES[name]
    report, expected = verify(plan_of(data), engine=engine), judge(data)
    assert {f.code for f in report.findings} == expected.codes == ({code} if code else set())
    assert verdicts(report) == expected.verdicts


def finding(name):
    return verify(plan_of(CASES[name][0]), engine="graph").findings[0]


def test_a_race_in_one_window_is_told_as_two_runs():
    race = finding("also for one with the same wait")
    assert race.message == "a writes x and b writes it, in either order"
    assert race.witness == [
        "w passes over a, which is not ready then",
        "other runs go",
        "w starts b, since go has reached 1",
        "a has not run yet",
        "in another run, a starts before b has run",
    ]
    assert race.hint.endswith("have b wait for a new event that a signals")


def test_a_deadlock_says_whether_every_run_has_it():
    assert finding("a signal from past it").message.endswith("every run stops with 2 tasks stuck")
    stall = finding("a blocking worker may miss it")
    assert "a run stops with 2 tasks stuck, if a worker finds nothing ready" in stall.message
    assert "a blocking worker does not look at its window again: " in stall.hint
    certain = verify(plan_of(window(backwards(PAD), 2, blocks=True))).findings[0]
    assert certain.message.endswith("every run stops with at least 2 tasks stuck")


def test_a_cycle_inside_a_window_does_not_blame_the_oldest_task():
    tasks = [{"id": "a", "waits": {"e": 1}}, {"id": "b", "waits": {"e": 1}, "signals": ["e"]}]
    assert verify(plan_of(window(tasks))).findings[0].tasks == ["b"]


def test_what_the_bound_leaves_open_is_unknown_until_z3_decides(monkeypatch):
    monkeypatch.setattr("schedproof.proofs.plan.check.AUTO_Z3_SIZE", 6_000)
    # The worker has seen `go` by the time that `s` has run, and `b` waits for `s`.
    first = {"id": "s", "waits": {"go": 1}, "signals": ["e"]}
    plan = plan_of(window([first, writer("a", go=1), writer("b", e=1)]))
    claim = next(c for c in verify(plan, engine="graph").claims if c.claim == "race-free")
    assert claim.verdict == "unknown"
    assert "have one wait for the other" in claim.reason
    assert verify(plan).verdict == "proved"


def test_a_window_may_reorder_posts():
    tasks = [{"id": id, "posts": {"c": id[0]}} for id in ("m1", "n1", "m2", "n2")]
    data = window(tasks[:2])
    data["tasks"] += tasks[2:]
    data["queues"]["peer"], data["channels"] = ["m2", "n2"], {"c": ["w", "peer"]}
    assert verify(plan_of(data)).verdict == "proved"
    tasks[0]["waits"] = {"go": 1}
    (found,) = verify(plan_of(data)).findings
    assert found.hint.startswith("a ready window lets posts change places")


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("a task with no wait is never passed over", Unordered(Demand.CONFLICT, 0, 1, 1, [2], [])),
        ("the first slot past it", Unordered(Demand.CONFLICT, 0, 2, 1, [1], [3])),
        ("a waiting task is passed over", Unordered(Demand.CONFLICT, 0, 1, 1, [], [])),
        ("a waiting task is passed over", Unordered(Demand.CONFLICT, 0, 1, 1, [], None)),
        ("a waiting task is passed over", Unordered(Demand.CONFLICT, 0, 1, 1, [2, 0], [2])),
        ("a rescanning worker sees a late task", Deadlock([2])),
        ("but never misses a ready one", Deadlock([2])),
        ("a blocking worker may miss it", Deadlock()),
    ],
)
def test_a_run_that_breaks_the_rule_does_not_replay(name, fault):
    with pytest.raises(CheckerError, match="does not replay"):
        Replayer(Problem(plan_of(CASES[name][0]))).evidence(fault)


def undecided(engine, plan, against=None, serial=None):
    """The claims that the search decides and the engine does not. It must be right on the rest."""
    subject, place = plan_of(plan), json.dumps([plan, against, serial])
    report = check_plan(
        subject,
        against=against and plan_of(against),
        serial=serial and np.array(serial),
        settings=Settings(engine=engine),
    )
    expected = judge(plan, against, serial=serial and [subject.ids[task] for task in serial])
    differ = {claim for claim, got in verdicts(report).items() if got != expected.verdicts[claim]}
    assert all(verdicts(report)[claim] == "unknown" for claim in differ), place
    for found in report.findings:
        assert found.code in expected.codes, place
        pairs = {"race": expected.races, "broken-dependency": expected.broken}.get(found.code)
        assert pairs is None or (found.tasks[0], found.tasks[-1]) in pairs, place
        assert found.code != "deadlock" or set(found.tasks) <= expected.stuck, place
    return differ


def random_case(seed):
    """A plan with windows, and perhaps a baseline and a serial order."""
    rng = random.Random(seed)
    plan = (waiting_plan if seed % 4 else random_plan)(rng)
    baseline = rng.choice([None, None, plan, windowed(rng, plan)])
    serial = list(range(len(plan["tasks"]))) if rng.random() < 0.2 else None
    return plan if baseline and rng.random() < 0.2 else windowed(rng, plan), baseline, serial


def assert_graph_decides_most(seeds):
    tally = Counter(bool(undecided("graph", *random_case(seed))) for seed in seeds)
    assert tally[True] < 0.06 * len(seeds)
    return tally


def test_graph_is_never_wrong_and_seldom_undecided():
    assert_graph_decides_most(range(200))


def test_z3_is_exact_but_for_reordered_posts():
    for seed in range(200, 230):
        assert undecided("z3", *random_case(seed)) <= {"messages"}


@settings(max_examples=15)
@given(plans(max_tasks=6, max_queues=3), st.integers(0, 2**32))
def test_proved_plans_that_gain_windows(plan, seed):
    data = to_dict(plan)
    assert undecided("auto", windowed(random.Random(seed), data), data) <= {"messages"}


@pytest.mark.nightly
def test_no_false_proof_and_no_false_alarm_in_4_000_plans(record_property):
    record_property("windows, by whether undecided", dict(assert_graph_decides_most(range(4000))))
    for seed in range(0, 4000, 7):
        assert undecided("z3", *random_case(seed)) <= {"messages"}


@pytest.mark.nightly
def test_the_paths_of_large_plans_agree(monkeypatch):
    monkeypatch.setattr(jit, "COMPILE_ABOVE", -1)
    monkeypatch.setattr(precedence, "CHAINS_ABOVE", 0)
    monkeypatch.setattr(orderings, "GATES_ABOVE", 0)
    monkeypatch.setattr(orderings, "THIN_ABOVE", 0)
    assert_graph_decides_most(range(300))


def test_order_through_several_events_needs_no_clocks(monkeypatch):
    def no_clocks(run, first, then, deadline):
        assert not len(first)
        return np.zeros(0, np.bool_)

    monkeypatch.setattr(precedence, "_clocks_order", no_clocks)
    task = np.arange(60)
    plan = Plan.from_arrays(
        60,
        {"w": task[::-1]},
        signals=(task, task // 3),
        waits=(task[3:], task[3:] // 3 - 1, 3),
        needs=(task[15:], task[:-15]),
        windows={"w": 64},
    )
    assert verify(plan, engine="graph").verdict == "proved"


@pytest.mark.parametrize(("distance", "verdict"), [(63, "refuted"), (64, "proved")])
def test_a_long_queue_is_ordered_just_across_its_depth(distance, verdict):
    task = np.arange(300)
    plan = Plan.from_arrays(
        600,
        {"w": task, "other": 300 + task},
        signals=(300 + task, 0),
        waits=(task, 0, task + 1),
        needs=(task[distance:], task[:-distance]),
        windows={"w": 64},
    )
    assert verify(plan, engine="graph").verdict == verdict


@pytest.mark.parametrize(
    ("depth", "blocks", "noted"),
    [(8, False, False), (8, True, True), (2, False, True), (0, False, True)],
)
def test_a_window_that_differs_from_the_baselines_is_noted(depth, blocks, noted):
    after, before = plan_of(window([PAD], depth, blocks=blocks)), plan_of(window([PAD]))
    notes = verify(after, against=before, engine="graph").notes
    assert any("windows differ from the baseline's, first at w" in note for note in notes) == noted


def posts_in_doubt():
    posts = [{"id": id, "posts": {"c": id[0]}} for id in ("m1", "n1", "m2", "n2")]
    data = seen_already(posts[0] | {"waits": {"go": 1}}, posts[1] | {"waits": {"e": 1}})
    data["tasks"] += posts[2:]
    data["queues"]["peer"], data["channels"] = ["m2", "n2"], {"c": ["w", "peer"]}
    return data


@pytest.mark.parametrize(
    ("claim", "data"),
    [
        (
            "race-free",
            seen_already(
                writer("a", go=1),
                writer("b", e=1),
                {"id": "c", "reads": ["y"], "waits": {"go": 1}},
                {"id": "d", "writes": ["y"], "waits": {"e": 1}},
            ),
        ),
        ("messages", posts_in_doubt()),
        (
            "deadlock-free",
            seen_already(
                {"id": "a", "waits": {"f": 1}},
                {"id": "b", "waits": {"e": 1}, "signals": ["f"]},
                blocks=True,
            ),
        ),
    ],
)
def test_a_search_for_runs_stops_when_time_is_up(monkeypatch, claim, data):
    monkeypatch.setattr(window_runs, "_STEPS_A_TASK", 10**9)
    assert "no run was found" in verify(plan_of(data), engine="graph").claim(claim).reason
    late = verify(plan_of(data), engine="graph", timeout=1e-9).claim(claim)
    assert (late.verdict, late.reason) == ("unknown", precedence.OUT_OF_TIME)


@pytest.mark.parametrize("name", ["b", "it rests on b"])
def test_a_tasks_name_does_not_choose_the_advice(name):
    data = seen_already(
        {"id": "a", "waits": {"e": 1}}, {"id": name, "waits": {"e": 1}, "needs": ["a"]}
    )
    text = verify(plan_of(data), engine="graph").summary()
    assert 'or take the window off; engine="z3" may decide' in text and "--" not in text


@pytest.mark.parametrize(("blocks", "behind"), [(True, True), (True, False), (False, True)])
def test_a_wait_that_may_stall_a_blocking_queue_is_never_the_whole_hint(blocks, behind):
    first = {"id": "a", "waits": {"go": 1}}
    data = window([NEEDS_A, first] if behind else [first, NEEDS_A], blocks=blocks)
    (found,) = verify(plan_of(data), engine="graph").findings
    hinted = [first | {"signals": ["new"]}, NEEDS_A | {"waits": {"new": 1}}]
    stalls = bool(judge(window(hinted[::-1] if behind else hinted, blocks=blocks)).stuck)
    assert stalls == (blocks and behind)
    assert found.hint.endswith(": have b wait for a new event that a signals") == (not stalls)
    assert found.edits
