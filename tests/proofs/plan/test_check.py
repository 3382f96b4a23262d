import numpy as np
import pytest

from schedproof import CheckerError, verify
from schedproof.proofs.checker.engine import GraphEngine
from schedproof.proofs.plan import check
from schedproof.proofs.problem import (
    Deadlock,
    Demand,
    Misfit,
    Mismatch,
    Misqueued,
    NoBaselineOrder,
    Undecided,
    Unordered,
)
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import PLAN
from tests.support.plans import codes, document, plan, plan_of, racing, verdicts

both_engines = pytest.mark.parametrize("engine", ["graph", "z3"])


def test_auto_asks_both_engines_about_a_small_plan_and_only_graph_about_a_large_one(monkeypatch):
    assert [claim.engines for claim in verify(plan()).claims] == [["graph", "z3"]] * 5
    monkeypatch.setattr(check, "AUTO_Z3_SIZE", 3)
    assert [claim.engines for claim in verify(plan()).claims] == [["graph"]] * 5


def test_graphs_verdict_stands_when_z3_runs_out_of_time():
    report = verify(plan(), timeout=1e-9)
    assert report.verdict == "proved"
    assert report.claim("race-free").engines == ["graph"]


def test_z3_alone_out_of_time_proves_nothing():
    report = verify(plan(), engine="z3", timeout=1e-9)
    assert set(verdicts(report).values()) == {"unknown"}
    assert "ran out of time" in report.claim("permutation").reason


def test_engines_that_disagree_are_our_bug(monkeypatch):
    monkeypatch.setattr(GraphEngine, "race_free", lambda self: [])
    with pytest.raises(CheckerError, match="graph says proved, and z3 says refuted"):
        verify(plan_of(racing()))


@pytest.mark.parametrize(
    ("claim", "fault"),
    [
        ("permutation", Misqueued(Misfit.UNQUEUED, [0])),
        ("permutation", Misqueued(Misfit.REPEATED, [0])),
        ("permutation", Misqueued(Misfit.CHANGED, [0])),
        ("deadlock_free", Deadlock()),
        ("race_free", Unordered(Demand.CONFLICT, 0, 1)),
        ("dependencies", Unordered(Demand.NEEDS, 0, 1)),
        ("dependencies", Unordered(Demand.NEEDS, 1, 0)),
        ("dependencies", Unordered(Demand.BASELINE_ORDER, 1, 0)),
        ("messages", Mismatch(0, (0, 1), 0)),
    ],
)
def test_a_fault_that_does_not_replay_is_never_shown(monkeypatch, claim, fault):
    monkeypatch.setattr(GraphEngine, claim, lambda self: [fault])
    sound = document(channels={"c": ["dma", "cube"]})
    with pytest.raises(CheckerError, match="does not replay"):
        verify(plan_of(sound), plan_of(sound), "graph")


@both_engines
def test_claims_that_rest_on_a_refuted_one_are_unknown(engine):
    report = verify(plan(queues={"one": ["matmul", "fetch"]}), engine=engine)
    assert list(verdicts(report).values()) == ["proved", "refuted", "unknown", "unknown", "proved"]
    reason = report.claim("race-free").reason
    assert reason == "not checked: it rests on deadlock-free, which is refuted"


@both_engines
def test_a_racing_baseline_defines_no_order(engine):
    report = verify(plan(), plan_of(racing()), engine)
    assert report.verdict == "unknown"
    assert "the baseline has a race" in report.claim("dependencies").reason
    assert report.claim("dependencies").engines == []


@both_engines
def test_tasks_cannot_open_each_others_gates_in_a_circle(engine):
    """`b` could release `a` only after `a` has run, so `a` really does wait for `c`."""
    tasks = [
        {"id": "a", "waits": {"e": 1}, "signals": ["f"], "reads": ["x"]},
        {"id": "b", "waits": {"f": 1}, "signals": ["e"]},
        {"id": "c", "signals": ["e"], "writes": ["x"]},
    ]
    assert verify(plan(tasks), engine=engine).verdict == "proved"


@pytest.mark.parametrize(
    ("fields", "code", "count"),
    [
        (lambda i: ({"writes": [f"x{i}"]}, {"reads": [f"x{i}"]}), "race", 10_000),
        (lambda i: ({}, {"needs": [f"put{i}"]}), "broken-dependency", 10_000),
        (lambda i: ({}, {"waits": {f"e{i}": 1}}), "deadlock", 10_000),
    ],
)
@pytest.mark.usefixtures("no_copies")
def test_ten_thousand_faults_of_one_cause_are_one_finding(fields, code, count):
    tasks = [
        {"id": f"{name}{i}", **more}
        for i in range(10_000)
        for name, more in zip(("put", "get"), fields(i), strict=True)
    ]
    queues = {"a": [task["id"] for task in tasks[::2]], "b": [task["id"] for task in tasks[1::2]]}
    report = verify(plan(tasks, queues))
    assert [(finding.code, finding.count) for finding in report.findings] == [(code, count)]
    assert "10,000" in report.findings[0].message
    assert len(str(report).splitlines()) < 16


