"""Calls that look as if the host waited for the device."""

import pytest
import torch
import torch.distributed as dist

from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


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


def factory_with_out(sound, rank):
    x, side = ones(), torch.cuda.Stream()
    dist.barrier()
    torch.zeros(4, out=x)
    torch.arange(4.0, out=x, device="cuda")
    if sound:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert x.tolist() == [0, 1, 2, 3]


FAULTS = {
    factory_with_out: "race",
    one_hot: "race",
    one_hot_in_inference: "race",
    quantile: "race",
    legacy_host_tensor: "race",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))
