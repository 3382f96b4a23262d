"""The plan that graphs are lowered to, and what is recorded of their launches."""

import pytest
import torch

from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.program import program_of
from schedproof.specs.ranks.lowering import lower
from tests.support.fx import aten, c10d, graph, node, receive, reduce, reduce_in_place, send, wait

PAIR = [{"g": [0, 1]}] * 2


def lowered(*ranks, against=None, groups=None):
    old = against and [program_of(read_graph(module)) for module in against]
    return lower([program_of(read_graph(module)) for module in ranks], old, groups=groups)


def launch_order(side):
    return side.ranks[0].plan.launch_order


def met(*ranks, **options):
    return lowered(*ranks, **options)[0].meetings


def tags(*ranks, **options):
    return [seat.tag for seat in met(*ranks, **options).seats.values()]


def launching(launch, x=None, **options):
    return graph(a=launch, inputs={"x": torch.ones(4, 4) if x is None else x, "n": 2}, **options)


def gather(size, group="g"):
    return (c10d.all_gather_into_tensor.default, "%x", size, group)


def to_all(expects, gives, group="g"):
    return (c10d.all_to_all_single.default, "%x", expects, gives, group)


def broadcast(root):
    return (c10d.broadcast.default, "%x", root, "g")


def test_a_wait_needs_its_own_transfer_and_every_members_launch():
    module = graph(a=reduce("%x"), u=wait("%a"), b=reduce("%z"), v=wait("%b"))
    plan = lowered(module, module, module)[0].plan
    launch, transfer, waiting = map(plan.task, ("rank1:b", "rank1:b's transfer", "rank1:v"))
    assert set(launch.signals) == {"rank1:b launched", "launch 2 on group 0"}
    assert (transfer.waits, transfer.signals) == ({"rank1:b launched": 1}, ["rank1:b done"])
    assert waiting.waits == {"rank1:b done": 1, "launch 2 on group 0": 3}
    assert lowered(module)[0].plan.task("v").waits == {"b done": 1}


def test_a_transfer_is_described_by_its_launch_but_computes_nothing():
    module = graph(a=reduce("%x"))
    node(module, "a").meta["stack_trace"] = 'File "model.py", line 7, in forward'
    launch, transfer = map(lowered(module)[0].plan.task, ("a", "a's transfer"))
    name = "_c10d_functional.all_reduce.default"
    assert (launch.op, launch.stage) == (f"{name}(%x, 'sum', '0')", name)
    assert (transfer.op or "", transfer.stage) == ("", f"{name}'s transfer")
    assert launch.where == transfer.where == "model.py:7"


def test_a_blocking_launch_is_followed_by_its_own_wait():
    module = graph(a=(torch.ops._dtensor.shard_dim_alltoall.default, "%x", 0, 1, "0"))
    node(module, "a").meta["stack_trace"] = 'File "model.py", line 7, in forward'
    end = lowered(module)[0].plan.task("a's return")
    assert (end.waits, list(end.needs), end.where) == ({"a done": 1}, ["a"], "model.py:7")


def test_nodes_below_the_output_are_in_no_queue():
    module = graph(a=(aten.neg_.default, "%x"), b=(aten.neg_.default, "%x"))
    node(module, "a").prepend(node(module, "output"))
    assert list(lowered(module)[0].plan.queues["rank 0"]) == ["x", "z", "output"]


def test_an_input_from_another_graph_is_a_task_in_no_queue():
    module = graph(a=(aten.neg.default, "%x"))
    node(module, "a").update_arg(0, node(graph(), "x"))
    plan = lowered(module)[0].plan
    stranger = plan.task("x (not in the graph)")
    assert not (stranger.op or stranger.stage or stranger.where)
    assert list(plan.queues["rank 0"]) == ["x", "z", "a", "output"]


def test_only_a_baseline_states_what_a_reorder_must_keep():
    module = graph(a=reduce("%x"), b=reduce("%z"), u=wait("%a"), n=(aten.neg.default, "%x"))
    new, old = lowered(module, against=[module])
    assert [launch_order(new), launch_order(old)] == [set(), {("a", "b"), ("b", "u")}]
    assert [list(each.plan.task("output").needs) for each in (new, old)] == [[], ["a's transfer"]]
    assert launch_order(lowered(module, module, against=[module, module])[1]) == set()


