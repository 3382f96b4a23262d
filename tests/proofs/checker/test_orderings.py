import random
from itertools import product

import numpy as np
import pytest

from schedproof.proofs.checker import orderings
from schedproof.proofs.checker.execution import Execution
from schedproof.proofs.checker.orderings import Orderings, broken
from schedproof.specs.columns import Ragged
from tests.support.precedences import CASES


def demands(rng, precedes):
    """Sets, and the pairs of them that hold, and those that do not. Few of the latter are asked."""
    tasks = range(len(precedes))
    sets = [[task] for task in tasks]
    sets += [rng.choices(tasks, k=rng.randint(2, 3)) for _ in range(8)]
    sets += [np.flatnonzero(row).tolist() for row in (*precedes, *precedes.T) if row.any()]
    allowed = precedes | np.eye(len(precedes), dtype=bool)
    pairs = list(product(range(len(sets)), repeat=2))
    holds = [all(allowed[a, b] for a in sets[i] for b in sets[j]) for i, j in pairs]
    kept = [pair for pair, true in zip(pairs, holds, strict=True) if true]
    return sets, kept, [pair for pair, true in zip(pairs, holds, strict=True) if not true]


def asked(run, sets, pairs):
    first, then = np.array(pairs).T
    return broken(Orderings(Ragged.of(sets), first, then, np.arange(len(pairs))), run, np.inf)


DEMANDS = [demands(random.Random(0), precedes) for _, precedes in CASES]


@pytest.mark.parametrize("limits", [{}, {"THIN_ABOVE": 0}, {"THIN_ABOVE": 0, "_PAIRS_AT_ONCE": 97}])
def test_one_broken_ordering_among_those_that_hold_is_found(monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(orderings, name, value)
    rng = random.Random(0)
    for (plan, precedes), (sets, kept, wrong) in list(zip(CASES, DEMANDS, strict=True))[:60]:
        run = Execution(plan)
        assert not len(asked(run, sets, kept).first)
        for i, j in rng.sample(wrong, min(3, len(wrong))):
            pairs = rng.sample(kept, min(len(kept), rng.choice([0, 5, 100])))
            pairs.insert(row := rng.randint(0, len(pairs)), (i, j))
            found = asked(run, sets, pairs)
            assert set(found.buffer.tolist()) == {row}
            assert set(found.first.tolist()) <= set(sets[i])
            assert set(found.then.tolist()) <= set(sets[j])
            assert not precedes[found.first, found.then].any()


def test_no_broken_ordering_is_taken_for_one_that_an_event_separates():
    for (plan, _), (sets, _, wrong) in zip(CASES, DEMANDS, strict=True):
        first, then = np.array(wrong).T
        demanded = Orderings(Ragged.of(sets), first, then, first)
        assert not orderings._gated(demanded, Execution(plan)).any()
