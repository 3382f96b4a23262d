"""Making, destroying and aborting groups."""

import pytest
import torch.distributed as dist

from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


def gloo_group_made_out_of_turn(sound, rank):
    first = dist.new_group(backend="gloo")
    if rank == 0 or sound:
        dist.new_group(backend="gloo")
    dist.barrier(first)
    if rank == 1 and not sound:
        dist.new_group(backend="gloo")


def destroyed_with_work_in_flight(sound, rank):
    group, hosts = dist.new_group(), dist.new_group(backend="gloo")
    dist.all_reduce(ones(), group=group)
    if rank == 1 or sound:
        dist.barrier(hosts)
    dist.all_reduce(ones(), group=group, async_op=True)
    dist.destroy_process_group(group)
    if rank == 0 and not sound:
        dist.barrier(hosts)


def destroyed_in_crossed_orders(sound, rank):
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.all_reduce(ones(), group=group)
    for group in groups if sound or rank else groups[::-1]:
        dist.destroy_process_group(group)


def destroyed_out_of_turn(sound, rank):
    """gloo's teardown waits for nobody."""
    group = dist.new_group(backend="gloo" if sound else "nccl")
    dist.all_reduce(ones(), group=group)
    if rank == 0:
        dist.destroy_process_group(group)
    dist.all_reduce(ones())
    if rank == 1:
        dist.destroy_process_group(group)


def aborted(sound, rank):
    group = dist.new_group()
    dist.all_reduce(ones(), group=group)
    if not sound:
        group.abort()


def device_memory_sent_by_gloo(sound, rank):
    x = ones().cpu() if sound else ones()
    (dist.recv if rank else dist.send)(x, 1 - rank, dist.new_group(backend="gloo"))


FAULTS = {
    gloo_group_made_out_of_turn: "deadlock",
    destroyed_with_work_in_flight: "deadlock",
    destroyed_in_crossed_orders: "destroy their groups in different orders",
    destroyed_out_of_turn: "destroy it at different points",
    aborted: "an abort of a process group",
    device_memory_sent_by_gloo: "a gloo send or receive of device memory",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))
