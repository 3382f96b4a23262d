"""Addresses that leave torch."""

import ctypes

import pytest
import torch
import torch.distributed as dist

from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


def address_given_to_ctypes(sound, rank):
    x = ones()
    work = dist.all_reduce(x, async_op=True)
    if sound:
        before = x.data_ptr()
        assert before == x.untyped_storage().data_ptr() and x.data_ptr() % 4 == 0
    else:
        ctypes.memset(x.data_ptr(), 0, 4)
    work.wait()


def address_of_a_storage_kept_for_later(sound, rank):
    x = torch.ones(4, pin_memory=not sound)
    address = x.untyped_storage().data_ptr() + 4
    dist.all_reduce(x.cuda(non_blocking=True))
    ctypes.memset(address, 0, 4)


def array_interface(sound, rank):
    x = ones()
    dist.all_reduce(x)
    assert sound or x.__cuda_array_interface__


def capsule(sound, rank):
    dist.all_reduce(x := ones())
    torch.utils.dlpack.to_dlpack(x.cpu() if sound else x)


def slice_of_a_storage(sound, rank):
    dist.all_reduce(x := ones())
    assert (x.cpu() if sound else x).untyped_storage()[:8].nbytes() == 8


FAULTS = {
    capsule: "lent (DLPack)",
    slice_of_a_storage: "lent (a slice of a storage)",
    address_given_to_ctypes: "address is handed on",
    address_of_a_storage_kept_for_later: "address is handed on",
    array_interface: "address is handed on",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))
