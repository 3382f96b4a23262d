"""Hangs and mismatches, under the most order that NCCL and gloo may impose."""

from functools import partial

import pytest
from msgspec.structs import replace

from schedproof.specs.recording.events import Extent
from schedproof.specs.recording.hang_plan import hang_plan
from tests.support.traces import (
    BARRIER,
    HOST,
    MAIN,
    all_reduce,
    all_to_all,
    broadcast,
    checked,
    library,
    outcome,
    receive,
    recording_of,
    send,
)


def in_turn(s, first, second):
    """Rank 1 does them the other way round."""
    for action in (second, first) if s.rank else (first, second):
        action()


def crossed_groups(backend, *, blocking):
    def program(s):
        groups = [s.group(name, backend=backend) for name in "ab"]
        works = []
        for line, group in enumerate(groups[::-1] if s.rank else groups, 10):
            works.append(s.start(all_reduce(), on=group, at=line))
            if blocking:
                s.wait(works.pop())
        for work in works:
            s.wait(work)

    return program


@pytest.mark.parametrize(
    ("backend", "blocking", "expected"),
    [
        ("nccl", True, "deadlock"),
        ("nccl", False, "deadlock"),
        ("gloo", True, "deadlock"),
        ("gloo", False, "proved"),
    ],
)
def test_only_nccl_needs_one_launch_order(backend, blocking, expected):
    assert outcome(crossed_groups(backend, blocking=blocking)) == expected


def test_a_cycle_names_each_rank_its_call_and_its_line():
    report = checked(crossed_groups("nccl", blocking=False))
    [finding] = report.findings
    assert finding.message == (
        "ranks 0 and 1 wait for each other: rank 0 in all_reduce, and rank 1 in all_reduce"
    )
    assert finding.witness == [
        f"rank {rank} waits in all_reduce on NCCL group {name!r} (ranks 0 and 1), at train.py:10, "
        f"for rank {1 - rank}, which joins only later, at train.py:11"
        for rank, name in enumerate("ab")
    ]
    assert finding.where == {f"rank {r}'s all_reduce": "/home/train.py:10" for r in (0, 1)}
    assert "one at a time" in finding.hint
    assert report.claim("race-free").verdict == "proved"


def test_both_engines_find_a_cycle():
    report = checked(crossed_groups("nccl", blocking=False), engine="auto")
    assert [finding.code for finding in report.findings] == ["deadlock"]
    assert report.claim("deadlock-free").engines == ["graph", "z3"]


@pytest.mark.parametrize(
    ("backend", "how", "expected"),
    [
        ("nccl", "blocking", "deadlock"),
        ("gloo", "blocking", "deadlock"),
        ("nccl", "started", "deadlock"),
        ("gloo", "started", "proved"),
        ("nccl", "batched", "proved"),
    ],
)
def test_sends_that_cross(backend, how, expected):
    def program(s):
        parts = send(1 - s.rank), receive(1 - s.rank)
        if how == "batched":
            s.wait(s.start(*parts, batched=True))
        elif how == "started":
            for work in [s.start(part) for part in parts]:
                s.wait(work)
        else:
            for part in parts:
                s.wait(s.start(part))

    assert outcome(program, 2, backend) == expected
    assert all("batch_isend_irecv" in x.hint for x in checked(program, 2, backend).findings)


def test_a_batch_meets_a_plain_receive_only_with_device_id():
    def program(s):
        s.call(all_reduce())
        s.wait(s.start(receive(0)) if s.rank else s.start(send(1), batched=True))

    assert outcome(program, eager=True) == "proved"
    report = checked(program, eager=False)
    assert report.claim("deadlock-free").verdict == "refuted"
    assert all("in a batch never meets one outside" in x.hint for x in report.findings)


@pytest.mark.parametrize(
    ("eager", "batched", "expected"),
    [(True, True, "proved"), (False, False, "proved"), (False, True, "deadlock")],
)
def test_a_first_batch_needs_every_member(eager, batched, expected):
    def program(s):
        if s.rank < 2:
            s.wait(s.start(receive(0) if s.rank else send(1), batched=batched))

    assert outcome(program, 3, eager=eager) == expected


