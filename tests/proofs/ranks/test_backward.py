"""A backward pass waits for each collective at once, so the ranks need one order of them."""

import pytest
import torch

from schedproof import verify
from tests.support.fx import c10d, graph, reduce, reordered, wait
from tests.support.gloo_pool import GlooPool, RanksHung, subgroup


def two_sums(first="0", second="1", trained="x z"):
    inputs = {name: torch.ones(4, requires_grad=name in trained) for name in "xz"}
    launches = {"a": reduce("%x", first), "b": reduce("%z", second)}
    return graph(inputs=inputs, **launches, wa=wait("%a"), wb=wait("%b"), returns="wa wb")


def claim(before, swapped):
    after = [
        reordered(each, "b a wa wb" if rank in swapped else "a b wa wb")
        for rank, each in enumerate(before)
    ]
    return verify(after, against=before, transport="gloo").claim("deadlock-free")


def test_opposite_orders_of_differentiable_collectives_are_not_proved():
    found = claim([two_sums(), two_sums()], swapped=[1])
    assert found.verdict == "unknown"
    assert found.reason.startswith("the ranks do not agree on an order of rank0:a and rank0:b, so")


@pytest.mark.parametrize(("trained", "swapped"), [("x z", [0, 1]), ("x", [1]), ("", [1])])
def test_a_common_order_of_the_differentiable_ones_is_enough(trained, swapped):
    assert claim([two_sums(trained=trained) for _ in range(2)], swapped).verdict == "proved"


@pytest.mark.parametrize(("swapped", "verdict"), [([2], "unknown"), ([1], "proved")])
def test_a_cycle_may_run_through_three_ranks(swapped, verdict):
    before = [two_sums("p", "q"), two_sums("q", "r"), two_sums("p", "r")]
    assert claim(before, swapped).verdict == verdict


def test_an_order_that_the_baseline_had_is_no_fault_of_the_reorder():
    assert claim([two_sums("0", "1"), two_sums("1", "0")], swapped=[]).verdict == "proved"


def test_with_no_baseline_the_report_says_that_a_backward_pass_would_hang():
    def assumed(*ranks):
        report = verify(list(ranks), transport="gloo")
        return [line for line in report.assumptions if line.startswith("no backward pass")]

    [line] = assumed(two_sums("0", "1"), two_sums("1", "0"))
    assert "runs through rank0:a and rank0:b" in line
    assert not assumed(two_sums("0", "1"), two_sums("0", "1"))


def test_sends_have_no_backward_pass():
    def end(call, peer):
        inputs = {name: torch.ones(4, requires_grad=True) for name in "xz"}
        launches = {"a": (call, "%x", peer, 0, "0"), "b": (call, "%z", peer, 1, "0")}
        return graph(inputs=inputs, **launches, wa=wait("%a"), wb=wait("%b"), returns="wa wb")

    before = [end(c10d.isend.default, 1), end(c10d.irecv.default, 0)]
    assert claim(before, swapped=[1]).verdict == "proved"


def crossed(rank, backward):
    names = ["0", subgroup([0, 1]).group_name]
    x = torch.ones(4, requires_grad=True)
    sums = [c10d.all_reduce(x, "sum", name) for name in (names[::-1] if rank else names)]
    total = sum(map(c10d.wait_tensor, sums)).sum()
    if backward:
        total.backward()
    return total.item()


def test_gloo_behaves_so():
    with GlooPool(2, still=3) as pool:
        assert pool.run(crossed, False) == [16, 16]
        with pytest.raises(RanksHung):
            pool.run(crossed, True)


def test_a_forward_pass_that_hangs_stays_refuted():
    before = [reordered(two_sums(), "a wa b wb") for _ in range(2)]
    after = [before[0], reordered(before[1], "b wb a wa")]
    report = verify(after, against=before, transport="gloo")
    assert report.claim("deadlock-free").verdict == "refuted"
