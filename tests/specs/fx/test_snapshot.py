import numpy as np
import torch
from torch import nn

from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.fx import aten, check, graph, node, order, outcome, reordered


def test_a_snapshot_keeps_names_and_meta_and_ignores_later_edits():
    module = graph(b=(aten.neg.default, "%x"), a=(aten.neg.default, "%b"))
    copy = snapshot_graph(reordered(module, "a b"))
    value = node(module, "a").meta.pop("val")
    assert order(copy) == "a b"
    assert node(copy, "a").meta["val"] is value


def test_submodules_are_copied_and_compared_by_value():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    model[0].config = object()
    module = torch.fx.symbolic_trace(model)
    before = snapshot_graph(module)
    assert outcome(check(module, before)) == "proved"
    assert torch.equal(before(torch.eye(4)), module(torch.eye(4)))
    nn.init.zeros_(model[0].bias)
    assert outcome(check(module, before)) == "changed-task"


def test_branches_are_copied_and_compared_by_value():
    class Branching(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x * 3, (x,))

    module = torch.export.export(Branching(), (torch.ones(2),)).graph_module
    before = snapshot_graph(module)
    assert outcome(check(module, before)) == "proved"
    node(module.true_graph_0, "mul").update_arg(1, 5)
    assert outcome(check(module, before)) == "changed-task"


def test_an_array_that_is_edited_in_place_differs_from_its_snapshot():
    module = graph(attributes={"table": np.ones(3)})
    before = snapshot_graph(module)
    assert outcome(check(module, before)) == "proved"
    module.table[0] = 2
    assert outcome(check(module, before)) == "changed-task"
