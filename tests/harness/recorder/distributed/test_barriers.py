"""Only gloo's plain barrier waits for the group's earlier collectives."""

import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify


@pytest.mark.parametrize(
    ("barrier", "verdict"), [("barrier", "proved"), ("monitored_barrier", "refuted")]
)
def test_a_barrier_in_the_place_of_a_wait(barrier, verdict):
    def program(rank):
        x = torch.ones(4)
        work = dist.all_reduce(x, async_op=True)
        getattr(dist, barrier)()
        x.neg_()
        work.wait()

    assert verify(record(program, 2, backend="gloo")).verdict == verdict
