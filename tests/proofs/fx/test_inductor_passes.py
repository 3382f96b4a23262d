"""Inductor's own passes are proved as rewrites."""

import pytest
import torch
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx.experimental.proxy_tensor import make_fx

from examples.models import fsdp_graph, init_group, moe_graph, tp_graph
from schedproof import NotProvedError, checked, snapshot, verify
from tests.support.fx import c10d, outcome
from tests.support.inductor_passes import PASSES

wait = c10d.wait_tensor
#: These reorder launches by their estimated times, which may differ between ranks.
TIMED = ("overlap", "overlap with buckets")


def step(x, a, b, v):
    """Gives each pass some work. A bucket of the gathers delays `most` past the broadcast."""
    hidden = (wait(c10d.all_gather_into_tensor(x, 2, "0")) @ v).relu()
    most = wait(c10d.all_reduce(hidden.sum(0), "max", "0"))
    shared = wait(c10d.broadcast(v, 0, "0"))
    first = hidden @ wait(c10d.all_gather_into_tensor(a, 2, "0"))
    first.neg()
    second = first @ wait(c10d.all_gather_into_tensor(b, 2, "0"))
    return (
        wait(c10d.reduce_scatter_tensor(second @ shared, "sum", 2, "0")) + most,
        wait(c10d.reduce_scatter_tensor(first * 2, "sum", 2, "0")),
        wait(c10d.all_reduce(a * 2, "sum", "0")),
        wait(c10d.all_reduce(a * 2 + b, "sum", "0")),
    )


@pytest.fixture(scope="module")
def traced():
    inputs = [torch.ones(rows, 8) for rows in (4, 4, 4, 8)]
    yield make_fx(step, tracing_mode="fake")(*inputs)
    torch.distributed.destroy_process_group()


def rewritten(module, name, rank):
    init_group(rank, 2)
    module = snapshot(module)
    PASSES[name](module)
    stable_topological_sort(module.graph)
    return module


@pytest.mark.parametrize("name", [name for name in PASSES if name != "locality"])
def test_all_ranks_are_proved(traced, name):
    after = [rewritten(traced, name, rank) for rank in range(2)]
    assert str(after[0].graph) != str(traced.graph)
    report = verify(after, [traced] * 2, "graph", same_nodes=False)
    assert (report.verdict, report.claim("same-values").verdict) == ("proved", "proved"), report


@pytest.mark.parametrize("name", [name for name in PASSES if name not in TIMED])
def test_one_rank_is_proved(traced, name):
    init_group(1, 2)
    gate, module = (
        checked(PASSES[name], same_nodes=False, strict=True, engine="graph"),
        snapshot(traced),
    )
    gate(module)
    module.graph.lint()
    delay = "every rank delays all_reduce behind the same buckets"
    assert (delay in gate.report.summary()) == name.startswith("bucketing")


def test_one_rank_cannot_show_that_a_timed_order_is_safe(traced):
    init_group(0, 2)
    with pytest.raises(NotProvedError, match="safe only if every rank makes the same change"):
        checked(PASSES["overlap"], same_nodes=False, engine="graph")(snapshot(traced))


@pytest.mark.parametrize("name", ["overlap", "reinplacing"])
def test_a_pass_that_keeps_the_order_of_launches_is_proved_for_one_rank(name, traced):
    init_group(0, 2)
    module = make_fx(
        lambda x, w: wait(c10d.all_reduce(x * 2, "sum", "0")) + (w @ w) @ w, tracing_mode="fake"
    )(torch.ones(8, 8), torch.ones(8, 8))
    checked(PASSES[name], same_nodes=False, strict=True, engine="graph")(module)
    assert {"overlap": "control_deps", "reinplacing": "all_reduce_."}[name] in str(module.graph)


@pytest.mark.parametrize("name", ["bucketing, default", "async TP"])
def test_a_pass_that_runs_on_only_one_rank_is_refuted(traced, name):
    after = [rewritten(traced, name, 0), snapshot(traced)]
    assert "mismatched-message" in outcome(verify(after, [traced] * 2, "graph", same_nodes=False))


@pytest.mark.nightly
@pytest.mark.parametrize("model", [fsdp_graph, tp_graph, moe_graph])
def test_each_pass_is_proved_on_a_model(model, traced):
    module = model(layers=1).gm
    for each in PASSES.values():
        checked(each, same_nodes=False, strict=True, engine="graph")(snapshot(module))
