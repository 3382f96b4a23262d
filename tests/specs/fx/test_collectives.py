"""Every functional collective on two real ranks, and the graphs that other passes make of them."""

import sys
from unittest import mock

import pytest
import torch

from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.audit import Audit
from tests.support.fx import aten, c10d, check, graph, outcome, reordered
from tests.support.gloo import on_gloo

legacy = torch.ops.c10d_functional


def calls(rank):
    def x():
        return torch.rand(4, 2) + rank

    for op in (c10d.all_reduce, c10d.all_reduce_):
        yield op, (x(), "sum", "0"), {}
    for op in (c10d.all_reduce_coalesced, c10d.all_reduce_coalesced_):
        yield op, ([x(), x()], "sum", "0"), {}
    for op in (c10d.broadcast, c10d.broadcast_):
        yield op, (x(), 0, "0"), {}
    for home in (c10d, torch.ops._c10d_functional_autograd):
        yield home.all_gather_into_tensor, (x(), 2, "0"), {}
        yield home.reduce_scatter_tensor, (x(), "sum", 2, "0"), {}
        yield home.all_to_all_single, (x(), [2, 2], [2, 2], "0"), {}
    yield c10d.all_gather_into_tensor_coalesced, ([x(), x()], 2, "0"), {}
    yield c10d.reduce_scatter_tensor_coalesced, ([x(), x()], "sum", 2, "0"), {}
    yield c10d.all_gather_into_tensor_out, (x(), 2, "0"), {"out": torch.zeros(8, 2)}
    yield c10d.reduce_scatter_tensor_out, (x(), "sum", 2, "0"), {"out": torch.zeros(2, 2)}
    yield (c10d.isend, c10d.irecv)[rank], (x(), 1 - rank, 0, "0"), {}
    yield c10d.wait_tensor, (x(),), {}
    group = ("", [0, 1], 2)
    yield legacy.all_reduce, (x(), "sum", *group), {}
    yield legacy.all_reduce_coalesced, ([x(), x()], "sum", *group), {}
    yield legacy.broadcast, (x(), 0, *group), {}
    yield legacy.all_gather_into_tensor, (x(), *group), {}
    yield legacy.all_gather_into_tensor_coalesced, ([x(), x()], *group), {}
    yield legacy.reduce_scatter_tensor, (x(), "sum", *group), {}
    yield legacy.reduce_scatter_tensor_coalesced, ([x(), x()], "sum", *group), {}
    yield legacy.all_to_all_single, (x(), [2, 2], [2, 2], *group), {}
    yield (legacy.isend, legacy.irecv)[rank], (x(), 1 - rank, 0, "0"), {}
    yield legacy.wait_tensor, (x(),), {}
    yield torch.ops._dtensor.shard_dim_alltoall, (x(), 0, 1, "0"), {}


def audit_rank(rank):
    audit = Audit()
    for packet, args, kwargs in calls(rank):
        audit.call("call_function", packet.default, args, kwargs)
    return len(audit.known), sorted(audit.unknown), sorted(audit.differences)


def test_collectives_do_only_what_is_derived_on_gloo():
    assert on_gloo(audit_rank) == [(29, [], [])] * 2


def test_a_legacy_collective_must_be_waited_for():
    launch = (legacy.all_reduce.default, "%x", "sum", "", [0, 1], 2)
    module = graph(y=launch, w=(legacy.wait_tensor.default, "%y"), a=(aten.neg.default, "%y"))
    assert [outcome(check(m)) for m in (module, reordered(module, "y a w"))] == ["proved", "race"]


def test_shard_dim_alltoall_needs_no_wait_and_blocks_until_its_peers_come():
    def exchange(source, group):
        return (torch.ops._dtensor.shard_dim_alltoall.default, source, 0, 1, group)

    module = graph(a=exchange("%x", "0"), b=exchange("%z", "1"), c=(aten.neg.default, "%a"))
    assert outcome(check([module, module])) == "proved"
    assert outcome(check([module, reordered(module, "b a c")])) == "deadlock"


@pytest.mark.parametrize(
    ("option", "mark"),
    [
        ("collective_bucketing", "_into_tensor_out"),
        ("pre_bucketing_fsdp_collectives", "_into_tensor_out"),
        ("insert_overlap_deps", "control_deps"),
    ],
)
def test_inductors_output_is_proved_on_its_own(option, mark):
    from torch._inductor.fx_passes import overlap_scheduling

    from examples.models import fsdp_graph

    module = fsdp_graph("gpt2", layers=1).gm
    options = {"pre_bucketing_fsdp_collectives": False, option: True}
    # Its own estimate needs Triton.
    with mock.patch.object(overlap_scheduling, "estimate_roofline_runtime_ms", lambda node: 0.1):
        overlap_scheduling.schedule_overlap_bucketing(
            module,
            custom_runtime_estimation=lambda node, size=None: (
                1 if "c10d" in str(node.target) else 0.1
            ),
            compute_estimator="analytical",
            **options,
        )
    assert any(mark in str(node.target) for node in module.graph.nodes)
    report = check(module, engine="graph")
    assert report.verdict == "proved", report


def _free_tensor_storage(tensor):
    tensor.untyped_storage().resize_(0)


@pytest.mark.parametrize("home", [__name__, "hyper_parallel.compile.fsdp_pass"])
def test_a_graph_that_frees_gathered_weights_is_overlapped(home, monkeypatch):
    """The shape that HyperParallel's `FSDPPass` leaves: packets, no meta, and a Python function."""
    monkeypatch.setitem(sys.modules, home, mock.Mock(_free_tensor_storage=_free_tensor_storage))
    monkeypatch.setattr(_free_tensor_storage, "__module__", home)
    gather = (c10d.all_gather_into_tensor, "%x", 2, "fsdp")
    before = graph(
        meta=False,
        g=gather,
        w=(c10d.wait_tensor, "%g"),
        other=(aten.neg.default, "%z"),
        y=(aten.mm.default, "%w", "%other"),
        free=(_free_tensor_storage, "%w"),
        g2=gather,
        w2=(c10d.wait_tensor, "%g2"),
        grad=(aten.mul.Tensor, "%y", "%w2"),
        r=(c10d.reduce_scatter_tensor, "%grad", "avg", 2, "fsdp"),
        w3=(c10d.wait_tensor, "%r"),
        returns="y w3",
    )
    known = home != __name__
    assert any(effects_of(node).opaque for node in read_graph(before)) != known
    after = AutoOverlapPass().run(snapshot_graph(before), PassConfig(max_memory_growth=None))
    assert after.code.index("aten.neg") < after.code.index("wait_tensor")
    assert outcome(check(after, before)) == "proved"
    early = reordered(before, "g w other free y g2 w2 grad r w3")
    assert outcome(check(early, before)) == ("broken-dependency" if known else "unknown")
