import numpy as np
import pytest

from schedproof.proofs.checker import conflicts as module
from schedproof.proofs.checker.conflicts import conflicts
from schedproof.proofs.problem import Undecided
from schedproof.specs.plan.columns import Accesses, Mode


def random_accesses(rng, tasks):
    rows = rng.integers(1, 20)
    bounds = rng.choice([[0, 1, 2, 3], [0, 1, 1, 1], [0, 5, 2**62, 2**63 - 1]])
    start, stop = np.sort(rng.choice(bounds, (2, rows)), axis=0)
    buffer = rng.integers(rng.integers(1, 4), size=rows)
    mode = rng.choice(3, rows, p=rng.dirichlet([1, 1, 1]))
    return Accesses(np.sort(rng.integers(tasks, size=rows)), buffer, start, stop, mode)


def conflicting(accesses, tasks):
    """For each buffer, which pairs of tasks conflict on it."""
    table = np.zeros((3, tasks, tasks), bool)
    rows = list(zip(*accesses, strict=True))
    for a, buffer, start, stop, mode in rows:
        for b, other, low, high, how in rows:
            clash = mode != how or mode == Mode.WRITE
            table[buffer, a, b] |= buffer == other and max(start, low) < min(stop, high) and clash
    return table


def test_the_orderings_join_only_conflicting_tasks_and_imply_an_order_of_all_that_conflict():
    rng, tasks = np.random.default_rng(0), 10
    for _ in range(300):
        accesses, time = random_accesses(rng, tasks), rng.permutation(tasks)
        wanted = conflicting(accesses, tasks) & (time[:, None] < time)
        found, implied = conflicts(accesses, time), np.eye(tasks, dtype=bool)
        for first, then, buffer in zip(found.first, found.then, found.buffer, strict=True):
            for a in found.sets.row(first):
                for b in found.sets.row(then):
                    assert a == b or wanted[buffer, a, b]
                    implied[a, b] = True
        assert not (wanted & ~np.linalg.matrix_power(implied, tasks)).any()


def test_accesses_of_one_range_and_mode_make_one_set_and_each_pair_of_sets_comes_once():
    modes = np.repeat([Mode.ACCUMULATE, Mode.READ, Mode.READ], [3, 2, 1])
    accesses = Accesses(np.arange(6), np.zeros(6, int), np.zeros(6, int), np.r_[[2] * 5, 1], modes)
    found = conflicts(accesses, np.arange(6))
    pairs = zip(found.first, found.then, strict=True)
    sets = [[found.sets.row(side).tolist() for side in pair] for pair in pairs]
    assert sets == [[[0, 1, 2], [3, 4]], [[0, 1, 2], [5]]]


@pytest.mark.parametrize(("fuel", "enough"), [(5, True), (4, False)])
def test_a_step_is_one_segment_or_one_batch_before_it(monkeypatch, fuel, enough):
    monkeypatch.setattr(module, "_FUEL", fuel - 3)
    monkeypatch.setattr(module, "_FUEL_PER_ACCESS", 1)
    zero = np.zeros(3, int)
    writes = Accesses(np.arange(3), zero, zero, zero + 1, zero + Mode.WRITE)
    if enough:
        assert len(conflicts(writes, np.arange(3)).first) == 2
    else:
        with pytest.raises(Undecided, match="ranges overlap"):
            conflicts(writes, np.arange(3))
