from itertools import permutations, product

from schedproof import Plan, verify
from schedproof.proofs.checker import precedence
from tests.support.plans import plan


def counts(subject):
    return sorted(finding.count for finding in verify(subject, engine="graph").findings)


def test_no_need_of_the_plan_stands_in_for_another_of_the_baseline():
    pairs = list(permutations(range(3), 2))
    for (task, needed), own, order in product(pairs, pairs, permutations(range(3))):
        first = [needed, task, 3 - task - needed]
        baseline = Plan.from_arrays(3, {"q": first}, needs=([task], [needed]))
        subject = Plan.from_arrays(3, {"q": order}, needs=([own[0]], [own[1]]))
        broken = {(a, b) for a, b in [(task, needed), own] if order.index(a) < order.index(b)}
        assert len(verify(subject, baseline, "graph").findings) == len(broken)


def test_races_on_one_buffer_have_a_cause_for_each_two_stages():
    stages = [("put", "get"), ("get", "put"), ("put", "get"), ("sum", "put"), ("get", "sum")]
    tasks = [
        {"id": f"t{pair}{side}", "stage": stage, "writes": [[buffer, pair, pair + 1]]}
        for pair, (buffer, two) in enumerate(zip("xxyxx", stages, strict=True))
        for side, stage in enumerate(two)
    ]
    findings = verify(plan(tasks), engine="graph").findings
    assert {min(f.tasks): f.count for f in findings} == {"t00": 2, "t20": 1, "t30": 1, "t40": 1}
    assert counts(plan(tasks[:4])) == [2]


def test_broken_needs_have_a_cause_for_each_two_stages_or_else_names():
    def needs(*pairs, **stage):
        tasks = [{"id": task, "needs": [needed], **stage} for task, needed in pairs]
        return plan(tasks + [{"id": needed, **stage} for _, needed in pairs])

    pairs = [("get0", "put0"), ("get1", "put1"), ("get2", "sum2"), ("add3", "put3")]
    assert counts(needs(*pairs)) == [1, 1, 2]
    assert counts(needs(*pairs, stage="all")) == [4]


def test_a_need_that_is_listed_twice_counts_once():
    assert counts(plan([{"id": "a"}, {"id": "b", "needs": ["a", "a"]}])) == [1]


def test_the_time_limit_runs_from_the_start_of_the_check(monkeypatch):
    monkeypatch.setattr(precedence, "_UNTIMED_WORK", -1)
    assert verify(plan(), engine="graph", timeout=600).verdict == "proved"
    assert verify(plan(), engine="graph", timeout=1e-9).verdict == "unknown"
