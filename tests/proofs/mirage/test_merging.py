import random
from collections import Counter

from schedproof import verify
from schedproof.proofs.mirage.merging import merged
from schedproof.specs.mirage.file import encode_file
from schedproof.specs.mirage.graph import TaskGraph
from schedproof.specs.mirage.lowering import Lowered
from tests.support.mirage import random_graph


def test_a_merged_plan_has_the_verdicts_of_the_whole_one():
    rng, seen = random.Random(1), Counter()
    for _ in range(200):
        made = random_graph(rng)
        lowering = Lowered(TaskGraph(encode_file(made))).subject
        whole = lowering.unqueued()
        smaller = merged(whole, lowering.likeness())
        if len(smaller) < len(whole):
            ours, theirs = (verify(plan, engine="graph") for plan in (smaller, whole))
            assert [c.verdict for c in ours.claims] == [c.verdict for c in theirs.claims], made
            seen[ours.claim("race-free").verdict] += 1
    assert len(seen) == 3
