"""A work keeps its tensors, and not memory that is taken from them."""

import pytest
import torch
import torch.distributed as dist

from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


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


def grown_under_a_work(grow, sound, rank):
    work = dist.all_reduce(x := ones(), async_op=True)
    if sound:
        work.wait()
    grow(x)
    work.wait()


def grown_by_resize(sound, rank):
    grown_under_a_work(lambda x: x.resize_(64), sound, rank)


def grown_by_set(sound, rank):
    grown_under_a_work(lambda x: x.new_empty(0).set_(x.untyped_storage(), 0, (64,)), sound, rank)


FAULTS = {
    grown_by_resize: "race",
    grown_by_set: "race",
    resized_under_a_work: "race",
    data_replaced_under_a_work: "race",
    resized_under_a_dropped_work: "race",
    host_storage_resized_under_gloo: "race",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))
