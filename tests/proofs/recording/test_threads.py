"""Which uses of two threads a hand-off orders."""

import pytest

from tests.support.traces import BARRIER, HOST, MAIN, all_reduce, outcome, receive, send


def threads(text, stream):
    """`@7` turns to thread 7, `+a` hands off, `-a` takes that over, and `w` writes one tensor."""

    def program(s):
        s.call(BARRIER)
        x, handoffs = s.tensor(), {}
        for sign, *name in text.split():
            match sign:
                case "@":
                    s.thread(int(*name))
                case "+":
                    handoffs[name[0]] = s.hand_off()
                case "-":
                    s.take_over(handoffs[name[0]])
                case "w":
                    s.write(x, stream)

    return outcome(program, 1)


@pytest.mark.parametrize("stream", [HOST, MAIN])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("w +a @7 -a w", "proved"),
        ("w +a @7 -a @0 @7 w", "proved"),
        ("+a w +b @7 -b -a w", "proved"),
        ("w @7", "proved"),
        ("+a w @7 -a w", "unknown"),
        ("+a @7 -a +b @8 -b w @9 -b w", "unknown"),
    ],
)
def test_only_a_chain_of_handoffs_orders_two_uses(text, expected, stream):
    assert threads(text, stream) == expected


@pytest.mark.parametrize(
    ("joined", "own_stream", "expected"),
    [(True, False, "proved"), (False, False, "unknown"), (False, True, "race")],
)
def test_another_threads_wait_for_a_work_counts_only_after_a_handoff(joined, own_stream, expected):
    def program(s):
        work, began = s.start(all_reduce(x := s.tensor())), s.hand_off()
        s.thread(7)
        s.take_over(began)
        s.wait(work, s.stream() if own_stream else MAIN)
        ended = s.hand_off()
        s.thread(0)
        if joined:
            s.take_over(ended)
        s.write(x)

    assert outcome(program) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("", "unknown"),
        ("freed after a hand-off", "proved"),
        ("recorded", "proved"),
        ("one stream", "proved"),
        ("another pool", "proved"),
    ],
)
def test_another_thread_might_have_freed_a_tensor_before_an_allocation(change, expected):
    def program(s):
        s.call(BARRIER)
        side = MAIN if change == "one stream" else s.stream()
        s.write(x := s.tensor(), side)
        if change == "recorded":
            s.record_stream(x, side)
        early = s.hand_off()
        pool = side if change == "another pool" else MAIN
        s.write(s.tensor(pool), pool)
        late = s.hand_off()
        s.thread(7)
        s.take_over(late if change == "freed after a hand-off" else early)
        s.free(x)

    assert outcome(program) == expected


def test_another_threads_sync_might_have_come_before_the_use_that_it_seems_to_end():
    def program(s):
        s.call(BARRIER)
        began = s.hand_off()
        s.write(x := s.tensor(memory="pinned"))
        s.thread(7)
        s.take_over(began)
        s.synchronize()
        s.read(x, HOST)

    assert outcome(program) == "unknown"


@pytest.mark.parametrize("last", ["free", "wait"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("", "unknown"),
        ("before the allocation", "race"),
        ("after a hand-off", "proved"),
        ("recorded", "proved"),
        ("awaited by the host", "proved"),
        ("a message", "proved"),
    ],
)
def test_another_thread_might_have_let_go_of_a_tensor_in_flight_before_an_allocation(
    last, change, expected
):
    """The block goes back at the later of the free and the wait, which holds only its stream."""

    def program(s):
        x, side = s.tensor(), s.stream()
        waiter = HOST if change == "awaited by the host" else side
        message = receive(0, x) if s.rank else send(1, x)
        work = s.start(message if change == "a message" else all_reduce(x))
        if change == "recorded":
            s.record_stream(x, side)
        steps = [lambda: s.wait(work, waiter), lambda: s.free(x)]
        first, second = steps if last == "free" else steps[::-1]
        first()
        if change == "before the allocation":
            second()
            s.write(s.tensor())
            return
        early = s.hand_off()
        s.write(s.tensor())
        late = s.hand_off()
        s.thread(7)
        s.take_over(late if change == "after a hand-off" else early)
        second()

    assert outcome(program) == expected


def test_another_thread_might_have_freed_a_tensor_under_a_side_streams_blocking_call():
    def program(s):
        x, side = s.tensor(), s.stream()
        work = s.start(all_reduce(x), stream=side, asynchronous=False)
        early = s.hand_off()
        s.write(s.tensor())
        s.wait(work, HOST)
        s.thread(7)
        s.take_over(early)
        s.free(x)

    assert outcome(program) == "unknown"
