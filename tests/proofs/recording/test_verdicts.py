"""What keeps a recording from a proof, and what keeps a fault in it from refuting."""

import pytest

from schedproof import InputError
from schedproof.specs.recording.events import Compiled, Stepped
from schedproof.specs.recording.recording import Ending
from tests.support.traces import (
    BARRIER,
    HOST,
    all_reduce,
    all_to_all,
    checked,
    outcome,
    receive,
    send,
)


def sound(s):
    s.call(all_reduce())


def race(s):
    s.write(x := s.tensor(), s.stream())
    s.read(x)


def ends(s, ending, detail=""):
    s.ending, s.detail = ending, detail


def device_in_two_threads(s):
    s.write(s.tensor(), at=7)
    s.thread(9)
    s.write(s.tensor(), at=8)


def group_in_two_threads(s):
    alone = s.group("alone", (s.rank,), "gloo")
    s.call(BARRIER, on=alone, at=7)
    s.thread(9)
    s.call(BARRIER, on=alone, at=8)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        (lambda s: s.guess(7), "a value had to be guessed: the loss (on rank 1, at train.py:7)"),
        (lambda s: s.unmodelled(7), "a CUDA graph cannot be modelled (on rank 1, at train.py:7)"),
        (lambda s: ends(s, Ending.LIMIT, "10 s"), "rank 1 had to be ended: 10 s"),
        (lambda s: ends(s, Ending.STOPPED), "the recorder had to stop rank 1 before the end"),
        (
            lambda s: (s.unmodelled(7), ends(s, Ending.FAILED, "ValueError")),
            "a CUDA graph cannot be modelled (on rank 1, at train.py:7)",
        ),
        (
            lambda s: (s.hand_off(), device_in_two_threads(s)),
            "two threads of rank 1 use the device, and no hand-off orders them: at train.py:7, "
            "and at train.py:8",
        ),
        (
            group_in_two_threads,
            "two threads of rank 1 use one group, and no hand-off orders them: at train.py:7, "
            "and at train.py:8",
        ),
    ],
)
def test_no_claim_is_proved_after(trouble, reason):
    report = checked(lambda s: (sound(s), s.rank and trouble(s)))
    assert [(claim.verdict, claim.reason) for claim in report.claims] == [("unknown", reason)] * 3


def test_a_run_without_communication_is_not_proved():
    report = checked(lambda s: s.write(s.tensor()))
    assert report.verdict == "unknown"
    assert report.claim("race-free").reason.startswith("no rank communicated")


def test_a_proof_says_what_it_covers():
    def program(s):
        for _ in range(2):
            sound(s)
            s.events.append(Stepped())
        ends(s, Ending.STEPS)

    report = checked(program, 8, ranks=[0, 5], hollow=True)
    assert report.verdict == "proved"
    assert report.claim("messages").covered == "4 collectives, sends and receives of 2 ranks"
    text = "\n".join(report.assumptions)
    for words in (
        "the first 2 optimizer steps), their data, and the world size of 8",
        "autocast casts the operators",
        "look-alike messages meet by position",
        "the 6 ranks that were not recorded would match the calls of ranks 0 and 5",
        "hollow",
    ):
        assert words in text
    assert report.scope == (report.assumptions[0], *report.assumptions[-2:])
    assert len(checked(sound).assumptions) == 5
    assert "string hashes" in text


def test_a_proof_says_what_it_assumes_of_a_compiled_region():
    report = checked(lambda s: (s.events.append(Compiled("traced", s.site())), sound(s)))
    assert report.verdict == "proved"
    assert any("traces the same graphs on a GPU" in line for line in report.assumptions)


@pytest.mark.parametrize("doubt", ["guess", "unmodelled"])
@pytest.mark.parametrize(
    ("fault", "code"),
    [(race, "race"), (lambda s: s.call(all_reduce(size=1 + s.rank)), "mismatched-message")],
)
def test_only_a_fault_before_a_doubt_refutes(doubt, fault, code):
    assert outcome(lambda s: (getattr(s, doubt)(), fault(s), sound(s))) == "unknown"
    report = checked(lambda s: (fault(s), getattr(s, doubt)(), sound(s)))
    assert [finding.code for finding in report.findings] == [code]
    assert not any(claim.exhaustive for claim in report.claims)


