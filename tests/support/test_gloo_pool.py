import os

import pytest
import torch
import torch.distributed as dist

from tests.support.gloo_pool import GlooPool, RankRaised, RanksHung, subgroup


@pytest.fixture(scope="module")
def pool():
    with GlooPool(3, still=3) as pool:
        yield pool


def pid(rank):
    return os.getpid()


def sum_of_the_last_two(rank):
    group = subgroup([1, 2])
    total = torch.tensor(float(rank))
    if rank:
        dist.all_reduce(total, group=group)
    return total.item()


def one_fails(rank, how):
    if rank == 1:
        how(1)
    dist.barrier()


def both_receive(rank):
    dist.recv(torch.zeros(1), 1 - rank)


def one_computes_for_long(rank):
    if rank == 0:
        pow(3, 1 << 600_000, (1 << 521) - 1)
    dist.barrier()


def test_jobs_share_processes_and_subgroups(pool):
    pids = pool.run(pid)
    assert pool.run(sum_of_the_last_two) == pool.run(sum_of_the_last_two) == [0, 3, 3]
    assert pool.run(pid, ranks=2) == pids[:2]


@pytest.mark.parametrize(("how", "message"), [(len, "(?s)rank 1: .*TypeError"), (os._exit, "rank")])
def test_a_failure_is_reported_and_the_ranks_are_replaced(pool, how, message):
    pids = pool.run(pid)
    with pytest.raises(RankRaised, match=message):
        pool.run(one_fails, how)
    assert not set(pids) & set(pool.run(pid))


def test_a_hang_is_reported(pool):
    with pytest.raises(RanksHung, match=r"ranks \[0, 1\]"):
        pool.run(both_receive, ranks=2)
    assert pool.run(sum_of_the_last_two) == [0, 3, 3]


def test_a_slow_rank_is_no_hang(pool):
    assert pool.run(one_computes_for_long) == [None] * 3
