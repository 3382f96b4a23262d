from itertools import product

import numpy as np

from schedproof.core.megakernel.index_maps import interleave_source, ratr_source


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
