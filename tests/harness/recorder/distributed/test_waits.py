"""Waits, polls and futures that order less than they seem to."""

import time

import pytest
import torch
import torch.distributed as dist

from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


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


FAULTS = {
    gloo_wait_on_another_stream: "race",
    gloo_poll_of_device_tensors: "race",
    gloo_barrier_for_a_reduce_scatter: "race",
    callback_that_returns_nothing: "race",
    future_of_a_batch: "race",
    turns_of_a_poll_counted: "depends on timing",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))
