"""Dumps that torch writes here and now, of real ranks."""

import pytest
import torch
import torch.distributed as dist

from schedproof import verify
from tests.support.gloo import on_gloo

RING = 2000  # torch's default


def ranks(rank):
    """Dumps after a sound run, after rank 1 has stayed away, and after it has strayed."""
    ones, c10d = torch.ones, torch._C._distributed_c10d
    dumps = []

    def dump():
        dumps.append({"": c10d._dump_fr_trace(), ".json": c10d._dump_fr_trace_json()})

    pair, side = dist.new_group([0, 2]), dist.new_group()
    shares = [ones(2) for _ in range(3)]
    dist.all_reduce(ones(2, 3) if rank else ones(6))
    dist.reduce(ones(2), 1)
    dist.all_gather(shares, ones(2))
    dist.reduce_scatter(ones(rank + 1), [ones(1), ones(2), ones(3)])
    dist.gather(ones(2), None if rank else shares)
    dist.scatter(ones(2), None if rank else shares)
    dist.all_to_all_single(ones(6), ones(3 * rank + 3), [1, 2, 3], [rank + 1] * 3)
    dist.monitored_barrier()
    if rank != 1:
        (dist.recv if rank else dist.send)(ones(3), 2 - rank)
        dist.all_reduce(ones(1), group=pair)
    dist.barrier(side)
    dump()
    # The rings wrap, and rank 1's at another call than the others'.
    for _ in range(RING // 2 + 10):
        dist.broadcast(ones(1), 0, group=side)
        if rank != 1:
            dist.broadcast(ones(1), 0, group=pair)
    if rank != 1:
        dist.all_reduce(ones(5), group=side, async_op=True)
    dump()
    if rank == 1:
        dist.barrier(side, async_op=True)
    dump()
    return dumps


@pytest.fixture(scope="module")
def dumps():
    return on_gloo(ranks, 3)


@pytest.fixture(params=["", ".json"])
def check(request, dumps, tmp_path):
    def at(stage):
        for rank, own in enumerate(dumps):
            (tmp_path / f"trace_{rank}{request.param}").write_bytes(own[stage][request.param])
        return verify(tmp_path)

    return at


def test_a_sound_run_raises_no_alarm(check):
    report = check(0)
    assert report.verdict == "unknown" and "last launched" not in str(report)
    assert "no difference in 11 calls on 3 ranks" in str(report)


def test_the_rank_that_stayed_away_is_named(check):
    report = check(1)
    assert report.verdict == "unknown"
    assert "ranks 0 and 2 had launched collective 1012 of group 2" in str(report)
    assert "rank 1 had not; rank 1 last launched broadcast" in report.claim("deadlock-free").reason
    assert "earlier calls of ranks 0 and 2 are gone from the ring" in str(report)


def test_the_rank_that_strayed_is_found_in_rings_that_have_wrapped(check):
    (finding,) = check(2).findings
    assert finding.message.startswith("rank 1 diverged at collective 1012 of group 2")
    assert all(place.startswith(__file__) for place in finding.where.values())
