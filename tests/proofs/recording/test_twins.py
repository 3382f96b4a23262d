"""Past torch's 32 streams, two may be one. The world's communicator has taken the first."""

import pytest

from tests.support.traces import BARRIER, HOST, MAIN, checked, outcome


def ends_of(s, count):
    first, *_, last = (s.stream() for _ in range(count))
    return first, last


def freed_in_use(s, count=32, mend=lambda s, first, last: None):
    s.call(BARRIER)
    first, last = ends_of(s, count)
    s.read(x := s.tensor(first), MAIN, at=1)
    s.free(x)
    mend(s, first, last)
    s.write(s.tensor(last, at=2), last)


def test_a_block_in_use_may_go_to_another_stream_once_they_have_run_out():
    assert outcome(lambda s: freed_in_use(s, 31), 1) == "proved"
    assert checked(freed_in_use, 1).claim("race-free").reason == (
        "on rank 0, more than 32 streams were made, so two may be one and share freed memory: "
        "no wait orders the use at train.py:1 and the allocation at train.py:2"
    )


@pytest.mark.parametrize(("eager", "expected"), [(True, "unknown"), (False, "proved")])
def test_an_unused_group_has_taken_a_stream_only_if_it_is_eager(eager, expected):
    def program(s):
        s.group("1", eager=eager)
        freed_in_use(s, 31)

    assert outcome(program, 1) == expected


@pytest.mark.parametrize(("pooled", "expected"), [(True, "unknown"), (False, "proved")])
def test_a_block_from_before_they_ran_out_may_go_too_unless_it_is_the_default_streams(
    pooled, expected
):
    def program(s):
        s.call(BARRIER)
        x = s.tensor(s.stream() if pooled else MAIN)
        reader, last = ends_of(s, 32)
        s.read(x, reader)
        s.free(x)
        s.write(s.tensor(last), last)

    assert outcome(program, 1) == expected


def test_the_latest_use_counts_though_its_block_is_freed_first():
    def program(s):
        s.call(BARRIER)
        first, last = ends_of(s, 32)
        s.read(early := s.tensor(first), MAIN)
        s.wait_stream(first, MAIN)
        s.read(late := s.tensor(first), MAIN)
        s.free(late)
        s.free(early)
        s.write(s.tensor(last), last)

    assert outcome(program, 1) == "unknown"


@pytest.mark.parametrize("waiter", [0, 1])
def test_a_wait_on_either_twin_orders_the_reuse(waiter):
    def mend(s, *twins):
        s.wait_stream(twins[waiter], MAIN)

    assert outcome(lambda s: freed_in_use(s, mend=mend), 1) == "proved"


@pytest.mark.parametrize(
    ("freed", "waits", "expected"),
    [(True, False, "unknown"), (True, True, "proved"), (False, False, "proved")],
)
def test_a_new_block_must_be_used_after_its_own_stream(freed, waits, expected):
    def program(s):
        s.call(BARRIER)
        first, last = ends_of(s, 32)
        s.write(x := s.tensor(first), first)
        if freed:
            s.free(x)
        y = s.tensor(last)
        if waits:
            s.wait_stream(MAIN, last)
        s.write(y, MAIN)

    assert outcome(program, 1) == expected


@pytest.mark.parametrize(
    ("count", "groups", "pooled", "expected"),
    [
        (31, "", True, "proved"),
        (32, "", True, "deadlock"),
        (31, "a", True, "deadlock"),
        (32, "", False, "proved"),
    ],
)
def test_a_sync_of_a_pooled_stream_may_wait_for_nccl(count, groups, pooled, expected):
    def program(s):
        for name in groups:
            s.group(name)
        hosts, (_, last) = s.group("1", backend="gloo"), ends_of(s, count)
        if s.rank:
            s.call(BARRIER, on=hosts)
        s.start(BARRIER)
        s.wait_stream(HOST, last if pooled else MAIN)
        if not s.rank:
            s.call(BARRIER, on=hosts)

    assert outcome(program) == expected