@pytest.mark.parametrize(("eager", "expected"), [(True, "proved"), (False, "deadlock")])
def test_a_first_use_holds_the_host(eager, expected):
    def program(s):
        side = s.group("side", backend="gloo")
        in_turn(s, lambda: s.call(all_reduce()), lambda: s.call(BARRIER, on=side))

    assert outcome(program, eager=eager) == expected


def test_with_device_id_a_group_is_made_at_once():
    def program(s):
        in_turn(s, lambda: s.group("a"), lambda: s.group("b"))
        s.call(all_reduce())

    [finding] = checked(program).findings
    assert "rank 0 in the creation of a communicator" in finding.message
    assert "holds the host" in finding.hint


@pytest.mark.parametrize(
    ("sync", "expected"),
    [
        (lambda s, work, side: None, "proved"),
        (lambda s, work, side: s.wait(work), "proved"),
        (lambda s, work, side: s.wait_stream(HOST, MAIN), "proved"),
        (lambda s, work, side: (s.wait(work), s.wait_stream(HOST, side)), "proved"),
        (lambda s, work, side: (s.wait(work), s.wait_stream(HOST, MAIN)), "deadlock"),
        (lambda s, work, side: s.wait(work, HOST), "deadlock"),
        (lambda s, work, side: s.synchronize(), "deadlock"),
        (
            lambda s, work, side: (
                s.wait(work),
                s.wait_stream(side, MAIN),
                s.wait_stream(HOST, side),
            ),
            "deadlock",
        ),
    ],
)
def test_a_host_sync_waits_just_for_the_launches_that_it_depends_on(sync, expected):
    def program(s):
        gloo, side = s.group("side", backend="gloo"), s.stream()
        in_turn(s, lambda: sync(s, s.start(all_reduce()), side), lambda: s.call(BARRIER, on=gloo))

    assert outcome(program) == expected


@pytest.mark.parametrize(("stream", "expected"), [(HOST, "proved"), (MAIN, "deadlock")])
def test_gloo_takes_a_device_tensor_only_once_its_stream_has_got_there(stream, expected):
    def program(s):
        gloo = s.group("side", backend="gloo")
        in_turn(
            s,
            lambda: s.start(all_reduce(), asynchronous=False),
            lambda: s.call(all_reduce(), on=gloo, stream=stream),
        )

    assert outcome(program) == expected


@pytest.mark.parametrize(("joined", "expected"), [(False, "proved"), (True, "deadlock")])
def test_a_wait_holds_up_only_its_thread(joined, expected):
    def program(s):
        other = s.group("other", backend="gloo")

        def in_a_thread():
            start = s.hand_off()
            s.thread(7)
            s.take_over(start)
            s.call(BARRIER, on=other)
            end = s.hand_off()
            s.thread(0)
            if joined:
                s.take_over(end)

        in_turn(s, in_a_thread, lambda: s.call(BARRIER))

    assert outcome(program, 2, "gloo") == expected


@pytest.mark.parametrize(("backend", "expected"), [("gloo", "deadlock"), ("nccl", "proved")])
def test_a_second_wait_on_a_send(backend, expected):
    def program(s):
        work = s.start(receive(0) if s.rank else send(1))
        for _ in range(2 - s.rank):
            s.wait(work, at=20)

    assert outcome(program, 2, backend) == expected
    assert all(
        "second wait, at train.py:20" in x.message for x in checked(program, 2, backend).findings
    )


def test_a_second_wait_on_one_work_of_gloo_hangs_whatever_its_parts():
    def program(s):
        work = s.start(send(1 - s.rank), receive(1 - s.rank), batched=True)
        s.wait(work)
        s.wait(work)

    assert outcome(program, 2, "gloo") == "deadlock"


