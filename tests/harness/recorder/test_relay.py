"""The relay, as a state machine with no processes."""

import msgspec
import pytest

from schedproof.recorder.relay import GUESSES, Relay
from schedproof.recorder.wire import AtRest, Fetch, Look, Portion, Post, RelayAnswer, Reply, Swap


def decoded(outgoing):
    return {rank: msgspec.msgpack.decode(data, type=RelayAnswer) for rank, data in outgoing}


def say(relay, rank, request):
    return decoded(relay.handle(rank, msgspec.msgpack.encode(request)))


def post(relay, rank, meeting, *values, signature="", members=(0, 1)):
    shares = [Portion([value], False) for value in values]
    return say(relay, rank, Post(meeting, members, signature, shares, True))


def fetch(relay, rank, meeting, *, alone=True, can_go_on=False):
    return say(relay, rank, Fetch(0, alone, meeting, can_go_on))


def replies(answers):
    return {rank: answer.reply for rank, answer in answers.items()}


def values(answer):
    return {giver: share.values for giver, share in answer.shares.items()}


def test_a_member_gets_its_own_shares_once_all_have_posted_and_they_are_then_dropped():
    relay = Relay(2, (0, 1))
    assert post(relay, 0, "m", b"0 to 0", b"0 to 1") == fetch(relay, 0, "m") == {}
    assert values(post(relay, 1, "m", b"to all")[0]) == {0: [b"0 to 0"], 1: [b"to all"]}
    assert values(fetch(relay, 1, "m")[1]) == {0: [b"0 to 1"], 1: [b"to all"]}
    assert not relay._meetings


def test_nobody_waits_for_a_rank_that_is_not_recorded():
    relay = Relay(4, (2,))
    post(relay, 2, "m", b"x", members=(0, 2))
    assert values(fetch(relay, 2, "m")[2]) == {1: [b"x"]}


def test_unlike_signatures_stop_every_member_but_only_once_all_have_posted():
    relay, members = Relay(3, range(3)), (0, 1, 2)
    post(relay, 0, "m", signature="a", members=members)
    post(relay, 1, "m", signature="b", members=members)
    assert fetch(relay, 0, "m") == {}
    assert replies(post(relay, 2, "m", signature="a", members=members)) == {0: Reply.STOP}
    assert replies(fetch(relay, 2, "m")) == {2: Reply.STOP}


def test_a_stuck_run_goes_on_with_guesses_and_is_then_stopped():
    relay, seen = Relay(2, (0, 1)), []
    for turn in range(GUESSES + 1):
        for rank in (0, 1):
            post(relay, rank, f"{rank} {turn}")
        assert fetch(relay, 0, f"0 {turn}") == {}
        seen.append(replies(fetch(relay, 1, f"1 {turn}")))
    guess, stop = dict.fromkeys((0, 1), Reply.GUESS), dict.fromkeys((0, 1), Reply.STOP)
    assert seen == [guess] * GUESSES + [stop]


def test_a_rank_that_can_go_on_does_so_before_anything_is_guessed():
    relay = Relay(2, (0, 1))
    post(relay, 0, "a", b"x")
    post(relay, 1, "b", b"y")
    fetch(relay, 0, "a", can_go_on=True)
    assert replies(fetch(relay, 1, "b")) == {0: Reply.LATER}
    post(relay, 0, "b", b"z")
    post(relay, 1, "a", b"w")
    assert values(fetch(relay, 0, "a")[0]) == {0: [b"x"], 1: [b"w"]}


def test_a_wait_for_a_rank_that_has_left_is_stopped_but_its_posts_stay():
    relay = Relay(2, (0, 1))
    post(relay, 1, "a", b"x")
    post(relay, 0, "b")
    fetch(relay, 0, "b")
    assert replies(decoded(relay.left(1))) == {0: Reply.STOP}
    post(relay, 0, "a")
    assert values(fetch(relay, 0, "a")[0]) == {1: [b"x"]}


def test_a_rank_with_threads_is_stuck_only_on_its_own_word_and_only_if_that_is_fresh():
    relay = Relay(2, (0, 1))
    post(relay, 0, "a")
    post(relay, 1, "b")
    say(relay, 0, Look(1, False, "store", []))
    assert fetch(relay, 0, "a", alone=False) == fetch(relay, 1, "b") == {}
    assert say(relay, 0, AtRest(0)) == {}
    assert replies(say(relay, 0, AtRest(1))) == dict.fromkeys((0, 1), Reply.GUESS)


def test_a_store_changes_only_from_the_value_expected_and_wakes_those_who_wait():
    relay = Relay(2, (0, 1))
    assert say(relay, 0, Look(0, True, "store", ["key"])) == {}
    assert say(relay, 1, Swap(0, True, "store", "key", b"other", b"no")).keys() == {1}
    answers = say(relay, 1, Swap(0, True, "store", "key", None, b"yes"))
    assert (answers[1].table, answers[0].table) == ({}, {"key": b"yes"})


def test_a_recorded_rank_must_exist():
    with pytest.raises(ValueError, match="between 0 and 1"):
        Relay(2, (0, 2))
