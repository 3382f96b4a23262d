"""A bucketed graph gives the same tensors, in the same layouts, on gloo and under Inductor."""

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils._pytree import tree_leaves

from examples.models import RECIPES, init_group
from schedproof import checked, snapshot
from schedproof.core.overlap import AutoOverlapPass
from tests.support.buckets import (
    assert_proved,
    bucketed,
    config,
    gathered,
    reduced,
    scattered,
    traced,
    wire,
)
from tests.support.fx import c10d
from tests.support.gloo import on_gloo
from tests.support.limits import sampled


def awkward(a, b, rank=0, group="0"):
    """Its inputs are strided, repeated or without dimensions, and it changes its results."""
    turned = b.T if rank else b.T.contiguous()
    wholes = [gathered(x, group) for x in (a, turned, a[:, ::2], a)]
    parts = [scattered(x, group).mul_(2) for x in (a * 3, turned, a[::2])]
    sums = [reduced(x, group).add_(1) for x in (a, turned, a[:, 0], a.sum(), b[:1].expand(3, 6))]
    counts = [reduced(x.long(), group, "max") for x in (a, b)]
    means = [launch(x, group, op="avg") for launch in (scattered, reduced) for x in (a, b)]
    return *wholes, *parts, *sums, *counts, *means


def inputs(rank):
    generator = torch.Generator().manual_seed(rank)
    return [9 * torch.randn(shape, generator=generator) for shape in ((4, 4), (2, 6))]


def layouts(tensors):
    return [(t.shape, t.stride(), t.storage_offset(), t.dtype) for t in tree_leaves(tensors)]


def run_awkward(rank):
    group, given = dist.group.WORLD.group_name, inputs(rank)
    before = traced(lambda a, b: awkward(a, b, rank, group), *given)
    after = bucketed(before)
    return before(*given), after(*given), len(wire(after, group))


def test_results_on_gloo_are_the_same():
    for expected, found, launches in on_gloo(run_awkward):
        assert launches == 6
        assert all(map(torch.equal, found, expected))
        assert layouts(found) == layouts(expected)
        assert len({each.data_ptr() for each in found}) == len(found)


def run_in_flight(rank):
    group, given = dist.group.WORLD.group_name, inputs(rank)

    def step(a, b):
        return c10d.reduce_scatter_tensor(b, "sum", 2, group), scattered(a, group).mul_(2)

    before = traced(step, *given)
    return [[c10d.wait_tensor(x) for x in each(*given)] for each in (before, bucketed(before))]


def test_the_callers_wait_undoes_no_change_to_another_result():
    for expected, found in on_gloo(run_in_flight):
        assert all(map(torch.equal, found, expected))


def run_backward(rank):
    group, given = dist.group.WORLD.group_name, [x.requires_grad_() for x in inputs(rank)]

    def step(*xs):
        return [launch(x, group).sin() for launch in (gathered, scattered, reduced) for x in xs]

    def gradients(module):
        return torch.autograd.grad(sum(each.square().sum() for each in module(*given)), given)

    before = traced(step, *given)
    after = bucketed(before)
    assert_proved(after, before)
    return gradients(before), gradients(after), len(wire(after, group))


def test_autograd_passes_through_a_bucket():
    for expected, found, launches in on_gloo(run_backward):
        assert launches == 3
        torch.testing.assert_close(found, expected)