@pytest.mark.parametrize(("guesser", "expected"), [(0, "unknown"), (None, "race")])
def test_a_guess_spreads_with_the_values_that_follow_it(guesser, expected):
    def program(s):
        if s.rank == guesser:
            s.guess()
        if s.rank:
            s.call(receive(s.rank - 1))
        s.call(send(s.rank + 1)) if s.rank < 2 else race(s)

    assert outcome(program, 3) == expected


def test_a_guess_does_not_spread_to_a_sender():
    def program(s):
        (s.guess(), s.call(receive(0))) if s.rank else (s.call(send(1)), race(s))

    assert outcome(program) == "race"


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("goes_on", [False, True])
def test_the_release_of_a_stuck_run_does_not_spoil_its_hang(backend, goes_on):
    def program(s):
        s.call(receive(1 - s.rank), at=10)
        s.guess()
        if goes_on:
            s.call(send(1 - s.rank), at=11)
        ends(s, Ending.STOPPED)

    [finding] = checked(program, 2, backend).findings
    assert finding.witness[0].endswith(
        "which joins only later, at train.py:11" if goes_on else "which has not got there"
    )


def test_another_thread_may_yet_launch_what_is_missing():
    def program(s):
        alone = s.group("alone", (s.rank,), "gloo")
        s.thread(9)
        s.call(BARRIER, on=alone)
        s.thread(0)
        s.call(receive(1 - s.rank))
        ends(s, Ending.STOPPED)

    assert outcome(program, 2, "gloo") == "unknown"


@pytest.mark.parametrize("call", [all_reduce(), send(1), receive(1), all_to_all((1, 2), (1, 3))])
@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("ending", [Ending.STEPS, Ending.STOPPED, Ending.LIMIT, Ending.FINISHED])
def test_what_a_trace_lacks_refutes_only_if_it_is_whole(call, eager, ending):
    report = checked(lambda s: ends(s, ending) if s.rank else s.call(call), eager=eager)
    assert report.verdict == ("refuted" if ending is Ending.FINISHED else "unknown")


@pytest.mark.parametrize(
    ("backend", "early", "expected"),
    [("nccl", False, "proved"), ("nccl", True, "deadlock"), ("gloo", True, "proved")],
)
def test_a_receive_for_the_next_step_is_no_part_of_these(backend, early, expected):
    def program(s):
        for action in (1, 0) if early else (0, 1):
            if action == 0:
                sound(s)
            elif s.rank:
                s.start(receive(0))
        ends(s, Ending.STEPS)

    assert outcome(program, 2, backend) == expected


def test_a_launch_behind_an_unanswered_one_is_not_proved():
    def program(s):
        pair = s.group("pair", (1, 2)) if s.rank else None
        if s.rank == 1:
            s.start(receive(0))
        if pair:
            s.call(all_reduce(), on=pair)
        ends(s, Ending.STEPS)

    reason = checked(program, 3).claim("deadlock-free").reason
    assert reason.startswith(
        "the trace of rank 0 ends before it joins rank 1's receive from rank 0"
    )


TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3\nKeyError: 1\n'


def failing(s):
    if s.rank:
        ends(s, Ending.FAILED, TRACEBACK)
    else:
        s.wait(s.start(all_reduce()), HOST)
        s.guess()
        ends(s, Ending.FAILED, "ValueError: from the guess")


def test_a_failure_is_an_error_and_its_hang_is_not_reported():
    with pytest.raises(InputError) as raised:
        checked(failing)
    assert str(raised.value) == f"rank 1 failed, as did rank 0:\n{TRACEBACK.rstrip()}"


