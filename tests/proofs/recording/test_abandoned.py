from functools import partial

import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify
from tests.support.gloo import on_gloo


def send_and_forget(device, rank):
    tensor = torch.ones(4, device=device)
    if rank == 0:
        dist.isend(tensor, 1)
    else:
        dist.recv(tensor, 0)


def test_a_gloo_send_that_nothing_waits_for_is_not_proved():
    report = verify(record(partial(send_and_forget, "cpu"), 2, backend="gloo"), engine="graph")
    assert report.verdict == "unknown"
    assert "rank 0 never waits for its isend at test_abandoned.py:14" in report.claims[0].reason


def test_nccl_finishes_such_a_send():
    assert verify(record(partial(send_and_forget, "cuda"), 2), engine="graph").verdict == "proved"


def receive_after_the_handle_is_dropped(rank):
    if rank == 0:
        send_and_forget("cpu", rank)
    dist.barrier()
    if rank == 1:
        send_and_forget("cpu", rank)


@pytest.mark.nightly
def test_real_gloo_never_delivers_it():
    with pytest.raises((TimeoutError, RuntimeError), match=r"did not finish|[Tt]imed out"):
        on_gloo(receive_after_the_handle_is_dropped, 2, timeout=20)
