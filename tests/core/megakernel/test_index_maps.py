from itertools import product

import numpy as np

from schedproof.core.megakernel.index_maps import (
    cube_pipeline_source,
    interleave_source,
    ratr_source,
    remote_first_source,
    rotation_source,
    vector_pipeline_source,
)


def ratr_by_loops(count, ep, local_experts, rank):
    queue = list(range(count))
    tiles = count // (ep * local_experts)
    for slot, (e, j, q) in enumerate(product(range(local_experts), range(tiles), range(ep))):
        queue[slot] = (rank + q) % ep * (count // ep) + e * tiles + j
    return queue


def test_ratr_equals_its_loops_for_every_count():
    for count, ep, local in product(range(40), range(1, 5), range(1, 4)):
        for rank in range(ep):
            expected = ratr_by_loops(count, ep, local, rank)
            assert ratr_source(np.arange(count), count, ep, local, rank).tolist() == expected
            assert [ratr_source(s, count, ep, local, rank) for s in range(count)] == expected


def test_ratr_starts_at_the_own_rank():
    assert ratr_source(np.arange(4), 4, 2, 2, 1).tolist() == [2, 0, 3, 1]


def test_ratr_loses_a_task_of_six_among_four_experts():
    assert ratr_source(np.arange(6), 6, 2, 2, 0).tolist() == [0, 3, 1, 4, 4, 5]


def test_interleave_puts_each_experts_weight_gradient_first():
    for count, local, cores in product(range(10), range(1, 4), range(1, 4)):
        expected = [
            start + e * cores + j
            for e in range(local)
            for start in (count, 0)
            for j in range(cores)
        ]
        assert interleave_source(np.arange(2 * local * cores), count, cores).tolist() == expected


def by_step(old):
    """The offsets of (step, place in the step) pairs, in the order of a pipeline."""
    return sorted(range(len(old)), key=old.__getitem__)


def test_the_vector_pipeline_lags_each_stage_by_one_more_expert():
    for local, *sizes in product(range(1, 6), range(1, 4), range(1, 4), range(1, 4)):
        old = [(e + lag, lag) for lag in range(3) for e in range(local) for _ in range(sizes[lag])]
        assert vector_pipeline_source(np.arange(len(old)), local, *sizes).tolist() == by_step(old)


def test_the_cube_pipeline_lags_the_back_matmuls_by_one_expert():
    for local, stages, cores in product(range(1, 6), (1, 2), range(1, 4)):
        old = [(e, 0) for e in range(local) for _ in range(stages * cores)]
        old += [(e + 1, 1) for _ in range(stages) for e in range(local) for _ in range(cores)]
        source = cube_pipeline_source(np.arange(len(old)), local, stages, cores)
        assert source.tolist() == by_step(old)


def test_remote_tasks_come_first_and_each_kind_keeps_its_order():
    for others, tiles in product(range(1, 5), range(5)):
        slots = np.arange(tiles * (others + 1))
        expected = sorted(slots, key=lambda slot: slot % (others + 1) == 0)
        assert remote_first_source(slots, others, tiles).tolist() == expected


def test_a_rotation_moves_every_entry_on():
    for turn in range(5):
        assert (rotation_source(np.arange(5), 5, turn) == np.roll(np.arange(5), turn)).all()
