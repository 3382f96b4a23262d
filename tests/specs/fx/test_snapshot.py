import numpy as np
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

from schedproof import snapshot, trace_ranks, verify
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


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


def test_a_freed_attribute_is_copied_and_compared_without_being_read():
    flat = torch.ones(8)
    views = {"u": nn.Parameter(flat[:4]), "v": flat[2:].view(3, 2).t()}
    held = {**views, "wrapped": TwoTensor(freed(torch.ones(2)), torch.ones(2))}
    module = graph(attributes=held)
    freed(flat)
    before = snapshot_graph(module)
    assert outcome(check(module, before)) == "proved"
    assert before.u.untyped_storage() is before.v.untyped_storage() is not flat.untyped_storage()
    assert (type(before.u), before.v.stride(), before.v.storage_offset()) == (
        nn.Parameter,
        (1, 2),
        2,
    )
    assert before.v.untyped_storage().nbytes() == 0
    flat.untyped_storage().resize_(28)  # One element short of all that `v` needs.
    [finding] = check(module, before).findings
    assert (finding.tasks, "requires_grad, freed" in finding.message) == (["u"], True)


def test_a_traced_step_of_fsdp2_gets_a_report():
    def build(rank):
        model = nn.Linear(8, 8)
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
        return make_fx(lambda x: model(x).sum().backward())(torch.ones(2, 8))

    ranks = trace_ranks(build, 2)
    report = verify(snapshot(ranks), ranks, "graph", max_memory_growth=0)
    assert (report.claim("permutation").verdict, report.verdict) == ("proved", "unknown")
