"""The host's own uses of memory that streams and transfers use, as through NumPy arrays."""

import numpy as np
import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify
from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


def pinned_refilled_through_numpy(sound, rank):
    host = torch.zeros(4, pin_memory=True)
    x = host.to("cuda", non_blocking=True)
    if sound:
        torch.cuda.current_stream().synchronize()
    host.numpy()[:] = 1
    dist.all_reduce(x)


def array_read_under_gloo(sound, rank):
    array, group = np.ones(4), dist.new_group(backend="gloo")
    x = torch.from_numpy(array)
    (dist.recv if rank else dist.send)(x, 1 - rank, group)
    work = dist.all_reduce(x, group=group, async_op=not sound)
    array.sum()
    if work:
        work.wait()


def array_written_under_gloo(sound, rank):
    x = torch.ones(4)
    work = (dist.irecv if rank else dist.isend)(x, 1 - rank, dist.new_group(backend="gloo"))
    if sound or rank:
        work.wait()
    x.numpy()[:] = 2
    if not (sound or rank):
        work.wait()


def array_filled_from_the_device(sound, rank):
    x, array = ones(), np.zeros(4, "float32")
    dist.all_reduce(x)
    torch.from_numpy(array).copy_(x, non_blocking=not sound)
    array.sum()


def alias_by_dlpack(sound, rank):
    x = torch.ones(4)
    alias = torch.from_dlpack(x)
    dist.all_reduce(x, group=dist.new_group(backend="gloo"), async_op=not sound)
    alias.neg_()


def written_by_apply(sound, rank):
    host = torch.ones(4, pin_memory=True)
    dist.all_reduce(host.cuda(non_blocking=not sound))
    assert host.apply_(lambda value: value + 1).tolist() == [2] * 4


FAULTS = {
    alias_by_dlpack: "a NumPy array",
    written_by_apply: "race",
    pinned_refilled_through_numpy: "a NumPy array",
    array_read_under_gloo: "a NumPy array",
    array_written_under_gloo: "a NumPy array",
    array_filled_from_the_device: "a NumPy array",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))


def hollow_sum_in_an_array(rank):
    host = torch.zeros(1)
    array = host.numpy()
    dist.barrier()
    host.copy_(ones(1 << 15).sum())
    array.sum()


def partial_sum_in_an_array(rank):
    array = np.ones(1)
    dist.all_reduce(torch.from_numpy(array), group=dist.new_group(backend="gloo"))
    array.sum()


@pytest.mark.parametrize(
    ("program", "options"),
    [(hollow_sum_in_an_array, {"hollow": True}), (partial_sum_in_an_array, {"ranks": [0]})],
)
def test_an_array_over_values_that_were_not_computed_is_a_guess(program, options):
    report = verify(record(program, 2, **options))
    assert report.verdict == "unknown"
    assert "guessed: a NumPy array" in report.claim("race-free").reason