def test_a_data_edge_is_not_put_down_to_the_order_of_launches():
    module = graph(a=reduce("%x"), u=wait("%a"))
    assert launch_order(lowered(module, against=[module])[1]) == set()


def test_a_wait_ends_every_earlier_transfer_into_its_storage():
    module = graph(a=reduce_in_place("%x"), b=reduce_in_place("%x"), u=wait("%b"))
    assert lowered(module)[0].plan.task("u").waits == {"a done": 1, "b done": 1}


#: What each rank launches, who is then in the group, and the doubt about that.
INFERRED = {
    "everyone": ([reduce("%x", "g")] * 3, [0, 1, 2], ""),
    "some": ([reduce("%x", "g"), None, reduce("%x", "g")], [0, 2], ""),
    "one of two": ([reduce("%x", "g"), None], [0], "no other does"),
    "as many as its size": ([gather(2), None, gather(2)], [0, 2], ""),
    "one, which is its size": ([gather(1), None], [0], ""),
    "fewer than its size, which is everyone": ([gather(3), None, gather(3)], [0, 1, 2], ""),
    "fewer than its size": ([gather(3), None, gather(3), None], [0, 2], "given as [3]"),
    "more than its size": ([gather(2)] * 3, [0, 1, 2], "given as [2]"),
    "two sizes": ([gather(2), gather(3)], [0, 1], "given as [2, 3]"),
    "fewer than its splits": ([to_all([1] * 3, [1] * 3)] * 2, [0, 1], "given as [3]"),
    "no splits": ([to_all([], [])] * 2, [0, 1], ""),
    "a computed size": ([gather("%n")] * 2, [0, 1], "group_size of a is not known"),
    "everyone, on the default group": ([reduce("%x")] * 2, [0, 1], ""),
    "some, on the default group": ([reduce("%x"), reduce("%x"), None], [0, 1], "default group"),
    "everyone, with a send": ([send("%x", 1, "g"), receive("%x", 0, "g")], [0, 1], ""),
    "some, with a send": ([send("%x", 1, "g"), receive("%x", 0, "g"), None], [0, 1], "silent"),
}


@pytest.mark.parametrize("case", INFERRED)
def test_who_is_taken_to_be_in_a_group(case):
    launches, members, doubt = INFERRED[case]
    found = met(*(launching(launch) if launch else graph() for launch in launches))
    assert [list(ranks) for ranks in found.channels.values()] == [members]
    assert doubt in found.doubts[0] if doubt else not found.doubts


def test_a_lone_ranks_groups_and_peers_raise_no_doubt():
    module = graph(
        a=gather(8), b=send("%x", 5), c=broadcast("%z"), d=reduce("%x", "%z"), meta=False
    )
    found = met(module)
    assert found.point_to_point
    assert (found.doubts, found.incomplete, found.unsized) == ([], False, [])
    assert list(found.channels) == ["group g", "group 0", "group %z"]


def test_a_computed_group_meets_nobody_and_hides_no_later_group():
    module = graph(a=reduce("%x", "%z"), b=reduce("%x", "g"))
    found = met(module, graph(b=reduce("%x", "g")))
    assert list(found.channels.values()) == [[0], [0, 1]]
    assert found.doubts == ["the group of a is not given by a constant name"]


def test_a_group_that_is_known_hides_no_doubt_about_a_later_one():
    both = {"a": gather(2), "b": reduce("%x")}
    [doubt] = met(graph(**both, c=reduce("%x", "h")), graph(**both)).doubts
    assert "name group 'h', but no other does" in doubt


def test_launches_meet_by_their_turn():
    module = graph(a=reduce("%x"), b=reduce("%x"), c=reduce("%x"))
    assert [seat.turn for seat in met(module, module).seats.values()] == [0, 0, 1, 1, 2, 2]


def test_a_send_to_no_peer_is_alone_on_its_channel():
    assert list(met(graph(a=send("%x", 5)), graph()).channels.values()) == [[0]]