def run_hybrid(rank):
    groups = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
    shards, replicas = groups[rank // 2].group_name, groups[2 + rank % 2].group_name
    given = inputs(rank)
    before = traced(lambda *xs: [reduced(scattered(x, shards), replicas) for x in xs], *given)
    after = bucketed(before, bucket_all_reduces=False)
    return before(*given), after(*given), wire(after, shards)


@pytest.mark.nightly
def test_all_reduces_that_sank_behind_a_bucket_meet_on_gloo():
    for expected, found, launches in on_gloo(run_hybrid, 4):
        assert launches == [("scatter", 8, 6)]
        assert all(map(torch.equal, found, expected))


def test_new_nodes_have_the_values_that_their_operators_give():
    given = traced(lambda a, b: awkward(a, b, rank=1), *inputs(0))
    after = bucketed(given)
    assert_proved(after, given, growth=9)
    again = snapshot(after)
    FakeTensorProp(again, FakeTensorMode()).propagate(*inputs(0))
    for node, fresh in zip(after.graph.nodes, again.graph.nodes, strict=True):
        if node.op != "output":
            assert layouts(node.meta["val"]) == layouts(fresh.meta["val"]), node


def test_a_result_may_be_waited_for_twice_or_through_a_view():
    def step(a, b):
        first, second = (c10d.all_reduce(x, "sum", "0") for x in (a, b))
        return c10d.wait_tensor(first.T), c10d.wait_tensor(second), c10d.wait_tensor(second)

    given = traced(step, (2, 3), (4, 5))
    after = bucketed(given)
    assert wire(after) == [("reduce", 6, 20)]
    assert_proved(after, given)


@pytest.mark.parametrize("first", [reduced, scattered])
def test_a_bucket_may_take_the_results_of_another(first):
    shapes = (2, 3), (4, 5)
    given = traced(
        lambda *xs: [reduced(x, "1") for x in [first(x) for x in xs]],
        *[torch.ones(shape, requires_grad=True) for shape in shapes],
    )
    after = bucketed(given)
    assert len(wire(after)) == len(wire(after, "1")) == 1
    assert_proved(after, given)


def test_checked_takes_it_as_a_rewrite():
    overlap, given = checked(AutoOverlapPass()), traced(awkward_pair, (2, 3), (4, 5))
    assert wire(overlap.run(given, config())) == [("gather", 12, 40)]
    assert overlap.report.claim("same-values").verdict == "proved"


def awkward_pair(a, b):
    return gathered(a), gathered(b.T)


def test_inductor_lowers_a_bucket_of_all_gathers():
    group, launches = init_group(0, 2), []

    def step(a, b):
        # Inductor calls kernels of its library for these, so no C++ compiler is needed.
        return gathered(a, group) @ gathered(b, group)

    def hook(graph):
        launches.extend(wire(AutoOverlapPass().run(graph.owning_module, config()), group))

    given = torch.rand(3, 4), torch.rand(2, 5)
    options = {"post_grad_custom_post_pass": hook, "fx_graph_cache": False}
    try:
        with torch._inductor.config.patch(options):
            assert torch.equal(torch.compile(step)(*given), step(*given))
    finally:
        dist.destroy_process_group()
    assert launches == [("gather", 24, 20)]


def run_compiled(rank):
    group, given, launches = dist.group.WORLD.group_name, inputs(rank), []

    def hook(graph):
        AutoOverlapPass().run(graph.owning_module, config())
        launches.append(len(wire(graph.owning_module, group)))

    options = {"post_grad_custom_post_pass": hook, "fx_graph_cache": False, "compile_threads": 1}
    found = torch.compile(awkward, options=options)(*given, rank, group)
    return awkward(*given, rank, group), found, launches


@pytest.mark.nightly
def test_inductor_lowers_it():
    for expected, found, launches in on_gloo(run_compiled, timeout=600):
        assert launches == [6]
        torch.testing.assert_close(found, expected)
        assert layouts(found) == layouts(expected)


def run_model(rank, recipe):
    model = RECIPES[recipe](layers=1, rank=rank)
    after = bucketed(model.gm, bucket_bytes=1 << 16, max_memory_growth=0.05)
    assert "coalesced" in after.code
    return model.gm(*model.args), after(*model.args)


@pytest.mark.nightly
@pytest.mark.parametrize("recipe", ["fsdp-llama", "tp-llama"])
def test_a_model_has_the_same_gradients_on_gloo(recipe):
    for expected, found in on_gloo(run_model, 2, recipe):
        assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("recipe", sampled(["fsdp-llama", "fsdp-gpt2", "tp-llama"], every=3))
def test_a_bucketed_model_is_proved_within_its_budget(recipe):
    group = init_group(0, 2)
    try:
        given = RECIPES[recipe](layers=1).gm
    finally:
        dist.destroy_process_group()
    after = bucketed(given, bucket_bytes=1 << 16, max_memory_growth=0.05)
    assert len(wire(after, group)) < len(wire(given, group))
    assert_proved(after, given, 0.05)
