import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.fx.experimental.proxy_tensor import make_fx

from examples.models import moe_graph
from schedproof import InputError, snapshot, trace_ranks, verify
from tests.support.fx import c10d, graph, order, outcome, reordered
from tests.support.gloo import on_gloo


def total(x, group):
    return c10d.wait_tensor(c10d.all_reduce(x, "sum", group.group_name))


def on_mesh(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    rows, columns = mesh.get_group("dp"), mesh.get_group("tp")
    return make_fx(lambda x, z: (total(x, rows), total(z, columns)))(torch.ones(2), torch.ones(2))


@pytest.fixture(scope="module")
def mesh_ranks():
    return trace_ranks(on_mesh, 4)


def swapped(module):
    return reordered(module, "all_reduce_1 wait_tensor_1 all_reduce wait_tensor")


def test_a_mesh_is_checked_with_its_recorded_groups(mesh_ranks):
    report = verify(snapshot(mesh_ranks), mesh_ranks)
    assert report.verdict == "proved"
    assert "4 channels" in report.claim("messages").covered
    assert not any("ranks that name it" in text for text in report.assumptions)


def test_a_cycle_across_a_mesh_names_nodes_and_source_lines(mesh_ranks):
    after = [
        swapped(module) if rank in (1, 2) else module for rank, module in enumerate(mesh_ranks)
    ]
    [finding] = verify(after, mesh_ranks).findings
    assert (finding.code, len(finding.tasks)) == ("deadlock", 4)
    assert finding.where["rank0:wait_tensor"] == f"{__file__}:{total.__code__.co_firstlineno + 1}"


def test_the_baselines_groups_serve_a_rebuilt_graph(mesh_ranks):
    after = snapshot(mesh_ranks)
    for module in after:
        module.meta.clear()
    assert not any("name it" in text for text in verify(after, mesh_ranks).assumptions)
    with pytest.raises(InputError, match="rank 0 has no record"):
        verify([after[0], *mesh_ranks[1:]])


def test_ranks_out_of_order_or_missing_are_refused(mesh_ranks):
    for ranks in (mesh_ranks[::-1], mesh_ranks[:2]):
        with pytest.raises(InputError, match="was traced as rank"):
            verify(ranks)
    assert verify(mesh_ranks[3]).verdict == "proved"


def test_a_silent_member_of_a_subgroup_is_seen_and_groups_override():
    def build(rank):
        group = dist.new_group([1, 2, 3])
        return make_fx(lambda x: total(x, group) if rank in (1, 2) else -x)(torch.ones(2))

    ranks = trace_ranks(build, 4)
    assert outcome(verify(ranks)) == "deadlock mismatched-message"
    assert outcome(verify(ranks, groups=[{"1": [1, 2]}] * 4)) == "proved"


def test_each_rank_gets_its_own_share_of_a_dtensor():
    def build(rank):
        mesh = init_device_mesh("cpu", (2, 2))

        def step(x):
            whole = -DTensor.from_local(x, mesh, [Replicate(), Partial()], run_check=False)
            return whole.redistribute(placements=[Shard(0), Replicate()]).to_local()

        return make_fx(step)(torch.ones(3, 2))

    ranks = trace_ranks(build, 4)
    assert [len(module.graph.output_node().args[0].meta["val"]) for module in ranks] == [2, 2, 1, 1]
    assert verify(ranks).verdict == "proved"


def test_torch_compile_traces_each_rank_afresh():
    def step(x):
        return collectives.all_reduce(x * dist.get_rank(), "sum", dist.group.WORLD) + 1

    def build(rank):
        graphs = []

        def keep(module, _):
            graphs.append(snapshot(module))
            return module

        torch.compile(step, backend=keep, fullgraph=True)(torch.ones(2))
        return graphs

    (first,), (second,) = trace_ranks(build, 2)
    assert ("* 0" in first.code, "* 1" in second.code) == (True, True)


def test_a_real_model_has_a_source_line_on_every_call():
    ranks = trace_ranks(lambda rank: moe_graph(layers=1, rank=rank).gm, 2)
    calls = [node for node in ranks[1].graph.nodes if node.op == "call_function"]
    assert all("models.py" in node.stack_trace for node in calls)
    assert verify(ranks, engine="graph").verdict == "proved"


def state():
    groups = dist.distributed_c10d._world
    return groups.default_pg, dict(groups.pg_names), groups.group_count, sys.excepthook


def test_a_build_that_fails_leaves_nothing_behind():
    def build(rank):
        dist.new_group([0, 1])
        raise ZeroDivisionError(torch.rand(1))

    found, generator = state(), torch.get_rng_state()
    with pytest.raises(ZeroDivisionError):
        trace_ranks(build, 2)
    assert state() == found
    assert torch.equal(torch.get_rng_state(), generator)
    assert make_fx(torch.neg)(torch.ones(1)).graph.output_node().args[0].stack_trace is None


def trace_inside_a_job(rank):
    pair, found = dist.new_group([0, 1]), state()
    orders = [order(module) for module in trace_ranks(on_mesh, 4)]
    x = torch.tensor(rank + 1.0)
    return len(orders), state() == found, total(total(x, pair), dist.group.WORLD).item()


def test_live_groups_work_as_before():
    assert on_gloo(trace_inside_a_job) == [(4, True, 6)] * 2


SHARED = graph()


@pytest.mark.parametrize(
    ("build", "world_size", "cause"),
    [
        (None, 2, "function of the rank"),
        (on_mesh, 0, "world_size"),
        (lambda rank: None, 2, "got NoneType"),
        (lambda rank: SHARED, 2, "the same GraphModule"),
    ],
)
def test_bad_arguments_are_refused(build, world_size, cause):
    with pytest.raises(InputError, match=cause):
        trace_ranks(build, world_size)
