"""What a "cuda" script sees, and what it leaves in the trace."""

import pytest

from schedproof.specs.recording.events import (
    DEFAULT_STREAM,
    HOST_STREAM,
    Allocated,
    AwaitedMark,
    Freed,
    Marked,
    NewStream,
    Synchronized,
    Unmodelled,
)
from tests.support.cuda_cases import CASES, UNMODELLED, events_of


@pytest.mark.parametrize("name", [name for name in CASES if name not in UNMODELLED])
def test_a_script_sees_what_it_would_on_cuda(name):
    assert events_of(name, Unmodelled) == []


@pytest.mark.parametrize(("name", "what"), UNMODELLED.items())
def test_what_cannot_be_modelled_is_reported_by_name(name, what):
    reported = {event.what for event in events_of(name, Unmodelled)}
    assert len(reported) == 1 and what in reported.pop()


@pytest.mark.parametrize("name", ["waits", "generic_waits"])
def test_an_event_marks_the_current_stream_and_holds_up_who_waits(name):
    side, marked, *waits, last = events_of(name, NewStream, Marked, AwaitedMark, Synchronized)
    assert marked.stream == side.stream
    assert [(wait.mark, wait.stream) for wait in waits] == [
        (marked.mark, DEFAULT_STREAM),
        (marked.mark, HOST_STREAM),
    ]
    assert isinstance(last, Synchronized)


def test_waiting_for_another_device_orders_nothing():
    assert events_of("idle_device_sync", Synchronized) == []


def test_a_first_query_orders_nothing():
    assert events_of("branch_on_query", AwaitedMark) == []


def test_resizing_a_storage_frees_its_block_and_takes_one_from_the_current_stream():
    (side,) = events_of("resize", NewStream)
    blocks = events_of("resize", Allocated)
    sizes = [(block.size, block.stream) for block in blocks]
    assert sizes == [(16, DEFAULT_STREAM), (0, DEFAULT_STREAM), (16, side.stream)]
    events = events_of("resize")
    assert events.index(Freed(blocks[0].buffer)) < events.index(side)