def test_a_fault_before_a_failure_refutes():
    report = checked(lambda s: (race(s), s.rank and ends(s, Ending.FAILED, TRACEBACK)))
    assert [finding.code for finding in report.findings] == ["race"]
    assert "rank 1 failed; on rank 1: KeyError: 1" in report.notes
    assert report.claim("messages").verdict == "unknown"


def test_a_failure_on_another_ranks_guess_says_so():
    def program(s):
        if not s.rank:
            s.guess()
        sound(s)
        if s.rank:
            s.write(s.tensor())
            ends(s, Ending.FAILED, TRACEBACK)

    with pytest.raises(InputError, match="rank 1 failed, perhaps only because a value had to be"):
        checked(program)


def test_what_was_sent_before_a_guess_is_sure():
    assert outcome(lambda s: (sound(s), race(s) if s.rank else s.guess())) == "race"


def test_a_guess_spreads_at_the_first_wait_for_it():
    def program(s):
        if not s.rank:
            s.guess()
        sound(s)
        race(s)
        sound(s)

    assert outcome(program) == "unknown"


def test_a_guess_spreads_to_the_very_next_event():
    def program(s):
        s.write(x := s.tensor(), s.stream(), 5) if s.rank else s.guess()
        sound(s)
        if s.rank:
            s.read(x, at=5)

    assert outcome(program) == "unknown"


def test_a_call_after_a_guess_needs_no_partner():
    assert outcome(lambda s: s.rank or (s.guess(), sound(s))) == "unknown"


def test_a_rank_that_has_finished_joins_nothing_though_another_was_stopped():
    report = checked(lambda s: s.rank or (sound(s), ends(s, Ending.STOPPED)))
    assert report.claim("deadlock-free").verdict == "refuted"


def test_a_launch_on_nccl_holds_up_none_that_may_yet_come_on_gloo():
    def program(s):
        gloo = s.group("side", backend="gloo")
        if not s.rank:
            s.call(BARRIER, on=gloo)
        s.start(all_reduce())
        ends(s, Ending.STOPPED)

    assert outcome(program) == "unknown"


def test_an_all_to_all_for_the_next_step_may_have_any_splits():
    def program(s):
        sound(s)
        if s.rank:
            s.start(all_to_all((1, 2), (3, 2)))
        ends(s, Ending.STEPS)

    assert outcome(program) == "proved"


@pytest.mark.parametrize(
    ("backend", "forgotten", "ending", "steps_after", "expected"),
    [
        ("nccl", "isend", Ending.FINISHED, 0, "proved"),
        ("gloo", "isend", Ending.FINISHED, 0, "unknown"),
        ("gloo", "irecv", Ending.FINISHED, 0, "unknown"),
        ("gloo", "isend", Ending.STEPS, 1, "unknown"),
        ("gloo", "irecv", Ending.STEPS, 1, "proved"),
        ("gloo", "irecv", Ending.STEPS, 2, "unknown"),
    ],
)
def test_a_message_that_nothing_waits_for(backend, forgotten, ending, steps_after, expected):
    def program(s):
        s.group("side", backend="gloo")
        s.events += [Stepped()] * 3
        operation = receive(0) if s.rank else send(1)
        work = s.start(operation, at=7)
        if operation.collective != forgotten:
            s.wait(work)
        s.events += [Stepped()] * steps_after
        ends(s, ending)

    report = checked(program, 2, backend)
    assert report.verdict == expected
    said = f"never waits for its {forgotten} at train.py:7" in report.claim("messages").reason
    assert said == (expected == "unknown")


def test_a_run_that_does_nothing_is_not_proved():
    assert outcome(lambda s: None, 2, "gloo") == "unknown"


@pytest.mark.parametrize(("synchronizes", "expected"), [(False, "proved"), (True, "unknown")])
def test_a_sync_waits_for_a_call_that_a_rank_has_yet_to_join(synchronizes, expected):
    def program(s):
        s.call(all_reduce())
        if s.rank == 0:
            s.start(all_reduce())
        if synchronizes:
            s.synchronize()
        ends(s, Ending.STEPS)

    assert outcome(program) == expected
