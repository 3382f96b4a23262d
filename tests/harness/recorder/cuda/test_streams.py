"""torch has 32 streams to hand out, so a later one may be an earlier one again."""

from functools import partial

import pytest
import torch
import torch.distributed as dist

from schedproof import record, verify
from tests.support.wrong_programs import assert_not_proved, assert_twins_proved, ones


def far_apart(count=32):
    first, *_, last = (torch.cuda.Stream() for _ in range(count + 1))
    return first, last


def freed_on_one_twin_and_allocated_on_the_other(sound, rank, count=32):
    (first, last), main = far_apart(count), torch.cuda.current_stream()
    with torch.cuda.stream(first):
        x = ones()
    main.wait_stream(first)
    dist.all_reduce(x)
    if sound:
        x.record_stream(main)
    del x
    with torch.cuda.stream(last):
        ones()


def used_at_once_off_the_other_twin(sound, rank):
    first, last = far_apart()
    with torch.cuda.stream(first):
        ones()
    with torch.cuda.stream(last):
        x = torch.empty(4, device="cuda")
    if sound:
        torch.cuda.current_stream().wait_stream(last)
    dist.all_reduce(x.zero_())
    torch.cuda.synchronize()


def sync_of_a_twin_that_waits_for_a_collective(sound, rank):
    hosts = dist.new_group(backend="gloo")
    dist.all_reduce(x := ones())
    first, last = far_apart()
    if rank or sound:
        dist.barrier(hosts)
    work = dist.all_reduce(x, async_op=True)
    with torch.cuda.stream(first):
        work.wait()
    last.synchronize()
    if not (rank or sound):
        dist.barrier(hosts)
    torch.cuda.synchronize()


FAULTS = {
    freed_on_one_twin_and_allocated_on_the_other: "two may be one",
    used_at_once_off_the_other_twin: "two may be one",
    sync_of_a_twin_that_waits_for_a_collective: "deadlock",
}


@pytest.mark.parametrize(("program", "fault"), FAULTS.items())
def test_a_wrong_program_is_not_proved(program, fault):
    assert_not_proved(program, fault)


def test_their_sound_twins_are_proved():
    assert_twins_proved(list(FAULTS))


def test_streams_are_distinct_until_the_pool_runs_out():
    # The group's communicator takes the thirty-second.
    program = partial(freed_on_one_twin_and_allocated_on_the_other, False, count=30)
    assert verify(record(program, 2)).verdict == "proved"
