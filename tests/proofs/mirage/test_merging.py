import random
from collections import Counter

from schedproof import verify
from schedproof.proofs.mirage.merging import merged
from schedproof.specs.mirage.file import encode_file
from schedproof.specs.mirage.graph import TaskGraph
from schedproof.specs.mirage.lowering import LoweredPair
from tests.support.mirage import graph, random_graph, task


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