def test_a_payload_that_is_a_computed_list_has_no_known_size():
    launch = (c10d.all_reduce_coalesced.default, "%s", "sum", "0")
    module = graph(s=(aten.split.Tensor, "%x", 2), a=launch)
    assert met(module, module).unsized == ["a"]


@pytest.mark.parametrize(
    ("launch", "doubt"),
    [
        (gather(2), ""),
        (gather(3), "has group_size 3"),
        (gather(1), "has group_size 1"),
        (broadcast(0), ""),
        (broadcast(1), ""),
        (broadcast(2), "the root of a"),
        (broadcast(-1), "the root of a"),
        (broadcast("%n"), "the src of a"),
        (send("%x", 0, "g"), "the peer of a"),
        (send("%x", -1, "g"), "the peer of a"),
        (send("%x", 2, "g"), "the peer of a"),
        (receive("%x", 2, "g"), "the peer of a"),
        (send("%x", "%n", "g"), "the peer of a"),
    ],
)
def test_sizes_roots_and_peers_must_fit_their_group(launch, doubt):
    doubts = met(launching(launch), launching(launch), groups=PAIR).doubts
    assert doubt in doubts[0] if doubt else not doubts


def test_a_computed_tag_is_a_doubt():
    ranks = launching(send("%x", 1, "g", "%n")), launching(receive("%x", 0, "g", "%n"))
    assert "the tag of a" in met(*ranks).doubts[0]


def test_each_direction_is_a_channel():
    found = met(*(graph(s=send("%x", peer), r=receive("%z", peer)) for peer in (1, 0)))
    assert found.channels == {"group 0, rank 0 to 1": [0, 1], "group 0, rank 1 to 0": [1, 0]}
    assert found.seats[0, "s"].channel == found.seats[1, "r"].channel == "group 0, rank 0 to 1"
    assert found.point_to_point
    assert not met(graph(a=reduce("%x"))).point_to_point


def test_any_launch_without_a_partner_makes_the_meetings_incomplete():
    both, one = graph(a=reduce("%x", "g"), b=reduce("%x")), graph(b=reduce("%x"))
    groups = [{"g": [0, 1], "0": [0, 1]}] * 2
    assert [met(both, other, groups=groups).incomplete for other in (both, one)] == [False, True]


def test_a_member_that_lacks_the_group_is_named():
    ranks = launching(reduce("%x", "g")), graph()
    assert met(*ranks, groups=PAIR).strangers == {}
    assert list(met(*ranks, groups=[PAIR[0], {}]).strangers.values()) == [
        "group 'g' is [0, 1] on rank 0, but does not exist on rank 1"
    ]


def test_a_tag_holds_what_the_members_must_agree_on():
    coalesced = (c10d.all_reduce_coalesced_.default, ["%x", "%z"], "max", "0")
    inputs = {"x": torch.ones(2, 3), "z": torch.ones(0, 2).half()}
    assert tags(graph(inputs=inputs, a=coalesced, b=gather(2), c=send("%x", 1, tag=7))) == [
        "all_reduce_coalesced(reduce_op=max, 6 float32, 0 float16)",
        "all_gather_into_tensor(group_size=2, 6 float32)",
        "message(tag=7, 6 float32)",
    ]


def test_a_missing_layout_is_taken_from_another_rank_and_listed():
    sized, bare = (launching(reduce("%x"), meta=meta) for meta in (True, False))
    assert set(tags(bare, sized)) == {"all_reduce(reduce_op=sum, 16 float32)"}
    assert [met(sized, other).unsized for other in (sized, bare)] == [[], ["a"]]


