"""The corners of the `z3` engine that random plans seldom reach. The oracle judges the rest."""

from itertools import product

import pytest

from schedproof import Plan, Task, verify
from schedproof.proofs.plan import check
from schedproof.proofs.smt import clashes, engine
from schedproof.proofs.smt.solver import Answer
from tests.support.oracle import judge
from tests.support.plans import codes, document, plan, plan_of, verdicts

PAIR = Plan.from_tasks([Task("a", writes=["x"]), Task("b", reads=["x"])], {"0": ["a", "b"]})


def reasons(subject, against=None, **options):
    report = verify(subject, against, "z3", **options)
    return [claim.reason for claim in report.claims if claim.reason]


def test_nothing_is_proved_once_the_steps_are_spent(monkeypatch):
    monkeypatch.setitem(check._Z3_EFFORT, "z3", 1e-6)
    assert "z3 reached its resource limit" in reasons(PAIR)[0]
    assert reasons(PAIR, timeout=600) == []


@pytest.mark.parametrize(
    ("reason", "shown"), [("timeout", "z3 ran out of time"), ("odd", "z3 gave up (odd)")]
)
def test_no_answer_is_no_proof(monkeypatch, reason, shown):
    monkeypatch.setattr(engine, "solve", lambda *_, **__: Answer("unknown", reason=reason))
    assert shown in reasons(PAIR)[0]


def test_a_plan_or_a_baseline_past_the_limit_is_unknown(monkeypatch):
    larger = Plan.from_tasks([*PAIR.tasks(), Task("c")], {"0": ["a", "b", "c"]})
    assert engine.size(PAIR) == 6
    monkeypatch.setattr(engine, "_MOST_ROWS", 6)
    assert reasons(PAIR) == []
    assert "too large for z3" in reasons(larger)[0]
    assert "too large for z3" in reasons(PAIR, larger)[0]


def test_accesses_past_the_limit_are_unknown(monkeypatch):
    monkeypatch.setattr(clashes, "_MOST_TOUCHES", 2)
    assert reasons(PAIR) == []
    monkeypatch.setattr(clashes, "_MOST_TOUCHES", 1)
    assert "too large for z3" in reasons(PAIR)[0]


def ids(tasks, *queues):
    """A plan of bare tasks, each named by a letter."""
    return plan([{"id": id} for id in tasks], {f"q{n}": list(row) for n, row in enumerate(queues)})


@pytest.mark.parametrize(
    ("subject", "baseline", "found"),
    [
        (ids("abc", "ac"), None, [("lost-task", "b")]),
        (ids("abc", "abc", "b"), None, [("repeated-task", "b")]),
        (ids("a", "aa"), None, [("repeated-task", "a")]),
        (ids("a", "axx"), None, [("extra-task", "x")]),
        (ids("abc", "abcx"), None, [("extra-task", "x")]),
        (ids("a", "ax"), ids("ab", "ab"), [("extra-task", "x"), ("lost-task", "b")]),
        (ids("abc", "abc"), ids("dcba", "abcd"), [("lost-task", "d")]),
        (ids("abc", "abc"), ids("ca", "ac"), [("extra-task", "b")]),
        (
            plan([{"id": "a"}, {"id": "b", "reads": ["x"]}]),
            ids("ba", "ab"),
            [("changed-task", "b")],
        ),
    ],
    ids=range(9),
)
def test_each_misfit_is_found_and_named(subject, baseline, found):
    findings = verify(subject, baseline, "z3").findings
    assert sorted((finding.code, *finding.tasks) for finding in findings) == found


def test_strays_cannot_pass_for_a_lost_task():
    assert codes(verify(ids("abc", "bcxy"), engine="z3")) == ["extra-task", "lost-task"]


@pytest.mark.parametrize(
    ("queues", "fault"),
    [
        ({"0": ["a"], "1": ["b", "c"]}, "has a race"),
        ({"0": ["c", "a", "b"]}, "deadlocks"),
        ({"0": ["a", "b"]}, "does not queue each task once"),
    ],
)
def test_a_faulty_baseline_defines_no_order(queues, fault):
    tasks = [
        {"id": "a", "writes": ["x"]},
        {"id": "b", "reads": ["x"], "signals": ["e"]},
        {"id": "c", "waits": {"e": 1}},
    ]
    (reason,) = reasons(plan(tasks, {"0": ["a", "b", "c"]}), plan(tasks, queues))
    assert fault in reason


def posting(members, **tags):
    """Each queue posts its tags, which are letters, to one channel of `members`."""
    queues = {queue: [f"{queue}{n}" for n in range(len(row))] for queue, row in tags.items()}
    tasks = [
        {"id": f"{queue}{n}", "posts": {"c": tag}}
        for queue, row in tags.items()
        for n, tag in enumerate(row)
    ]
    return document(tasks, queues, channels={"c": list(members)})


def circle(count):
    """`b` and `c` could open each other's partial waits, if no run had to start somewhere."""
    return document(
        [
            {"id": "a", "writes": ["x"], "signals": ["e"]},
            {"id": "b", "waits": {"e": 1}, "signals": ["f"]},
            {"id": "c", "waits": {"f": 1}, "signals": ["e"]},
            {"id": "d", "waits": {"e": count}, "reads": ["x"]},
        ]
    )


def touching(*modes):
    """Unordered tasks that touch one buffer."""
    tasks = [{"id": f"t{n}", **dict.fromkeys(each.split(), ("x",))} for n, each in enumerate(modes)]
    return document(tasks)


@pytest.mark.parametrize(
    "data",
    [
        posting("pq", p="mn", q="mn"),
        posting("pq", p="mn", q="m"),
        posting("pq", p="m", q="mn"),
        posting("pqr", p="m", q="n", r="m"),
        posting("pqr", p="m", q="m", r="n"),
        posting("pq", p="m", q="m", r="m"),
        *map(circle, range(4)),
        document([{"id": "a", "waits": {"never": 1}}]),
        touching("reads", "reads"),
        touching("accumulates", "accumulates"),
        touching("reads", "accumulates"),
        touching("writes", "writes"),
        touching("reads accumulates", "reads"),
        touching("reads accumulates", "accumulates"),
    ],
    ids=range(17),
)
def test_the_oracle_agrees_on(data):
    report, expected = verify(plan_of(data), engine="z3"), judge(data)
    assert (verdicts(report), set(codes(report))) == (expected.verdicts, expected.codes)


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize("modes", [*product(["reads", "writes"], repeat=3)], ids="-".join)
def test_a_race_is_found_at_any_place_among_a_buffers_users(modes, first):
    """One task comes first, and leaves the other two unordered."""
    tasks = [{"id": f"t{n}", mode: ["x"], "waits": {"e": 1}} for n, mode in enumerate(modes)]
    tasks[first] |= {"waits": {}, "signals": ["e"]}
    others = [task for task in tasks if task["waits"]]
    races = [[task["id"] for task in others]] if any("writes" in task for task in others) else []
    assert [sorted(f.tasks) for f in verify(plan(tasks), engine="z3").findings] == races
