"""Rank programs that are written by hand, for what no graph gives rise to."""

import pytest

from schedproof.specs.errors import InputError
from schedproof.specs.ranks import meetings as module
from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.meetings import meetings
from schedproof.specs.ranks.program import Call, Computed, Launch, Operator, Payload, Program
from schedproof.specs.ranks.transports import GLOO
from schedproof.specs.recording.acts import NOWHERE, Act

ORIGIN = Act("an operator", NOWHERE)


def launch(name, collective="all_reduce", size=4, group="g", **arguments):
    call = Call(collective, {"group_name": group, **arguments}, (Payload("float32", (size,)),))
    return Launch(name=name, origin=ORIGIN, call=call)


def test_an_operator_waits_for_just_those_that_it_is_after():
    operators = [Operator(name=name, origin=ORIGIN, stream=name) for name in "abc"]
    last = Operator(name="d", origin=ORIGIN, stream="d", after=["a", "c"])
    plan = lower([Program(instructions=[*operators, last])])[0].plan
    awaited = set(plan.task("d").waits)
    assert [name for name in "abc" if awaited & set(plan.task(name).signals)] == ["a", "c"]


@pytest.mark.parametrize(
    "own",
    [
        [launch("a"), launch("b", size=8), launch("c", group="h")],
        [launch("a", size=None)],
        [launch("a"), launch("b", "isend", dst=0)],
        [launch("a", "irecv", src=0)],
        [launch("a", group=Computed("a name"))],
        [launch("a", "all_to_all_single", input_split_sizes=[1] * 5, output_split_sizes=[2] * 5)],
    ],
)
@pytest.mark.parametrize("others", [[], [[]], [[launch("a", size=2)]] * 4])
def test_ranks_that_share_their_launches_meet_as_copies_do(own, others):
    ranks = [*[own] * 5, *others]
    groups = [dict.fromkeys("gh", range(len(ranks)))] * len(ranks)
    assert meetings(ranks, groups, GLOO) == meetings(list(map(list, ranks)), groups, GLOO)


def test_ranks_that_share_their_launches_may_have_other_groups():
    groups = [{"g": [0, 1, 2]}] * 3 + [{"g": [3, 4, 5]}] * 3
    met = meetings([[launch("a")]] * 6, groups, GLOO)
    channels = [met.channels[met.seats[rank, "a"].channel] for rank in range(6)]
    assert channels == [each["g"] for each in groups]
    assert not met.incomplete


def test_each_rank_keeps_its_own_tag_from_a_baseline():
    groups = [{"g": range(3)}] * 3
    old = meetings([[launch("a", reduce_op=op)] for op in ("sum", "sum", "max")], groups, GLOO)
    assert meetings([[launch("a")]] * 3, groups, GLOO, old).seats == old.seats


def test_a_rank_that_is_like_the_members_must_be_one():
    with pytest.raises(InputError, match=r"groups\[2\]\['h'\] is \[0, 1\], but must hold 2"):
        meetings(
            [[launch("a"), launch("b", group="h")]] * 3, [{"g": range(3), "h": [0, 1]}] * 3, GLOO
        )


@pytest.mark.parametrize("count", [3, 6])
def test_only_two_of_the_ranks_that_are_alike_are_compared(monkeypatch, count):
    compared = []
    monkeypatch.setattr(module, "_compare_launching", lambda party, _: compared.extend(party))
    lower([Program(instructions=[launch("a")])] * count, groups=[{"g": range(count)}] * count)
    assert [each.rank for each in compared] == [0, 1]


@pytest.mark.parametrize(("names", "incomplete"), [("ab", False), ("b", True), ("a", True)])
def test_a_launch_lacks_a_partner_however_many_others_have_come(names, incomplete):
    shared = [launch(name, group=name) for name in "ab"]
    ranks = [*[shared] * 4, [launch(name, group=name) for name in names]]
    assert meetings(ranks, [dict.fromkeys("ab", range(5))] * 5, GLOO).incomplete == incomplete
