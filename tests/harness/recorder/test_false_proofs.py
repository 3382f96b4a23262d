"""Wrong programs that the stand-ins could easily make look right, each beside its sound twin.

A program takes `sound`, which adds what the wrong one lacks. The rules for CUDA and NCCL are from
torch's source, and have never been compared with a GPU.
"""

import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify


def ones(size=4):
    return torch.ones(size, device="cuda")


def gloo_wait_on_another_stream(sound, rank):
    x, side = ones(), torch.cuda.Stream()
    work = dist.all_reduce(x, group=dist.new_group(backend="gloo"), async_op=True)
    work.wait()
    with torch.cuda.stream(side):
        if sound:
            work.wait()
        x.neg_()


def gloo_poll_of_device_tensors(sound, rank):
    x = ones()
    work = dist.all_reduce(x, group=dist.new_group(backend="gloo"), async_op=True)
    while not work.is_completed():
        pass
    if sound:
        torch.cuda.synchronize()
    x.neg_()


def gloo_group_made_out_of_turn(sound, rank):
    first = dist.new_group(backend="gloo")
    if rank == 0 or sound:
        dist.new_group(backend="gloo")
    dist.barrier(first)
    if rank == 1 and not sound:
        dist.new_group(backend="gloo")


def gloo_barrier_for_a_reduce_scatter(sound, rank):
    group, part = dist.new_group(backend="gloo"), torch.zeros(2)
    work = dist.reduce_scatter_single(part, torch.ones(4), group=group, async_op=True)
    dist.barrier(group)
    if sound:
        work.wait()
    part.neg()


def callback_that_returns_nothing(sound, rank):
    x = ones()

    def halve(future):
        result = future.value()[0].div_(2)
        return result if sound else None

    dist.all_reduce(x, async_op=True).get_future().then(halve).wait()
    x.neg_()


def future_of_a_batch(sound, rank):
    x, y = ones(), ones()
    [work] = dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, x, 1 - rank), dist.P2POp(dist.irecv, y, 1 - rank)]
    )
    (work if sound else work.get_future()).wait()
    y.neg_()


def freed_under_a_work(free, sound, rank):
    whole, part = ones(8), ones()
    work = dist.all_gather_single(whole, part, async_op=True)
    if sound:
        work.wait()
    free(part)
    ones()
    work.wait()


def resized_under_a_work(sound, rank):
    freed_under_a_work(lambda x: x.untyped_storage().resize_(0), sound, rank)


def data_replaced_under_a_work(sound, rank):
    freed_under_a_work(lambda x: setattr(x, "data", ones(0)), sound, rank)


def resized_under_a_dropped_work(sound, rank):
    whole, part = ones(8), ones()
    dist.all_gather_single(whole, part[:], async_op=True)
    if sound:
        del part
    else:
        part.untyped_storage().resize_(0)
    ones()


def host_storage_resized_under_gloo(sound, rank):
    x = torch.ones(4)
    work = dist.all_reduce(x, group=dist.new_group(backend="gloo"), async_op=True)
    if sound:
        work.wait()
    x.untyped_storage().resize_(0)
    work.wait()


def taken_for_a_sync(call, sound, rank):
    x, host = ones(), torch.zeros(4, pin_memory=True)
    dist.all_reduce(x)
    host.copy_(x, non_blocking=True)
    call(x, sound)
    host.sum()


def one_hot(sound, rank):
    """To find the number of classes, it does wait."""

    def call(x, sound):
        return torch.nn.functional.one_hot(x.long(), -1 if sound else 4)

    taken_for_a_sync(call, sound, rank)
    assert call(torch.tensor([2, 0], device="cuda"), False).tolist() == [[0, 0, 1, 0], [1, 0, 0, 0]]


def one_hot_in_inference(sound, rank):
    with torch.inference_mode():
        one_hot(sound, rank)


def quantile(sound, rank):
    def call(x, sound):
        result = x.quantile(x / 4)
        return result.tolist() if sound else result

    taken_for_a_sync(call, sound, rank)


def legacy_host_tensor(sound, rank):
    x, hosts = ones(), (torch.Tensor(4), torch.FloatTensor(4))
    dist.all_reduce(x)
    for host in hosts:
        host.copy_(x, non_blocking=not sound).sum()
        assert host.is_cpu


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


def turns_of_a_poll_counted(sound, rank):
    x, turns = ones(), 0
    work = dist.all_reduce(x, async_op=True)
    if sound:
        while not work.is_completed():
            time.sleep(0.001)
    else:
        while not work.is_completed():
            turns += 1
    if turns:
        dist.all_reduce(x)


def join_with_a_timeout(sound, rank):
    x = torch.ones(4)
    other = threading.Thread(target=x.neg_)
    other.start()
    other.join(None if sound else 600)
    x.neg_()
    dist.barrier()


def destroyed_with_work_in_flight(sound, rank):
    group, hosts = dist.new_group(), dist.new_group(backend="gloo")
    dist.all_reduce(ones(), group=group)
    if rank == 1 or sound:
        dist.barrier(hosts)
    dist.all_reduce(ones(), group=group, async_op=True)
    dist.destroy_process_group(group)
    if rank == 0 and not sound:
        dist.barrier(hosts)


def all_to_all_in_place(sound, rank):
    x = ones(8)
    dist.all_to_all_single(x[:4], x[4:] if sound else x[:4])


def gathered_from_the_wrong_shard(sound, rank):
    x = ones(8)
    dist.all_gather_single(x, x.chunk(2)[rank if sound else 0])


def scattered_to_the_wrong_shard(sound, rank):
    x = ones(8)
    dist.reduce_scatter_single(x.chunk(2)[rank if sound else 0], x)


#: The code of its finding, or words from the reason why it is `unknown`.
FAULTS = {
    gloo_wait_on_another_stream: "race",
    gloo_poll_of_device_tensors: "race",
    gloo_group_made_out_of_turn: "deadlock",
    gloo_barrier_for_a_reduce_scatter: "race",
    callback_that_returns_nothing: "race",
    future_of_a_batch: "race",
    resized_under_a_work: "race",
    data_replaced_under_a_work: "race",
    resized_under_a_dropped_work: "race",
    host_storage_resized_under_gloo: "race",
    one_hot: "race",
    one_hot_in_inference: "race",
    quantile: "race",
    legacy_host_tensor: "race",
    destroyed_with_work_in_flight: "deadlock",
    pinned_refilled_through_numpy: "a NumPy array",
    array_read_under_gloo: "a NumPy array",
    array_written_under_gloo: "a NumPy array",
    array_filled_from_the_device: "a NumPy array",
    turns_of_a_poll_counted: "depends on timing",
    join_with_a_timeout: "no hand-off orders them",
    all_to_all_in_place: "overlaps its input",
    gathered_from_the_wrong_shard: "overlaps its input",
    scattered_to_the_wrong_shard: "overlaps its input",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    report = verify(record(partial(program, False), 2))
    if " " in fault:
        assert report.verdict == "unknown" and fault in report.claim("race-free").reason, report
    else:
        assert {finding.code for finding in report.findings} == {fault}, report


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


def test_their_sound_twins_are_proved():
    def all_of_them(rank):
        for program in FAULTS:
            program(True, rank)
            torch.cuda.synchronize()

    report = verify(record(all_of_them, 2))
    assert report.verdict == "proved", str(report)