@pytest.mark.parametrize(
    ("backend", "expected"), [("gloo", "proved"), ("nccl", "mismatched-message")]
)
def test_only_gloo_matches_by_tag(backend, expected):
    def program(s):
        order = [(2, 8), (1, 4)] if s.rank else [(1, 4), (2, 8)]
        way = receive if s.rank else send
        for work in [s.start(way(1 - s.rank, tag=tag, size=size)) for tag, size in order]:
            s.wait(work)

    assert outcome(program, 2, backend) == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "shown"),
    [
        (all_reduce(), all_reduce(size=(2, 4)), "all_reduce (float32[2, 4] = 8, sum)"),
        (all_reduce(), all_reduce(dtype="int32"), "all_reduce (int32[4], sum)"),
        (all_reduce(), all_reduce(reduction="max"), "all_reduce (float32[4], max)"),
        (all_reduce(), BARRIER, "barrier"),
        (broadcast(0), broadcast(1), "broadcast (float32[4], root rank 1)"),
        (send(1), receive(0, size=5), "receive from rank 0 (float32[5])"),
        (
            all_to_all((1, 2), (1, 3)),
            all_to_all((3, 4), (5, 4)),
            "all_to_all (float32, gives [3, 4] and takes [5, 4] elements)",
        ),
    ],
)
def test_a_mismatch_shows_both_calls(ours, theirs, shown):
    report = checked(lambda s: s.call(theirs if s.rank else ours, at=10 + s.rank))
    [finding] = report.findings
    assert finding.message.endswith(f", but rank 1 calls {shown}")
    assert list(finding.where.values()) == ["/home/train.py:10", "/home/train.py:11"]
    assert report.claim("deadlock-free").reason == "calls that do not match may hang"


@pytest.mark.parametrize(
    "calls",
    [
        (all_reduce(size=(2, 2)), all_reduce(size=4)),
        (all_to_all((1, 2), (1, 3)), all_to_all((3, 4), (2, 4))),
    ],
)
def test_shapes_and_splits_may_differ(calls):
    assert outcome(lambda s: s.call(calls[s.rank])) == "proved"


def test_a_rank_that_ends_early_leaves_the_others_waiting():
    def program(s):
        for _ in range(2 if s.rank == 3 else 3):
            s.call(all_reduce(), at=(library("torch/nn/parallel/distributed.py", 7), 10))

    mismatch, deadlock = checked(program, 6).findings
    assert mismatch.message == (
        "at collective 3 of NCCL group '0' (ranks 0, 1, 2, 3 and 2 more), ranks 0, 1, 2, 4 and "
        "1 more call all_reduce (float32[4], sum), but rank 3 ends with no such call"
    )
    assert mismatch.where == {
        "rank 0's all_reduce": "/home/train.py:10",
        "rank 0's all_reduce, in torch,": "/env/site-packages/torch/nn/parallel/distributed.py:7",
    }
    assert deadlock.message.endswith("in all_reduce, since rank 3 ends without joining it")
    assert "train.py:10 via torch/nn/parallel/distributed.py:7" in deadlock.witness[0]


