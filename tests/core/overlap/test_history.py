import random

import pytest

from schedproof.core.overlap import history
from schedproof.core.overlap.history import History


@pytest.mark.parametrize("crowd", [1, 2, 100])
def test_an_access_follows_every_earlier_one_that_it_conflicts_with(monkeypatch, crowd):
    monkeypatch.setattr(history, "CROWD", crowd)
    draw = random.Random(crowd)
    for _ in range(200):
        seen, accesses, ancestors = History(), [], []
        for node in range(12):
            (start, stop), writes = sorted(draw.choices(range(9), k=2)), draw.random() < 0.3
            direct = seen.touch(node, start, stop, writes=writes)
            ancestors.append(direct.union(*(ancestors[other] for other in direct)))
            rivals = {
                other
                for other, (low, high, wrote) in enumerate(accesses)
                if max(low, start) < min(high, stop) and (writes or wrote)
            }
            assert rivals <= ancestors[node]
            assert crowd < 12 or direct <= rivals, "with no crowd, nothing is ordered needlessly"
            accesses.append((start, stop, writes))


@pytest.mark.parametrize("shape", ["cache", "reads of all, then writes of each"])
def test_the_pairs_to_order_grow_in_step_with_the_accesses(shape):
    seen, steps = History(), range(2000)
    accesses = [each for i in steps for each in ((i, i + 1, True), (0, i + 1, False))]
    if shape != "cache":
        accesses = [(0, 2000, False)] * 2000 + [(i, i + 1, True) for i in steps]
    pairs = sum(len(seen.touch(n, a, b, writes=w)) for n, (a, b, w) in enumerate(accesses))
    assert pairs < history.CROWD * len(accesses)
