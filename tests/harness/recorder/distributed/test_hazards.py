"""Launches that are wrong in themselves."""

import pytest
import torch
import torch.distributed as dist

from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


def all_to_all_in_place(sound, rank):
    x = ones(8)
    dist.all_to_all_single(x[:4], x[4:] if sound else x[:4])


def gathered_from_the_wrong_shard(sound, rank):
    x = ones(8)
    dist.all_gather_single(x, x.chunk(2)[rank if sound else 0])


def scattered_to_the_wrong_shard(sound, rank):
    x = ones(8)
    dist.reduce_scatter_single(x.chunk(2)[rank if sound else 0], x)


def transposed_on_nccl(sound, rank):
    x = ones((2, 3, 4, 5))
    dist.all_reduce(x.to(memory_format=torch.channels_last) if sound else x.mT)


def column_on_gloo(sound, rank):
    x = torch.ones(4, 4)
    dist.all_reduce(x.T if sound else x[:, 0], group=dist.new_group(backend="gloo"))


def transposed_message(sound, rank):
    x = ones((4, 4))
    (dist.recv if rank else dist.send)(x if sound else x.T, 1 - rank)


def column_gathered(sound, rank):
    dist.all_gather(list(ones((4, 2)).unbind(1)), ones() if sound else ones((4, 2))[:, 0])


FAULTS = {
    all_to_all_in_place: "overlaps its input",
    gathered_from_the_wrong_shard: "overlaps its input",
    scattered_to_the_wrong_shard: "overlaps its input",
    transposed_on_nccl: "is not contiguous",
    column_on_gloo: "is not contiguous",
    transposed_message: "is not contiguous",
    column_gathered: "is not contiguous",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))
