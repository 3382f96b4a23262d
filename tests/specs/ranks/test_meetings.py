import random
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.tensor
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof.specs.errors import InputError
from tests.support.fx import (
    batched_exchange,
    c10d,
    check,
    graph,
    node,
    order,
    outcome,
    receive,
    reduce,
    reordered,
    send,
    wait,
)
from tests.support.gloo import on_gloo


def two_reductions(second_group="0"):
    return graph(
        a=reduce("%x"), u=wait("%a"), b=reduce("%z", second_group), v=wait("%b"), returns="u v"
    )


def exchange(peer):
    return graph(s=send("%x", peer), u=wait("%s"), r=receive("%z", peer), v=wait("%r"))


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
    assert outcome(check([before, grown], [before, before])) == "mismatched-message"


def test_a_baseline_without_layouts_still_serves():
    bare = graph(a=reduce("%x"), meta=False)
    small, large = (
        graph(a=reduce("%x"), inputs=dict.fromkeys("x", torch.ones(n)) | {"z": 0}) for n in (4, 5)
    )
    assert outcome(check([small, small], [bare, bare])) == "proved"
    assert check([small, large], [bare, bare]).verdict == "refuted"


def test_a_rank_that_leaves_the_default_group_out_is_never_proved():
    ranks = [two_reductions(), two_reductions(), graph()]
    assert "default group" in check(ranks).claim("messages").reason


def test_peers_on_the_default_group_need_no_groups():
    assert outcome(check([graph(s=send("%x", 2)), graph(), graph(r=receive("%z", 0))])) == "proved"


def test_peers_count_within_their_group():
    def ranks(to, source):
        return [graph(), graph(s=send("%x", to, "1")), graph(r=receive("%z", source, "1"))]

    groups = [{}, {"1": [1, 2]}, {"1": [1, 2]}]
    assert outcome(check(ranks(1, 0), groups=groups)) == "proved"
    assert "within the group" in check(ranks(2, 1), groups=groups).claim("messages").reason
    assert "silent member" in check(ranks(1, 0)).claim("messages").reason


def test_one_name_may_mean_a_different_group_on_each_rank():
    one, other = graph(a=reduce("%x", "tp")), graph(a=reduce("%x", "tp", "max"))
    groups = [{"tp": [0, 1]}] * 2 + [{"tp": [2, 3]}] * 2
    assert outcome(check([one, one, other, other], groups=groups)) == "proved"
    assert outcome(check([one, other, one, other], groups=groups)) == "mismatched-message"


def test_members_that_disagree_on_their_group_are_told():
    report = check([graph(a=reduce("%x"))] * 2, groups=[{"0": [0, 1]}, {"0": [1, 0]}])
    assert outcome(report) == "mismatched-message"
    assert "[0, 1] on rank 0, but [1, 0] on rank 1" in report.notes[0]


def test_a_cycle_through_three_groups_deadlocks():
    ring = [
        graph(a=reduce("%x", first), u=wait("%a"), b=reduce("%z", second), v=wait("%b"))
        for first, second in ("ac", "ba", "cb")
    ]
    groups = [{"a": [0, 1], "b": [1, 2], "c": [0, 2]}] * 3
    assert outcome(check(ring, groups=groups)) == "deadlock"
    assert outcome(check([*ring[:2], reordered(ring[2], "b v a u")], groups=groups)) == "proved"


def test_on_nccl_sends_and_receives_must_agree_in_order_of_tags():
    sender = graph(a=send("%x", 1, tag=1), b=send("%z", 1, tag=2))
    receiver = graph(a=receive("%x", 0, tag=1), b=receive("%z", 0, tag=2))
    assert outcome(check([sender, receiver])) == "proved"
    [finding] = check([sender, reordered(receiver, "b a")], transport="nccl").findings
    assert "NCCL" in finding.hint


def symbolic(dtype):
    def step(x):
        return c10d.all_reduce(x, "sum", "0")

    return make_fx(step, tracing_mode="symbolic")(torch.ones(4, dtype=dtype))


def test_a_symbolic_size_hides_nothing_else():
    single = symbolic(torch.float)
    assert any("agree on the sizes" in text for text in check([single, single]).assumptions)
    assert outcome(check([single, symbolic(torch.half)])) == "mismatched-message"
    four, five = (graph(a=reduce("%x"), inputs={"x": torch.ones(n)}) for n in (4, 5))
    assert outcome(check([single, four, four])) == "proved"
    assert outcome(check([single, four, five])) == "mismatched-message"


@pytest.mark.parametrize(
    "launch",
    [
        (c10d.broadcast.default, "%x", "%n", "0"),
        (c10d.broadcast.default, "%x", 2, "0"),
        reduce("%x", "%n"),
    ],
)
@pytest.mark.parametrize("groups", [None, [{"0": [0, 1]}] * 2])
def test_a_root_or_group_that_cannot_be_resolved_is_unknown(launch, groups):
    module = graph(a=launch, inputs={"x": torch.ones(4), "n": 0})
    assert outcome(check([module, module], groups=groups)) == "unknown"


def test_a_batch_is_its_sends_and_receives():
    before = [batched_exchange(1), batched_exchange(0)]
    assert outcome(check(before)) == "proved"
    assert outcome(check([before[0], exchange(0)])) == "proved"
    assert outcome(check([reordered(before[0], "b r v use s u"), before[1]], before)) == "proved"
    assert outcome(check([reordered(before[0], "b s r u use v"), before[1]])) == "race"
    node(before[1], "b").update_arg(2, [0, 7])
    assert outcome(check(before, transport="nccl")) == "mismatched-message"


