"""Which traced values are held against their operators, since a write's place rests on them."""

import pytest
import torch

from schedproof.specs.fx.bases import stale_bases
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_in
from tests.support.fx import aten, graph, node

NEG = (aten.neg.default, "%x")


def stale_in(module):
    records = read_graph(module)
    return set(stale_bases(records, effects_in(records)))


def test_each_stale_base_that_is_written_through_a_view_is_found_and_no_other():
    module = graph(
        p=NEG,
        q=NEG,
        whole=NEG,
        unwritten=NEG,
        v=(aten.slice.Tensor, "%p", 0, -2),
        u=(aten.slice.Tensor, "%q", 0, -2),
        inner=(aten.alias.default, "%u"),
        a=(aten.neg_.default, "%v"),
        b=(aten.neg_.default, "%inner"),
        c=(aten.neg_.default, "%whole"),
    )
    assert stale_in(module) == set()
    for name in ("p", "q", "whole", "unwritten"):
        node(module, name).meta["val"] = torch.ones(8, 4)
    assert stale_in(module) == {"p", "q"}


@pytest.mark.parametrize(
    ("rows", "traced", "expected"),
    [
        (4, torch.ones(8), {"y"}),
        (4, torch.ones(4), set()),
        (4, None, set()),
        ("%n", torch.ones(4), set()),
    ],
)
def test_a_factory_is_held_to_the_sizes_that_it_spells_out(rows, traced, expected):
    made = {"y": (aten.ones.default, [rows]), "v": (aten.slice.Tensor, "%y", 0, -2)}
    module = graph(inputs={"n": 4}, **made, a=(aten.neg_.default, "%v"))
    node(module, "y").meta = {} if traced is None else {"val": traced}
    assert stale_in(module) == expected
