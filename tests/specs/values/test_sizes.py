"""A trace on real tensors has plain numbers for the sizes that depend on data."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.fx import aten, c10d, graph
from tests.support.values import judged
from tests.support.written import call, rewritten, written

#: Each gives two rows for two ones, and more for `OTHER`'s.
TRACED, OTHER = torch.tensor([1, 1, 0, 0]), torch.tensor([1, 2, 3, 4])
PICKS = {
    "nonzero": lambda x: x.nonzero(),
    "a mask": lambda x: x[x > 0],
    "masked_select": lambda x: x.masked_select(x > 0),
    "unique": lambda x: x.unique(),
    "bincount": lambda x: x.bincount(),
    "repeats": lambda x: x.repeat_interleave(x),
    "a later result": lambda x: (x.nonzero() * 2).t().t() + 1,
}


@pytest.mark.parametrize("case", PICKS)
def test_a_slice_that_cut_nothing_in_the_trace_must_stay(case):
    pick = PICKS[case]
    before = make_fx(lambda x: pick(x)[:2].clone())(TRACED)
    after = make_fx(lambda x: pick(x).clone())(TRACED)
    assert before(TRACED).equal(after(TRACED)) and not before(OTHER).equal(after(OTHER))
    assert judged(after, before).verdict == "unknown"
    dead = make_fx(lambda x: [x.neg(), pick(x).clone()][1])(TRACED)
    assert judged(after, dead).verdict == "proved"


def test_indices_give_a_size_that_is_always_the_same():
    before = make_fx(lambda x: x[x][:4].clone())(TRACED)
    assert judged(make_fx(lambda x: x[x].clone())(TRACED), before).verdict == "proved"


def test_so_must_a_slice_of_what_a_number_from_data_has_sized():
    def counting(**last):
        n = {"s": (aten.sum.default, "%x"), "n": (aten._local_scalar_dense.default, "%s")}
        return graph(inputs={"x": TRACED}, **n, r=(aten.arange.default, "%n"), **last, returns="c")

    before = counting(p=(aten.slice.Tensor, "%r", 0, 0, 2), c=(aten.clone.default, "%p"))
    after = counting(c=(aten.clone.default, "%r"))
    assert not before(OTHER)[0].equal(after(OTHER)[0])
    assert judged(after, before).verdict == "unknown"


one_hot = aten.one_hot.default
BY_DATA = {
    "where": lambda x: torch.where(x)[0],
    "where, by name": lambda x: call(torch.where, condition=x > 0)[0],
    "one_hot": lambda x: one_hot(x).t(),
    "one_hot of -1": lambda x: one_hot(x, num_classes=-1).t(),
    "tensor_split": lambda x: x.tensor_split(x[:1])[0],
    "a mask of bytes": lambda x: x[x.byte()],
    "a mask among indices": lambda x: x.view(1, 4)[x[2:3], x > 0],
    "a mask, by name": lambda x: aten.index.Tensor(x, indices=[x > 0]),
    "a mask, named first": lambda x: call(aten.index, indices=[x > 0], self=x),
    "a sum of counts": lambda x: x.new_ones(x[0].item() + x.size(0) - 3),
    "a view of it": lambda x: x.nonzero().view(-1),
    "a count and one more": lambda x: x.new_ones(x[0].item() + 1),
}
FIXED = {
    "where": lambda x: torch.where(x > 0, x, x)[:2],
    "where, by name": lambda x: torch.where(x[:2] > 0, input=x[:2], other=x[2:]),
    "one_hot": lambda x: one_hot(x[:2], 2),
    "one_hot, by name": lambda x: one_hot(x[:2], num_classes=2),
    "repeats": lambda x: x[:1].repeat_interleave(2),
    "repeats of a given size": lambda x: x.repeat_interleave(x, output_size=2),
    "tensor_split": lambda x: x.tensor_split(2)[0],
    "tensor_split at given places": lambda x: x.tensor_split([2])[0],
    "indices into flags": lambda x: (x > 0)[x[:2]],
    "a factor from data": lambda x: aten.mul.Tensor(x[:2], x[0].item()),
    "a size beside a count": lambda x: [x[0].item(), x.new_ones(x.size(0) - 2)][1],
    "a sum in the wake of a mask": lambda x: [x.nonzero(), x[:2].neg()][1],
}


@pytest.mark.parametrize(
    ("pick", "verdict"),
    [
        pytest.param(pick, verdict, id=f"{name}-{verdict}")
        for picks, verdict in ((BY_DATA, "unknown"), (FIXED, "proved"))
        for name, pick in picks.items()
    ],
)
@pytest.mark.nightly
def test_the_arguments_say_whether_data_decides_a_size(pick, verdict):
    assert (
        rewritten(lambda x: pick(x)[:2].clone(), lambda x: pick(x).clone(), TRACED).verdict
        == verdict
    )


def test_a_size_from_data_stays_so_through_a_collective():
    def reduced(x):
        return aten.neg.default(c10d.all_reduce.default(x.nonzero(), "sum", "0"))

    before = written(lambda x: reduced(x)[:2].clone(), TRACED)
    after = written(lambda x: reduced(x).clone(), TRACED)
    for node in (*before.graph.nodes, *after.graph.nodes):
        node.meta.setdefault("val", TRACED.nonzero())
    assert judged(after, before).verdict == "unknown"
