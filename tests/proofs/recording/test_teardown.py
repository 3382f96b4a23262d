"""Ranks must destroy the groups that they share in one order."""

import pytest

from schedproof.specs.recording import events as e
from tests.support.traces import BARRIER, checked


def report_of(*orders):
    def program(s):
        s.call(BARRIER)
        groups = {name: s.group(name)[0] for name in "abc"}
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