#: Each rank's output splits, input splits and shape; whether they match; and whether that is sure.
ALL_TO_ALL = {
    "other numbers of rows": (([1, 2], [1, 3], [4, 2]), ([3, 4], [2, 4], [6, 2]), True, True),
    "other widths": (([2, 2], [2, 2], [4, 2]), ([2, 2], [2, 2], [4, 3]), False, True),
    "a wrong share of its own": (([1, 2], [2, 2], [4]), ([2, 2], [2, 2], [4]), False, True),
    "a wrong share of another": (([2, 1], [2, 2], [4]), ([2, 2], [2, 2], [4]), False, True),
    "too few input rows": (([2, 2], [2, 2], [4]), ([2, 2], [2, 2], [3]), False, True),
    "too many input rows": (([2, 2], [2, 2], [5]), ([2, 2], [2, 2], [4]), False, True),
    "too many output splits": (([2, 2, 0], [2, 2], [4]), ([2, 2], [2, 2], [4]), False, True),
    "too few input splits": (([4, 2], [4], [4]), ([2, 2], [2, 2], [4]), False, True),
    "even input splits": (([2, 3], [], [4]), ([2, 3], [], [6]), True, True),
    "even input splits that differ": (([2, 2], [], [4]), ([2, 2], [], [6]), False, True),
    "rows that cannot be split evenly": (([], [], [5]), ([], [], [4]), False, True),
    "no output splits": (([], [1, 3], [4]), ([], [2, 2], [4]), True, False),
    "a computed list": (([1, 2], "%n", [4]), ([3, 2], [2, 2], [4]), True, False),
    "a computed split": (([1, 2], [1, "%n"], [4]), ([3, 2], [2, 2], [4]), True, False),
    "a computed split beside a wrong one": (
        ([2, 2], [1, "%n"], [4]),
        ([3, 2], [2, 2], [4]),
        False,
        False,
    ),
}


@pytest.mark.parametrize("case", ALL_TO_ALL)
def test_all_to_all_sends_each_rank_what_it_expects(case):
    *calls, match, sure = ALL_TO_ALL[case]
    ranks = [launching(to_all(*splits), torch.ones(shape)) for *splits, shape in calls]
    found = met(*ranks, groups=PAIR)
    assert (len({seat.tag for seat in found.seats.values()}) == 1) == match
    assert (not found.unsized) == sure


def test_splits_are_in_the_order_of_the_group():
    ranks = launching(to_all([3, 2], [2, 2])), launching(to_all([1, 2], [1, 3]))
    for members, distinct in (([1, 0], 1), ([0, 1], 2)):
        assert len(set(tags(*ranks, groups=[{"g": members}] * 2))) == distinct


def test_splits_are_compared_without_a_layout():
    def ranks(expects):
        return launching(to_all(expects, [1, 3]), meta=False), launching(to_all([3, 2], [2, 2]))

    assert [len(set(tags(*ranks(expects)))) for expects in ([1, 2], [1, 1])] == [1, 2]


def test_an_all_to_all_that_meets_another_operator_is_a_plain_mismatch():
    assert tags(launching(to_all([2, 2], [2, 2])), launching(reduce("%x", "g"))) == [
        "all_to_all_single(4 float32)",
        "all_reduce(reduce_op=sum, 16 float32)",
    ]


@pytest.mark.parametrize(
    ("was", "now", "kept"),
    [
        ((4, 4), (4, 4), [True, True]),
        ((4, 4), (4, None), [True, True]),
        ((4, 4), (5, 5), [False, False]),
        ((None, None), (4, 4), [True, True]),
        ((None, None), (4, 5), [False, False]),
        ((4, None), (4, 5), [True, False]),
    ],
)
def test_a_launch_keeps_its_number_from_the_baseline_while_its_payload_suits(was, now, kept):
    old, new = (
        [launching(reduce("%x"), torch.ones(size or 1), meta=bool(size)) for size in sizes]
        for sizes in (was, now)
    )
    assert ["(number 1 in the baseline)" in tag for tag in tags(*new, against=old)] == kept


@pytest.mark.parametrize("tensors", [["%x", "%z", "%z"], ["%x", "%y"]])
def test_a_launch_of_other_tensors_is_a_new_launch(tensors):
    inputs = {"x": torch.ones(1), "y": torch.ones(2), "z": torch.ones(3)}
    old, new = (
        graph(inputs=inputs, a=(c10d.all_reduce_coalesced.default, payload, "sum", "0"))
        for payload in (["%x", "%z"], tensors)
    )
    assert "baseline" not in tags(new, new, against=[old, old])[0]