def test_one_mismatch_on_many_groups_is_one_finding_and_hides_no_other():
    def program(s):
        first = s.rank - s.rank % 2
        pair = s.group(f"pair {first}", (first, first + 1))
        s.call(all_reduce(size=1 + s.rank % 2), on=pair, at=10)
        s.call(all_reduce(size=1 + s.rank // 5), at=11)

    assert [finding.count for finding in checked(program, 6).findings] == [3, 1]


def test_groups_of_one_name_may_have_other_members():
    def program(s):
        s.call(all_reduce(), on=s.group("1", (0, 1) if s.rank else (0, 1, 2), "gloo"))

    report = checked(program, 3, ranks=[0, 1])
    assert report.verdict == "refuted"
    assert all("has no such group" in finding.hint for finding in report.findings)


def test_peers_count_within_their_group():
    def program(s):
        if s.rank:
            group = s.group("g", (3, 1, 2))
            if s.rank != 2:
                s.call(send(1) if s.rank == 3 else receive(0), on=group)

    assert outcome(program, 4) == outcome(program, 4, ranks=[1, 3]) == "proved"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [((send(0), receive(0)), "proved"), ((send(0),), "unknown"), ((receive(None),), "unknown")],
)
def test_messages_without_another_named_end(parts, expected):
    assert outcome(lambda s: s.call(*parts, batched=True), 1) == expected


def test_ranks_that_are_alike_are_lowered_once():
    def program(s):
        s.write(shard := Extent(50, s.rank, 1))
        s.call(all_reduce(shard))

    hangs = hang_plan(recording_of(program, 5))
    assert len(set(hangs.channels.programs)) == 1
    assert not hangs.lowered.meetings.incomplete
    assert outcome(program, 5) == "proved"


def test_ranks_that_send_alike_have_pairs_of_their_own():
    def program(s):
        for operation in [send(0)] if s.rank else [receive(1), receive(2)]:
            s.call(operation)

    assert outcome(program, 3, eager=False) == "proved"


def test_gloo_has_no_communicators_for_pairs():
    def program(s):
        s.wait(s.start(receive(0)) if s.rank else s.start(send(1), batched=True))

    assert outcome(program, 2, "gloo", eager=False) == "proved"


def test_a_root_makes_no_pair():
    assert outcome(lambda s: s.call(broadcast(0)), 3, eager=False) == "proved"


def test_a_host_sync_holds_its_thread_until_the_latest_launch_has_ended():
    def program(s):
        s.call(all_reduce())
        in_turn(s, lambda: s.wait(s.start(all_reduce()), HOST), lambda: s.group("late"))

    assert outcome(program) == "deadlock"


def test_gloo_waits_for_the_latest_launch_that_its_input_depends_on():
    def program(s):
        gloo = s.group("side", backend="gloo")
        s.call(all_reduce())
        in_turn(s, lambda: s.call(all_reduce()), lambda: s.call(all_reduce(), on=gloo, stream=MAIN))

    assert outcome(program) == "deadlock"


def test_gloo_waits_for_its_thread_as_well_as_for_the_device():
    def program(s):
        a, b = (s.group(name, backend="gloo") for name in "ab")
        s.call(all_reduce())
        in_turn(s, *(partial(s.call, all_reduce(), on=x, stream=MAIN) for x in (a, b)))

    assert outcome(program) == "deadlock"


def test_a_collective_of_gloo_that_waits_for_the_device_holds_up_no_send():
    def program(s):
        gloo = s.group("side", backend="gloo")
        in_turn(
            s,
            lambda: (s.call(all_reduce()), s.start(all_reduce(), on=gloo, stream=MAIN)),
            lambda: s.call(receive(0) if s.rank else send(1), on=gloo),
        )

    assert outcome(program) == "proved"


def test_a_part_of_a_batch_stands_where_it_was_described():
    def program(s):
        part = replace(receive(0, size=5) if s.rank else send(1), site=s.site(5 + s.rank))
        s.call(part, batched=True, at=10)

    [finding] = checked(program).findings
    assert list(finding.where.values()) == ["/home/train.py:5", "/home/train.py:6"]


def test_an_all_to_all_is_compared_among_the_recorded_ranks():
    def program(s):
        s.call(
            all_to_all((1, 9, 2), (1, 8, 3)) if s.rank == 0 else all_to_all((3, 7, 4), (2, 6, 4))
        )

    assert outcome(program, 3, ranks=[0, 2]) == "proved"


def test_an_all_to_all_without_splits_agrees_only_on_the_type():
    plain = all_to_all((), ())
    assert (
        outcome(lambda s: s.call(replace(plain, contents=plain.contents * (1 + s.rank))))
        == "proved"
    )


def in_a_thread(s, action):
    start = s.hand_off()
    s.thread(7)
    s.take_over(start)
    action()
    s.thread(0)


def test_a_host_sync_holds_up_only_its_thread():
    def program(s):
        gloo = s.group("side", backend="gloo")
        sync = partial(in_a_thread, s, lambda: s.wait(s.start(all_reduce()), HOST))
        in_turn(s, sync, lambda: s.call(BARRIER, on=gloo))

    assert outcome(program) == "proved"


def test_a_batch_on_gloo_holds_up_each_thread_that_waits_for_it():
    def program(s):
        def exchange():
            work = s.start(send(1 - s.rank), receive(1 - s.rank), batched=True)
            in_a_thread(s, lambda: s.wait(work))
            s.wait(work)

        in_turn(s, exchange, lambda: s.call(BARRIER))

    assert outcome(program, 2, "gloo") == "deadlock"


def test_a_rank_that_was_not_recorded_is_taken_to_answer():
    assert outcome(lambda s: s.call(send(1)), ranks=[0]) == "proved"


def test_a_run_that_never_creates_its_communicator_is_not_proved():
    assert outcome(lambda s: None, eager=False) == "unknown"
