import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from schedproof import Plan, Task, verify
from schedproof.proofs.mirage import merging
from schedproof.proofs.mirage.merging import merged
from schedproof.specs.mirage.file import encode_file
from schedproof.specs.mirage.graph import TaskGraph
from schedproof.specs.mirage.lowering import LoweredPair
from schedproof.specs.plan.columns import Accesses, Mode
from tests.support.mirage import graph, random_graph, task


@pytest.mark.usefixtures("no_copies")
def test_a_merged_plan_has_the_verdicts_of_the_whole_one():
    rng, seen = random.Random(1), Counter()
    for _ in range(120):
        made = random_graph(rng)
        lowering = LoweredPair(TaskGraph(encode_file(made))).subject
        whole = lowering.unqueued()
        smaller = merged(whole, lowering.likeness())
        if smaller is not whole:
            ours, theirs = (verify(plan, engine="graph") for plan in (smaller, whole))
            assert [c.verdict for c in ours.claims] == [c.verdict for c in theirs.claims], made
            seen[ours.claim("race-free").verdict] += 1
    assert len(seen) == 3


def test_like_tasks_become_one_and_share_a_queue_with_those_they_wait_for():
    writers = [task(["x"], [name], triggers=2) for name in "ab"]
    made = graph(*writers, task(["a"], ["c"], waits=2))
    lowering = LoweredPair(TaskGraph(encode_file(made))).subject
    smaller = merged(lowering.unqueued(), lowering.likeness())
    assert (len(smaller), len(smaller.queue_names)) == (4, 1)


def unqueued(*tasks):
    return Plan.from_tasks(tasks, {each.id: [each.id] for each in tasks})


R, W, A = Mode.READ, Mode.WRITE, Mode.ACCUMULATE


@pytest.mark.parametrize(
    ("ranges", "joined"),
    [
        ([(0, 0, 4, W), (1, 4, 8, W), (1, 9, 12, W)], [(0, 0, 8, W), (0, 9, 12, W)]),
        ([(0, 0, 8, R), (1, 2, 4, R), (2, 0, 8, W)], [(0, 0, 8, R), (1, 0, 8, W)]),
        ([(0, 0, 2, R), (0, 4, 6, R), (1, 6, 8, R)], [(0, 0, 2, R), (0, 4, 8, R)]),
        ([(0, 0, 4, A), (1, 2, 6, A)], [(0, 0, 6, A)]),
        ([(0, 0, 4, R), (1, 4, 8, W)], [(0, 0, 4, R), (0, 4, 8, W)]),
        ([(2, 0, 4, R), (2, 2, 6, W)], [(1, 0, 4, R), (1, 2, 6, W)]),
        ([(0, 0, 4, W), (1, 8, 9, R), (2, 0, 9, W)], [(0, 0, 4, W), (0, 8, 9, R), (1, 0, 9, W)]),
        ([(0, 0, 4, W), (1, 3, 8, W)], None),
        ([(0, 0, 4, R), (1, 3, 8, A)], None),
        ([(0, 0, 9, R), (0, 1, 2, R), (1, 5, 6, W)], None),
    ],
)
def test_ranges_are_joined_unless_like_tasks_may_conflict(ranges, joined):
    """Rows of (task, start, stop, mode). Tasks 0 and 1 are alike."""
    owner, *columns = np.array(ranges).T
    plan = unqueued(*map(Task, "abc"))
    plan = replace(plan, buffers=["x"], accesses=Accesses(owner, 0 * owner, *columns))
    smaller = merged(plan, np.array([0, 0, 1]))
    owner, _, *columns = smaller.accesses
    assert (None if smaller is plan else list(zip(owner, *columns, strict=True))) == joined


@pytest.mark.parametrize(
    ("most", "queues"), [(5, [[0, 4], [1], [2, 3]]), (4, [[0], [1], [2], [3], [4]])]
)
def test_a_task_joins_only_the_queue_of_one_that_it_waits_for(monkeypatch, most, queues):
    monkeypatch.setattr(merging, "_MOST_THREADED", most)
    plan = unqueued(
        Task("a", signals=["e"]),
        Task("b"),
        Task("c", signals=["e"]),
        Task("d", waits={"e": 2}),
        Task("e", waits={"e": 2}),
    )
    slots = merged(plan, np.arange(5)).slots
    assert sorted(slots.row(k).tolist() for k in range(len(slots.sizes()))) == queues


def test_a_wait_for_an_event_that_nobody_triggers_still_hangs():
    smaller = merged(unqueued(Task("a", waits={"never": 1})), np.arange(1))
    assert verify(smaller, engine="graph").claim("deadlock-free").verdict == "refuted"
