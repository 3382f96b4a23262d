import pytest
import torch

from schedproof.specs.errors import InputError
from tests.support.fx import c10d, check, graph, outcome, reduce, reordered, wait


def two_reductions(second_group="0"):
    return graph(a=reduce("%x"), u=wait("%a"), b=reduce("%z", second_group), v=wait("%b"))


def exchange(peer):
    send, receive = (
        (c10d.isend.default, "%x", peer, 0, "0"),
        (c10d.irecv.default, "%z", peer, 0, "0"),
    )
    return graph(s=send, u=wait("%s"), r=receive, v=wait("%r"))


def test_look_alike_collectives_must_be_swapped_on_every_rank_or_none():
    before = two_reductions()
    after = reordered(before, "b v a u")
    assert outcome(check([after, before], [before, before])) == "mismatched-message"
    assert outcome(check([after, after], [before, before])) == "proved"


def test_opposite_orders_on_two_groups_deadlock():
    before = two_reductions("1")
    assert outcome(check([reordered(before, "b v a u"), before])) == "deadlock"
    assert outcome(check([reordered(before, "b a v u"), before])) == "proved"


def test_two_ranks_that_both_send_first_deadlock():
    assert outcome(check([exchange(1), exchange(0)])) == "deadlock"
    assert outcome(check([exchange(1), reordered(exchange(0), "r v s u")])) == "proved"


@pytest.mark.parametrize(
    "other",
    [
        {"a": reduce("%x", op="max")},
        {"a": reduce("%x"), "inputs": {"x": torch.ones(4, 5)}},
        {"a": reduce("%x"), "inputs": {"x": torch.ones(4, 4, dtype=torch.half)}},
        {"a": (c10d.broadcast.default, "%x", 0, "0")},
    ],
)
def test_ranks_must_launch_the_same_thing(other):
    assert outcome(check([graph(a=reduce("%x")), graph(**other)])) == "mismatched-message"


@pytest.mark.parametrize(
    ("expects", "expected"), [([3, 2], "proved"), ([2, 3], "mismatched-message")]
)
def test_all_to_all_splits_must_agree_pairwise(expects, expected):
    first = graph(a=(c10d.all_to_all_single.default, "%x", [1, 2], [1, 3], "0"))
    second = graph(a=(c10d.all_to_all_single.default, "%x", expects, [2, 2], "0"))
    assert outcome(check([first, second])) == expected


def test_a_rank_that_launches_nothing_is_never_proved():
    lonely = [graph(a=reduce("%x"), u=wait("%a")), graph()]
    assert "groups=" in check(lonely).claim("messages").reason
    assert outcome(check(lonely, groups=[{"0": [0, 1]}] * 2)) == "deadlock mismatched-message"
    assert outcome(check(lonely, groups=[{"0": [0]}, {}])) == "proved"


def test_an_unknown_function_may_be_the_missing_partner():
    receiver = graph(r=(c10d.irecv.default, "%z", 1, 0, "0"), v=wait("%r"))
    ranks = [receiver, graph(s=(print, "%x"))]
    assert outcome(check(ranks, groups=[{"0": [0, 1]}] * 2)) == "unknown"


@pytest.mark.parametrize("groups", [[{}, {}], [{"0": [0, 2]}] * 2, [{"0": [0, 1]}], {"0": [0, 1]}])
def test_wrong_groups_are_refused(groups):
    with pytest.raises(InputError, match="groups"):
        check([two_reductions(), two_reductions()], groups=groups)


def test_a_baseline_does_not_hide_a_new_size():
    before = graph(a=reduce("%x"), inputs={"x": torch.ones(4)})
    grown = graph(a=reduce("%x"), inputs={"x": torch.ones(5)})
    assert outcome(check([before, grown], [before, before])) == "changed-task"
