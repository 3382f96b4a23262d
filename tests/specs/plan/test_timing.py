import math
from itertools import count, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import InputError, Plan, verify
from schedproof.specs.plan.timing import simulate
from schedproof.strategies import plans
from tests.support.plans import plan

EVENTS = st.sampled_from("abc")
TASK = st.fixed_dictionaries(
    {
        "waits": st.just({}) | st.dictionaries(EVENTS, st.integers(0, 3), max_size=2),
        "signals": st.lists(EVENTS, max_size=3),
        "cost": st.none() | st.integers(0, 4),
    }
)


@st.composite
def any_plans(draw):
    """Sound or stuck, and in half the draws with queues that lose, repeat and stray."""
    drawn = draw(st.lists(TASK, min_size=1, max_size=8))
    tasks = [{"id": f"t{k}", **task} for k, task in enumerate(drawn)]
    entries = [task["id"] for task in tasks]
    if draw(st.booleans()):
        entries = draw(st.lists(st.sampled_from([*entries, "stray"]), max_size=10))
    queues = {f"q{k}": [] for k in range(draw(st.integers(1, 4)))}
    for entry in entries:
        queues[draw(st.sampled_from(list(queues)))].append(entry)
    return plan(tasks, queues)


def ticked(subject):
    """Each slot's (start, finish), or None, from a clock that ticks and recounts every signal."""
    tasks, queues = {task.id: task for task in subject.tasks()}, subject.queues
    spans = {(queue, k): None for queue, row in queues.items() for k in range(len(row))}

    def is_done(slot):
        return spans[slot] is not None and spans[slot][1] <= now

    def may_start(queue, k):
        if spans[queue, k] or queues[queue][k] not in tasks:
            return False
        sent = [e for q, j in spans if is_done((q, j)) for e in tasks[queues[q][j]].signals]
        waits = tasks[queues[queue][k]].waits or {}
        at_head = all(is_done((queue, j)) for j in range(k) if queues[queue][j] in tasks)
        return at_head and all(sent.count(event) >= n for event, n in waits.items())

    for now in count():
        while ready := [slot for slot in spans if may_start(*slot)]:
            for queue, k in ready:
                cost = tasks[queues[queue][k]].cost
                spans[queue, k] = (now, now + (1 if cost is None else cost))
        if all(span is None or span[1] <= now for span in spans.values()):
            break
    return spans


@settings(max_examples=300)
@given(any_plans())
def test_the_times_are_those_of_a_ticking_clock(subject):
    timeline, spans, queues = simulate(subject), ticked(subject), subject.queues
    times = np.column_stack([timeline.slot_start, timeline.slot_finish])
    expected = [span or (math.nan, math.nan) for span in spans.values()]
    np.testing.assert_array_equal(times, np.reshape(expected, (-1, 2)))

    ran = [(queue, queues[queue][k], span) for (queue, k), span in spans.items() if span]
    end = max((span[1] for *_, span in ran), default=0)
    finishes = len(ran) == len(spans) and {id for _, id, _ in ran} == set(subject.ids)
    assert (timeline.end, timeline.makespan) == (end, end if finishes else None)
    assert timeline.idle == {q: end - sum(b - a for p, _, (a, b) in ran if p == q) for q in queues}
    firsts = [
        min((span for _, other, span in ran if other == id), default=(math.nan, math.nan))
        for id in subject.ids
    ]
    np.testing.assert_array_equal(np.column_stack([timeline.start, timeline.finish]), firsts)


@settings(max_examples=150)
@given(any_plans())
def test_the_critical_path_is_an_unbroken_chain_of_causes(subject):
    timeline = simulate(subject)
    slots, queue = timeline.critical_slots, subject.slots.owners()
    assert [0, *timeline.slot_finish[slots]] == [*timeline.slot_start[slots], timeline.end]
    path = zip(slots, map(subject.task, timeline.critical_path), strict=True)
    for (a, first), (b, second) in pairwise(path):
        assert (queue[a] == queue[b] and a < b) or set(first.signals) & set(second.waits)


@settings(max_examples=40)
@given(plans())
def test_a_proved_plan_finishes_and_keeps_its_needs(subject):
    timeline = simulate(subject)
    assert 1 <= timeline.makespan <= len(subject)
    assert (timeline.finish[subject.needs.needed] <= timeline.start[subject.needs.task]).all()


def test_a_wait_for_two_of_three_signals_ends_at_the_second_earliest():
    senders = [{"id": f"s{cost}", "cost": cost, "signals": ["e"]} for cost in (5, 1.5, 3)]
    timeline = simulate(plan([*senders, {"id": "w", "waits": {"e": 2}, "cost": 4}]))
    assert timeline.start.tolist() == [0, 0, 0, 3]
    assert (timeline.makespan, timeline.critical_path) == (7, ["s3", "w"])
    assert timeline.idle == {"q0": 2, "q1": 5.5, "q2": 4, "q3": 3}
    assert repr(timeline) == "<Timeline with a makespan of 7>"


def test_a_deadlock_has_an_end_but_no_makespan():
    tasks = [{"id": "a"}, {"id": "b", "waits": {"e": 1}}, {"id": "c", "signals": ["e"]}]
    stuck = plan(tasks, {"q": ["a", "b", "c"]})
    timeline = simulate(stuck, default_cost=2)
    assert verify(stuck, engine="graph").claim("deadlock-free").verdict == "refuted"
    assert (timeline.makespan, timeline.end, timeline.critical_path) == (None, 2, ["a"])
    assert np.isnan(timeline.start).tolist() == [False, True, True]
    assert repr(timeline) == "<Timeline that stops unfinished at 2>"


def test_a_long_chain_across_queues_is_all_critical():
    task = np.arange(100_000)
    queues = {f"q{k}": task[k::7] for k in range(7)}
    chain = Plan.from_arrays(
        len(task), queues, signals=(task, task), waits=(task[1:], task[:-1], 1)
    )
    timeline = simulate(chain)
    assert timeline.makespan == len(timeline.critical_slots) == len(task)


@pytest.mark.parametrize(
    "cost", [-1, math.nan, math.inf, "1", None, pytest.param(10**400, id="no float")]
)
def test_a_bad_default_cost_is_refused(cost):
    with pytest.raises(InputError, match="default_cost must be a finite number"):
        simulate(plan(), default_cost=cost)


def test_what_cannot_be_timed_is_refused():
    with pytest.raises(InputError, match="takes a Plan, not a str"):
        simulate("plan.json")
    with pytest.raises(InputError, match="more than a float can hold"):
        simulate(plan(), default_cost=1e308)
