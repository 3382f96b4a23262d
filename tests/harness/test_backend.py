import logging
from itertools import product
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from examples import models, own_model
from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.frontends.compiling import OUTSIDE
from tests.support.fx import c10d
from tests.support.gloo import on_gloo
from tests.support.limits import sampled
from tests.support.pages import page_data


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


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune"])
def test_a_mode_is_taken_and_said_to_change_nothing(mode, caplog):
    with caplog.at_level(logging.INFO, "schedproof"):
        assert torch.compile(lambda x: x + 1, backend="schedproof", mode=mode)(torch.ones(1)) == 2
    assert "proved" in caplog.text
    assert (f"mode={mode!r} changes nothing" in caplog.text) == (mode != "default")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"mode": "quick"}, "no mode 'quick'"),
        ({"options": {"on_report": []}}, "on_report must be a function"),
        ({"options": {"show": True}}, "show must be the path of a folder"),
    ],
)
def test_a_bad_setting_is_refused(given, words):
    with pytest.raises(Exception, match=words):
        torch.compile(lambda x: x + 1, backend="schedproof", **given)(torch.ones(1))


def test_inference_mode_and_a_size_from_item_are_proved():
    def sized(x):
        count = x.sum().to(torch.int64).item()
        torch._check(count >= 0)
        return torch.ones(count) * 2

    reports = []
    run = torch.compile(
        sized, backend="schedproof", fullgraph=True, options={"on_report": reports.append}
    )
    with torch.inference_mode():
        assert run(torch.ones(3)).tolist() == [2, 2, 2]
    assert [report.verdict for report in reports] == ["proved"]


def attends(x, w):
    return functional.scaled_dot_product_attention(x @ w, x, x, is_causal=True) @ w


def drops(x, w):
    return functional.dropout(x @ w)


@pytest.mark.parametrize("block", [attends, drops])
def test_a_checkpointed_block_is_proved(block):
    reports = []
    run = compiled(
        lambda *args: checkpoint(block, *args, use_reentrant=False), on_report=reports.append
    )
    run(torch.ones(1, 2, 8, 8), torch.ones(8, 8, requires_grad=True)).sum().backward()
    assert [report.verdict for report in reports] == ["proved", "proved"]


@pytest.fixture
def two_ranks():
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield
    dist.destroy_process_group()


def gathers(x, *shards):
    y = x @ x @ x
    for shard in shards:
        y = y @ c10d.wait_tensor(c10d.all_gather_into_tensor(shard, 2, "0"))
    return y


def gather_with(shards=1, **options):
    reports = []
    run = compiled(gathers, on_report=reports.append, max_memory_growth=None, **options)
    run(torch.ones(8, 8), *(torch.ones(4, 8) for _ in range(shards)))
    [report] = reports
    return report


def test_the_report_says_what_was_gained_and_a_page_draws_it(two_ranks, tmp_path):
    report = gather_with(show=tmp_path / "new", cost=lambda node: 1)
    [page] = (tmp_path / "new").glob("rank0-graph*.html")
    assert report.notes[0].startswith("the simulated step goes from 4 to 3 (25% shorter)")
    assert report.notes[-1] == f"it is drawn in {page}"
    assert page_data(page)["headline"] == report.notes[0]


def test_the_back_end_buckets_when_asked(two_ranks):
    report = gather_with(3, bucket_all_gathers=True)
    assert report and report.claim("messages").covered.startswith("1 post")


def test_a_rank_never_goes_on_without_its_buckets(two_ranks):
    with pytest.raises(Exception, match="is not proved"):
        gather_with(3, bucket_all_gathers=True, engine="z3", timeout=1e-9)


def test_a_live_group_is_noted_and_a_whole_graph_draws_no_warning(two_ranks, recwarn):
    assert OUTSIDE in gather_with().notes
    assert not [warning for warning in recwarn if "schedproof run" in str(warning.message)]


def breaks_at_a_collective(x):
    y = x.relu()
    dist.all_reduce(y.detach().clone(), async_op=True).wait()
    return y * 2


def sharded():
    class Net(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    return fully_shard(Net(4, 4), mesh=init_device_mesh("cpu", (2,)))


@pytest.mark.parametrize("make", [lambda: breaks_at_a_collective, sharded])
def test_communication_outside_the_graphs_draws_a_warning(make, two_ranks):
    reports = []
    with pytest.warns(UserWarning, match="`schedproof run` checks the whole program"):
        compiled(make(), on_report=reports.append)(torch.ones(2, 4))
    assert reports and all(OUTSIDE in report.notes for report in reports)


def test_a_program_of_one_process_hears_nothing_of_other_ranks():
    reports = []
    compiled(lambda x: x + 1, on_report=reports.append)(torch.ones(1))
    assert reports[0].notes == []


def sends_then_writes(x):
    dist.isend(x, 1).wait()
    return x.add_(1) * 2


def exchanges(x):
    buffer = torch.empty_like(x)
    send, receive = dist.isend(x, 1), dist.irecv(buffer, 1)
    receive.wait()
    send.wait()
    x.add_(1)
    return buffer + 1


@pytest.mark.parametrize("step", [sends_then_writes, exchanges])
def test_sends_and_receives_are_proved(step, two_ranks):
    reports, x = [], torch.ones(4)
    with torch._dynamo.config.patch(enable_p2p_compilation=True):
        compiled(step, on_report=reports.append)(x)
    c10d.wait_tensor(x)  # Torch also lists a send under its input, and would warn at exit.
    assert [report.verdict for report in reports] == ["proved"]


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
