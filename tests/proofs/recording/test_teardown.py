"""Ranks must destroy the groups that they share in one order, and between the same calls."""

import pytest

from schedproof.specs.recording import events as e
from schedproof.specs.recording.recording import Ending
from schedproof.specs.remedies import remedy_for
from tests.support.traces import BARRIER, all_reduce, checked, receive, send


def report_of(*orders, held=None):
    def program(s):
        s.call(BARRIER)
        holders = {n: [r for r, own in enumerate(orders) if n in (held or own)] for n in "abc"}
        groups = {name: s.group(name, holders[name])[0] for name in sorted(held or orders[s.rank])}
        for name in orders[s.rank]:
            s.events.append(e.Destroyed(groups[name], s.site(ord(name))))

    return checked(program, len(orders))


@pytest.mark.parametrize("orders", [("abc", "abc"), ("abc", "bc"), ("ac", "bc"), ("", "ba")])
def test_one_order_is_proved(orders):
    assert report_of(*orders).verdict == "proved"


def test_two_orders_are_unknown():
    assert report_of("abc", "abc", "acb").claim("deadlock-free").reason == (
        "ranks 0 and 2 destroy their groups in different orders, which may hang NCCL: "
        "at train.py:98, and at train.py:99"
    )


def test_a_ring_of_ranks_of_which_no_two_differ_is_unknown():
    assert report_of("ab", "bc", "ca").claim("deadlock-free").reason == (
        "ranks 0, 1 and 2 destroy their groups in different orders, which may hang NCCL: "
        "at train.py:97, and at train.py:98, and at train.py:99"
    )


def test_a_group_that_a_rank_never_destroys_goes_last():
    assert report_of("abc", "ab", "", held="abc").verdict == "proved"
    assert "different orders" in report_of("a", "b", held="ab").claim("deadlock-free").reason
    assert report_of("abc", "bc", held="abc").claim("deadlock-free").reason == (
        "ranks 0 and 1 destroy their groups in different orders, which may hang NCCL: "
        "at train.py:97, and at train.py:98"
    )


def ran(*scripts, members=None, eager=True):
    """`G` and `H` destroy a group, at lines 71 and 72. The other letters are calls."""

    def program(s):
        groups = {}
        if s.rank in (members or [s.rank]):
            groups = {name: s.group(name, members, eager=eager) for name in "GH"}
        hosts = s.group("hosts", backend="gloo")
        s.call(BARRIER)
        calls = {
            "w": lambda: s.start(all_reduce()),
            "b": lambda: s.call(BARRIER, on=hosts),
            "u": lambda: s.call(all_reduce(), on=groups["G"]),
            "p": lambda: s.call((receive if s.rank else send)(1 - s.rank), on=groups["G"]),
            "n": lambda: s.group("new"),
            ">": lambda: s.call(send((s.rank + 1) % 3), on=hosts),
            "<": lambda: s.call(receive((s.rank - 1) % 3), on=hosts),
            "t": lambda: s.thread(7),
            "s": s.synchronize,
        }
        for letter in scripts[s.rank]:
            if letter.isupper():
                s.events.append(e.Destroyed(groups[letter][0], s.site(ord(letter))))
            else:
                calls[letter]()

    return checked(program, len(scripts))


EARLY = "a group's members destroy it at different points among their other calls, which may hang"


@pytest.mark.parametrize(
    ("scripts", "options"),
    [
        (("Gw", "wG"), {}),
        (("bG", "Gb"), {}),
        (("Gn", "nG"), {}),
        (("Gw", "w"), {}),
        (("Gb", "bt"), {}),
        (("uGw", "uw"), {"eager": False}),
        (("HwGw", "HwwG"), {}),
        (("G>", "<>", "<G"), {"members": [0, 2]}),
    ],
)
def test_a_group_destroyed_before_a_call_on_one_rank_and_after_it_on_another(scripts, options):
    report = ran(*scripts, **options)
    assert report.verdict == "unknown" and not report.findings
    assert report.claim("deadlock-free").reason.startswith(EARLY)


def test_the_reason_names_each_early_place_once_and_a_remedy():
    report = ran("GwHww", "GwwHw")
    reason = report.claim("deadlock-free").reason
    assert reason == f"{EARLY} NCCL: at train.py:71 and train.py:72"
    assert "between the same two calls" in remedy_for(reason).step
    assert ran("GwHs", "wGHs").claim("deadlock-free").reason == f"{EARLY} NCCL: at train.py:71"


@pytest.mark.parametrize(
    ("scripts", "options"),
    [
        (("wGw", "wGw"), {}),
        (("GwHb", "GwHb"), {}),
        (("GwH", "Gw"), {}),
        (("wG", "w"), {}),
        (("Gub", "Gbu"), {}),
        (("Gw", "Gw", "w"), {"members": [0, 1]}),
        (("pGw", "pGw", "w"), {"eager": False}),
        (("G>", "<", "G"), {"members": [0, 2]}),
        (("G>", "<", ""), {"members": [0, 2]}),
        (("GH>", "<", ""), {"members": [0, 2]}),
        (("G>", "<", "t"), {"members": [0, 2]}),
    ],
)
def test_a_teardown_that_holds_up_no_call_is_proved(scripts, options):
    assert ran(*scripts, **options).verdict == "proved"


def test_a_hang_that_is_certain_is_not_blamed_on_the_teardown():
    report = ran("Gbn", "Gnb")
    assert report.claim("deadlock-free").verdict == "refuted"
    assert report.claim("race-free").verdict == "proved"


def test_the_only_communicator_of_a_rank_may_go_at_its_exit():
    def program(s):
        s.call(BARRIER)
        if s.rank == 0:
            s.events.append(e.Destroyed(s.world[0], s.site()))
            s.group("unused", eager=False)

    assert checked(program).verdict == "proved"


def test_a_launch_for_a_step_yet_to_come_holds_up_no_teardown():
    def program(s):
        s.events.append(e.Destroyed(s.group("G")[0], s.site()))
        s.call(BARRIER)
        if s.rank:
            s.start(receive(0))
        s.ending = Ending.STEPS

    assert checked(program).verdict == "proved"


def test_a_thread_that_uses_the_device_during_a_teardown_hides_no_later_hang():
    def program(s):
        hosts = s.group("hosts", backend="gloo")
        (first, _), (second, _) = s.group("G"), s.group("H")
        s.thread(7)
        s.write(s.tensor(), at=5)
        s.thread(0)
        s.events.append(e.Destroyed(first, s.site(6)))
        if s.rank == 0:
            s.call(BARRIER, on=hosts)
        s.events.append(e.Destroyed(second, s.site()))
        if s.rank == 1:
            s.call(BARRIER, on=hosts)

    assert checked(program).claim("deadlock-free").reason == (
        "two threads of rank 0 use the device, and no hand-off orders them: "
        "at train.py:5, and at train.py:6"
    )
