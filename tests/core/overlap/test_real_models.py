import pytest
import torch
import torch.distributed as dist

from examples.models import RECIPES, inductor_overlap, init_group, toy_cost
from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.step import Step
from tests.support.fx import c10d, order


@pytest.fixture(autouse=True)
def fake_group():
    yield init_group(0, 2)
    dist.destroy_process_group()


@pytest.mark.parametrize("recipe", ["fsdp-llama", "tp-llama", "moe"])
def test_the_simulated_step_is_no_longer_than_pytorchs(recipe):
    given = RECIPES[recipe](layers=1).gm
    ours = AutoOverlapPass().run(snapshot(given), PassConfig(cost=toy_cost))
    assert verify(ours, against=given, engine="graph", max_memory_growth=0.05)
    steps = [Step(m, toy_cost) for m in (ours, inductor_overlap(snapshot(given)), given)]
    own, peer, before = (step.time(range(len(step.nodes))) for step in steps)
    assert steps[0].bound() <= own <= peer < before


def test_it_runs_as_an_inductor_post_grad_pass(fake_group):
    orders = []

    def hook(graph):
        module = graph.owning_module
        before = snapshot(module)
        AutoOverlapPass().run(module, PassConfig(max_memory_growth=1))
        assert verify(module, against=before, engine="graph", max_memory_growth=1)
        orders.extend(map(order, (before, module)))

    def step(x, w):
        # Inductor calls kernels of its library for these, so no C++ compiler is needed.
        return c10d.wait_tensor(c10d.all_gather_into_tensor(x, 2, fake_group)) @ w, w @ w

    x, w = torch.rand(2, 4), torch.rand(4, 4)
    options = {"post_grad_custom_post_pass": hook, "fx_graph_cache": False}
    with torch._inductor.config.patch(options):
        assert all(map(torch.equal, torch.compile(step)(x, w), step(x, w)))
    assert orders == [
        "all_gather_into_tensor wait_tensor mm mm_1",
        "all_gather_into_tensor mm_1 wait_tensor mm",
    ]
