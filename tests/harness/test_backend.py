from itertools import product
from unittest import mock

import pytest
import torch

from examples import models, own_model
from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from tests.support.gloo import on_gloo
from tests.support.limits import sampled


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def compiled(function, **options):
    return torch.compile(function, backend="schedproof", options=options)


def test_forward_and_backward_are_each_proved():
    reports, model = [], torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
    compiled(model, on_report=reports.append)(torch.ones(2, 4)).sum().backward()
    assert [report.verdict for report in reports] == ["proved", "proved"]
    assert reports[0].claim("memory").verdict == "proved"


def test_dynamic_shapes_and_writes_to_inputs_work():
    def double(x):
        return x.mul_(2) @ x.T

    run, x = torch.compile(double, backend="schedproof", dynamic=True), torch.ones(3, 4)
    assert torch.equal(run(x), torch.full((3, 3), 16.0))
    assert run(torch.ones(5, 2)).shape == (5, 5)
    assert x.eq(2).all()


def test_a_wrong_order_never_runs():
    def swap(self, module, config):
        first, second = (n for n in module.graph.nodes if "rand" in str(n.target))
        first.prepend(second)

    with mock.patch.object(AutoOverlapPass, "run", swap), pytest.raises(Exception, match="refuted"):
        compiled(lambda x: x + torch.rand(2) - torch.rand(2))(torch.ones(2))


def test_an_undecided_graph_runs_as_it_was_with_a_warning():
    with pytest.warns(UserWarning, match="runs without overlap"):
        assert compiled(lambda x: x + 1, engine="z3", timeout=1e-9)(torch.ones(1)) == 2


def test_a_misspelt_option_is_refused():
    with pytest.raises(Exception, match="no option 'costs'"):
        compiled(lambda x: x + 1, costs=None)(torch.ones(1))


def outputs(module, args):
    torch.manual_seed(1)
    with torch.no_grad():
        return module(*[arg.clone() for arg in args])


def overlapped_by_hand(rank, name):
    traced = models.RECIPES[name](layers=1, rank=rank)
    before = snapshot(traced.gm)
    AutoOverlapPass().run(traced.gm, PassConfig())
    moved = traced.gm.code != before.code
    pairs = zip(outputs(traced.gm, traced.args), outputs(before, traced.args), strict=True)
    return moved, bool(verify(traced.gm, before, "graph")), all(torch.equal(*p) for p in pairs)


def overlapped_by_the_backend(rank, name):
    with mock.patch.object(models, "trace", lambda module, batch, *_: (module, batch)):
        module, batch = models.RECIPES[name](layers=1, rank=rank)
    reports, results = [], []
    for run in (
        compiled(module, on_report=reports.append, engine="graph"),
        torch.compile(module, backend="aot_eager"),
    ):
        torch.manual_seed(1)
        loss = run(batch)
        gradients = torch.autograd.grad(loss, [*module.parameters()])
        results.append([loss, *(getattr(g, "_local_tensor", g) for g in gradients)])
        torch._dynamo.reset()
    return len(reports) >= 2, all(reports), all(map(torch.equal, *results))


def the_example(rank):
    reports, same = own_model.step(rank)
    return len(reports) == 2, all(reports), same


ROUTES = product([overlapped_by_hand, overlapped_by_the_backend], ["fsdp-llama", "tp-llama", "moe"])


@pytest.mark.parametrize(("route", "name"), sampled(ROUTES, every=6))
def test_loss_and_gradients_are_bitwise_equal_on_two_gloo_ranks(route, name):
    assert on_gloo(route, 2, name) == [(True, True, True)] * 2


def test_the_example_is_bitwise_equal_on_two_gloo_ranks():
    assert on_gloo(the_example) == [(True, True, True)] * 2
