import numpy as np
import pytest

from schedproof.proofs.checker.conflicts import conflicts
from schedproof.specs.plan.columns import Accesses, Mode


def random_accesses(rng, tasks, rows, bounds):
    start, stop = np.sort(rng.choice(bounds, (2, rows)), axis=0)
    # Short ranges among long ones make deep cuts.
    short = rng.random(rows) < rng.choice([0, 0.8])
    stop[short] = start[short] + np.minimum(stop - start, 2)[short]
    buffer = rng.integers(rng.integers(1, 4), size=rows)
    mode = rng.choice(3, rows, p=rng.dirichlet([1, 1, 1]))
    return Accesses(np.sort(rng.integers(tasks, size=rows)), buffer, start, stop, mode)


def conflicting(accesses, tasks):
    """For each buffer, which pairs of tasks conflict on it, by comparing every two accesses."""
    task, buffer, start, stop, mode = accesses
    overlap = np.maximum.outer(start, start) < np.minimum.outer(stop, stop)
    clash = np.not_equal.outer(mode, mode) | (mode == Mode.WRITE)
    a, b = np.nonzero(np.equal.outer(buffer, buffer) & overlap & clash)
    table = np.zeros((3, tasks, tasks), bool)
    table[buffer[a], task[a], task[b]] = True
    return table


def assert_exact(accesses, time):
    """The orderings join only conflicting tasks, and imply the order of all that conflict."""
    tasks = len(time)
    wanted = conflicting(accesses, tasks) & (time[:, None] < time)
    found, demanded = conflicts(accesses, time), np.zeros_like(wanted)
    assert found.sets.sizes().all()
    for first, then, buffer in zip(found.first, found.then, found.buffer, strict=True):
        demanded[buffer][np.ix_(found.sets.row(first), found.sets.row(then))] = True
    assert not (demanded & ~wanted & ~np.eye(tasks, dtype=bool)).any()
    implied = demanded.any(axis=0)
    for task in range(tasks):
        implied |= np.outer(implied[:, task], implied[task])
    assert not (wanted & ~implied).any()


def test_the_orderings_of_a_few_accesses_say_just_what_all_their_pairs_say():
    rng = np.random.default_rng(0)
    for _ in range(400):
        bounds = rng.choice([[0, 1, 2, 3], [0, 1, 1, 1], [0, 5, 2**62, 2**63 - 1]])
        assert_exact(random_accesses(rng, 10, rng.integers(1, 20), bounds), rng.permutation(10))


def test_the_orderings_of_hundreds_of_accesses_say_just_what_all_their_pairs_say():
    rng = np.random.default_rng(1)
    for _ in range(20):
        bounds = np.arange(rng.choice([10, 100, 1000]))
        assert_exact(random_accesses(rng, 150, 300, bounds), rng.permutation(150))


def demanded_sets(*accesses):
    """For accesses (task, start, stop, mode) of one buffer, in the order of the tasks."""
    task, start, stop, mode = np.array(accesses).T
    found = conflicts(Accesses(task, 0 * task, start, stop, mode), np.arange(task[-1] + 1))
    pairs = zip(found.first, found.then, strict=True)
    return [[found.sets.row(side).tolist() for side in pair] for pair in pairs]


def test_accesses_that_commute_make_one_set_and_only_neighbouring_sets_are_ordered():
    modes = [Mode.WRITE, *[Mode.ACCUMULATE] * 3, Mode.READ, Mode.READ]
    accesses = [(task, 0, 2, mode) for task, mode in enumerate(modes)]
    assert demanded_sets(*accesses, (5, 0, 1, Mode.READ)) == [[[0], [1, 2, 3]], [[1, 2, 3], [4, 5]]]


def test_tiles_that_are_read_whole_make_one_set():
    tiles = [(tile, tile, tile + 1, Mode.WRITE) for tile in range(3)]
    wholes = [(task, 0, 3, Mode.READ) for task in (3, 4)]
    assert demanded_sets(*tiles, *wholes) == [[[0, 1, 2], [3, 4]]]


@pytest.mark.parametrize("offset", [0, 2**62])
def test_growing_prefixes_make_n_log_n_members(offset):
    steps = 256
    task, slot = np.arange(2 * steps), offset + np.arange(2 * steps) // 2
    reads = task % 2 == 1
    start, mode = np.where(reads, offset, slot), np.where(reads, Mode.READ, Mode.WRITE)
    found = conflicts(Accesses(task, 0 * task, start, slot + 1, mode), task)
    assert len(found.sets.values) < 2 * steps * 8
