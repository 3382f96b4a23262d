"""`run_ranks` makes one choice for all ranks."""

import pytest
import torch

from schedproof import InputError, snapshot
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from tests.support.buckets import (
    assert_proved,
    config,
    gathered,
    reduced,
    scattered,
    traced,
    wire,
)
from tests.support.fx import c10d


def together(given, settings=None):
    settings = settings or config()
    after = AutoOverlapPass().run_ranks(snapshot(given), settings)
    assert_proved(after, given, settings.max_memory_growth)
    return after


def test_a_dependency_on_one_rank_holds_for_all():
    def tied(a, b, c):
        return reduced(b + reduced(a).sum()), reduced(c)

    given = [traced(lambda *xs: [reduced(x) for x in xs], 2, 3, 4), traced(tied, 2, 3, 4)]
    assert [wire(each) for each in together(given)] == [[("reduce", 2), ("reduce", 3, 4)]] * 2


def test_a_send_that_needs_a_result_ends_its_bucket():
    def sender(a, b, c):
        c10d.wait_tensor(c10d.isend(reduced(a), 1, 0, "0"))
        return reduced(b), reduced(c)

    def receiver(a, b, c):
        first = reduced(a)
        return c10d.wait_tensor(c10d.irecv(a * 0, 0, 0, "0")), first, reduced(b), reduced(c)

    for after in together([traced(sender, 2, 3, 4), traced(receiver, 2, 3, 4)]):
        assert wire(after)[-1] == ("reduce", 3, 4)


def test_the_smallest_budget_holds_for_all():
    def step(x, ballast):
        return [reduced(x * n).sum() for n in range(8)], ballast

    roomy, tight = traced(step, 64, 1 << 16), traced(step, 64, 1)
    settings = config(max_memory_growth=1.0)
    sizes = [
        max(len(launch) - 1 for launch in wire(together([roomy, other], settings)[0]))
        for other in (snapshot(roomy), tight)
    ]
    assert sizes[0] > sizes[1] > 1


def gradients_in_parameter_order(x, w):
    gradients = [(x := x @ w)[:rows] for rows in (2, 4, 6)]
    return [scattered(each) for each in reversed(gradients)]


def cost(node):
    return float("mm" in node.name or "scatter" in node.name)


def test_launches_change_places_on_all_ranks_alike():
    given = [traced(gradients_in_parameter_order, (rows, 2), (2, 2)) for rows in (6, 9)]
    overlap = AutoOverlapPass()
    after = overlap.run_ranks(snapshot(given), PassConfig(cost=cost, max_memory_growth=None))
    assert [wire(each) for each in after] == [[("scatter", 2), ("scatter", 4), ("scatter", 6)]] * 2
    assert [(each.before.step, each.after.step) for each in overlap.gains] == [(6, 4)] * 2
    assert_proved(after, given)


def test_launches_that_changed_places_may_share_a_bucket():
    given = [traced(gradients_in_parameter_order, (6, 2), (2, 2)) for _ in range(2)]
    after = together(given, config(cost=cost, bucket_bytes=48))
    assert [wire(each) for each in after] == [[("scatter", 2, 4, 6)]] * 2


def test_launches_stay_where_ranks_have_different_ones():
    def busier(x, w):
        return gradients_in_parameter_order(x, w), reduced(w, "1")

    given = [traced(each, (6, 2), (2, 2)) for each in (gradients_in_parameter_order, busier)]
    after = AutoOverlapPass().run_ranks(snapshot(given), PassConfig(cost=cost))
    assert [wire(each) for each in after] == [wire(given[0])] * 2


def test_a_size_that_is_symbolic_on_one_rank_is_bucketed_on_none():
    given = [
        traced(lambda a, b: (reduced(a), reduced(b)), 2, 3, mode=mode)
        for mode in ("fake", "symbolic")
    ]
    for after in AutoOverlapPass().run_ranks(given, config()):
        assert "coalesced" not in after.code


def test_it_needs_one_graph_for_each_rank():
    one = traced(lambda a, b: (gathered(a), gathered(b)), 2, 3)
    for given, words in [
        ([one], "group '0' has 2 ranks, but only 1 of the graphs"),
        ([one, one], "two ranks share one graph"),
        (one, "takes a list"),
        ([torch.nn.ReLU()], "takes a list"),
    ]:
        with pytest.raises(InputError, match=words):
            AutoOverlapPass().run_ranks(given, config())