def test_ten_thousand_lost_tasks_are_one_finding():
    report = verify(plan([{"id": i} for i in range(10_001)], {"q": [0]}))
    assert [(finding.count, len(finding.tasks)) for finding in report.findings] == [(10_000, 100)]


def test_different_causes_get_a_finding_each_up_to_a_limit():
    tasks = [{"id": f"{buffer}{i}", "writes": [buffer]} for buffer in "abcdefgh" for i in (0, 1)]
    report = verify(plan(tasks))
    assert (codes(report), len(report.findings)) == (["race"], 6)
    assert report.notes == ["race-free has 2 more causes of failure, not shown"]


def test_a_change_of_a_channels_queues_is_noted():
    before = plan(channels={"c": ["dma", "cube"]})
    assert "channels' queues differ" in verify(plan(channels={"c": ["dma"]}), before).notes[0]


@pytest.fixture
def second(monkeypatch):
    """Puts a copy of the graph engine in Z3's place, for a test to tamper with."""

    class Second(GraphEngine):
        def __init__(self, problem, budget):
            super().__init__(problem, None)
            Second.budget = budget

    monkeypatch.setattr(check, "Z3Engine", Second)
    monkeypatch.setattr(check, "AUTO_Z3_SIZE", 6_000)
    return Second


def raising(error):
    def claim(self):
        raise error

    return claim


@pytest.mark.parametrize(
    ("engine", "baseline", "limit", "asked"),
    [
        ("auto", None, 10, ["graph", "z3"]),
        ("auto", None, 9, ["graph"]),
        ("auto", plan(), 20, ["graph", "z3"]),
        ("auto", plan(), 19, ["graph"]),
        ("graph", None, 10, ["graph"]),
        ("z3", None, 9, ["z3"]),
    ],
    ids=range(6),
)
def test_the_size_of_plan_and_baseline_picks_the_engines(
    monkeypatch, second, engine, baseline, limit, asked
):
    monkeypatch.setattr(check, "AUTO_Z3_SIZE", limit)
    assert [claim.engines for claim in verify(plan(), baseline, engine).claims] == [asked] * 5


def test_the_second_engine_always_has_a_limit(second, monkeypatch):
    monkeypatch.setattr(check, "Budget", lambda effort, timeout: (effort, timeout))
    limits = [({}, (10, None)), ({"engine": "z3"}, (300, None)), ({"timeout": 7}, (10, 7))]
    for options, limit in limits:
        verify(plan(), **options)
        assert second.budget == limit


def test_a_proof_is_not_shown_when_the_second_engine_refutes(second):
    second.deadlock_free = lambda self: [Deadlock()]
    with pytest.raises(CheckerError, match="graph says proved, and z3 says refuted"):
        verify(plan())


def test_a_proof_is_not_shown_when_the_second_engine_finds_no_order_in_the_baseline(second):
    second.dependencies = raising(NoBaselineOrder("has a race"))
    with pytest.raises(CheckerError, match="graph says proved, and z3 says unknown"):
        verify(plan(), plan())


def test_a_claim_names_only_the_engines_that_decided_it(second):
    second.messages = raising(Undecided("out of time"))
    both, alone = (verify(plan(), engine=name).claim("messages") for name in ("auto", "z3"))
    assert (both.verdict, both.engines) == ("proved", ["graph"])
    assert (alone.verdict, alone.engines, alone.reason) == ("unknown", [], "out of time")


def test_a_report_says_what_it_covered_and_assumes():
    report = verify(plan(), engine="graph")
    assert report.claim("permutation").covered == "2 tasks in 2 queues"
    assert report.assumptions == [check.ASSUMPTION]


def test_the_solver_alone_says_that_it_does_not_count_faults(second):
    assert "one fault of each kind" in verify(plan_of(racing()), engine="z3").notes[0]


def test_two_tasks_that_break_two_demands_are_shown_once():
    report = verify(
        plan(queues={"q": ["matmul", "fetch"]}, tasks=racing()["tasks"]), plan(), "graph"
    )
    assert [finding.code for finding in report.findings] == ["broken-dependency"]


def test_each_step_is_announced():
    steps = []
    check.check_plan(plan_of(racing()), settings=Settings(engine="graph", progress=steps.append))
    assert steps[:5] == [f"graph: {claim}" for claim in PLAN]
    assert steps[5] == "replaying a fault of race-free"


def test_a_serial_order_must_list_each_task_once():
    with pytest.raises(CheckerError, match="does not list every task once"):
        check.check_plan(plan(), serial=np.array([0, 0]), settings=Settings())


def two_writers(**options):
    """With a window, b may run while a waits."""
    tasks = [
        {"id": "a", "writes": ["x"], "waits": {"e": 1}},
        {"id": "b", "writes": ["x"]},
        {"id": "c", "signals": ["e"]},
    ]
    return plan(tasks, {"q": ["a", "b"], "r": ["c"]}, **options)


def test_a_window_counts_whether_the_plan_or_its_baseline_has_it():
    assert verify(two_writers(), two_writers(), "graph")
    assert verify(two_writers(windows={"q": 2}), engine="graph").verdict == "refuted"
    claim = verify(two_writers(), two_writers(windows={"q": 2}), "graph").claim("dependencies")
    assert claim.verdict == "unknown"