def test_a_batch_that_is_used_whole_is_unknown():
    module = batched_exchange(1)
    node(module, "output").update_arg(0, node(module, "b"))
    assert outcome(check(module)) == "unknown"


def test_all_to_all_splits_must_cover_the_input():
    short = graph(a=(c10d.all_to_all_single.default, "%x", [1, 1], [1, 1], "0"))
    assert outcome(check([short, short])) == "mismatched-message"


def test_ranks_must_reshard_between_the_same_dimensions():
    one, other = (
        graph(a=(torch.ops._dtensor.shard_dim_alltoall.default, "%x", *dimensions, "0"))
        for dimensions in ((0, 1), (1, 0))
    )
    assert outcome(check([one, one])) == "proved"
    assert outcome(check([one, other])) == "mismatched-message"


def test_an_unknown_function_may_close_a_cycle_through_another_rank():
    # If `h` is a barrier of ranks 0 and 1, then rank 2 must launch `a` before it waits for `b`.
    before = [
        graph(h=(print, "%z"), b=reduce("%x", "b"), v=wait("%b")),
        graph(a=reduce("%x", "a"), u=wait("%a"), h=(print, "%z")),
        graph(b=reduce("%z", "b"), a=reduce("%x", "a"), u=wait("%a"), v=wait("%b")),
    ]
    groups = [{"a": [1, 2], "b": [0, 2]}] * 3
    for names, expected in (("b v a u", "unknown"), ("b a v u", "proved")):
        after = [*before[:2], reordered(before[2], names)]
        assert outcome(check(after, before, groups=groups)) == expected


MEMBERS = {"0": [0, 1, 2], "a": [0, 1], "b": [2, 1], "c": [0, 2]}


def drawn_ranks(draw):
    """Three sound graphs, and the channel and ranks of each of their launches."""
    nodes, parties = [{}, {}, {}], {}
    for name in "pqrst":
        group = draw.choice(list(MEMBERS))
        members = MEMBERS[group]
        if draw.random() < 0.4:
            i, j = draw.sample(range(len(members)), 2)
            calls = {members[i]: send("%x", j, group), members[j]: receive(f"%{name}0", i, group)}
            parties[name] = ((group, i, j), list(calls))
        else:
            calls = dict.fromkeys(members, reduce("%x", group))
            parties[name] = (group, members)
        for rank, call in calls.items():
            nodes[rank] |= {name: call, f"{name}w": wait(f"%{name}")}
    inputs = {name: torch.ones(2) for name in ["x", *(f"{name}0" for name in parties)]}
    return [graph(inputs=inputs, **calls) for calls in nodes], parties


def simulated(orders, parties):
    """The faults of a run in which launches meet by position, and waits block."""
    posted, codes = {}, set()
    queues = [list(names) for names in orders]
    for _ in range(sum(map(len, queues))):
        for rank, queue in enumerate(queues):
            if queue:
                name = queue[0][0]
                channel, members = parties[name]
                mine = posted.setdefault((channel, rank), [])
                if queue[0] == name:
                    mine.append(queue.pop(0))
                elif all(len(posted.get((channel, m), ())) > mine.index(name) for m in members):
                    queue.pop(0)
    if any(queues):
        codes.add("deadlock")
    for channel, members in parties.values():
        names = {name for name, party in parties.items() if party[0] == channel}
        if len({tuple(name for name in orders[m] if name in names) for m in members}) > 1:
            codes.add("mismatched-message")
    return " ".join(sorted(codes)) or "proved"


@pytest.mark.usefixtures("no_copies")
def test_drawn_orders_of_three_ranks_agree_with_a_simulation():
    draw, seen = random.Random(0), set()
    for _ in range(150):
        before, parties = drawn_ranks(draw)
        orders = [order(module).split() for module in before]
        for names in draw.choices([names for names in orders if names], k=3):
            names.insert(draw.randrange(len(names)), names.pop(draw.randrange(len(names))))
            for name in parties.keys() & names:
                launch, waiting = sorted(map(names.index, (name, f"{name}w")))
                names[launch], names[waiting] = name, f"{name}w"
        after = list(map(reordered, before, map(" ".join, orders)))
        found = outcome(check(after, before, engine="graph", groups=[MEMBERS] * 3))
        assert found == simulated(orders, parties), (orders, parties)
        seen.add(found)
    assert len(seen) == 4


def real_ranks(rank):
    x, z = torch.full((4, 4), rank + 1.0), torch.full((4, 4), 10.0 * (rank + 1))
    before = two_reductions()
    seen = {
        name: [total[0, 0].item() for total in module(x, z)]
        for name, module in {
            "in order": before,
            "swapped": reordered(before, "b v a u") if rank else before,
        }.items()
    }
    # Each rank's place in this group is the other's global rank.
    group = dist.new_group([1, 0], sort_ranks=False).group_name
    seen["batch"] = batched_exchange(rank, group)(x, z)[0][0, 0].item()
    dist.barrier()
    time.sleep(0.2 * rank)
    launched = time.monotonic()
    c10d.wait_tensor(c10d.irecv(z, rank, 0, group) if rank else c10d.isend(x + 4, rank, 0, group))
    return seen | {"received": z[0, 0].item(), "span": (launched, time.monotonic())}


def test_gloo_behaves_as_it_is_modelled():
    first, second = on_gloo(real_ranks)
    assert first["in order"] == second["in order"] == [3, 30]
    assert (first["swapped"], second["swapped"]) == ([21, 12], [12, 21])
    assert (first["batch"], second["batch"], second["received"]) == (-2, -1, 5)
    assert first["span"][1] > second["span"][0], "a send's wait outlasts its receive's launch"
