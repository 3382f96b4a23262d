"""A trace on real tensors has plain numbers for the sizes that depend on data."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.fx import aten, graph
from tests.support.values import judged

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
