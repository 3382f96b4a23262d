"""Optimizer steps and checkpointed blocks are overlapped and proved, and give the same bits."""

from itertools import product
from operator import getitem

import pytest
import torch
from torch import fx
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from tests.support.fx import aten, c10d, check, graph, outcome, reordered
from tests.support.gloo import on_gloo
from tests.support.limits import sampled

OPTIMIZERS = {
    "SGD": (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
    "Adam": (torch.optim.Adam, {"amsgrad": True}),
    "AdamW": (torch.optim.AdamW, {}),
}
WAYS = {"loop": {"foreach": False}, "foreach": {"foreach": True}, "fused": {"fused": True}}


def hidden_transfers(module):
    """The launches that have a kernel between them and their waits."""
    nodes = list(module.graph.nodes)
    spans = [
        nodes[nodes.index(wait.args[0]) : nodes.index(wait)]
        for wait in module.graph.find_nodes(op="call_function", target=c10d.wait_tensor.default)
    ]
    return sum(any("mm" in node.name or "rng" in node.name for node in span) for span in spans)


def optimizer_step(name, way, rank):
    """Two layers, whose gradients are reduced as they come. The graph holds all state."""
    torch.manual_seed(0)
    first, second = (torch.nn.Parameter(torch.randn(32, 32)) for _ in range(2))
    kind, options = OPTIMIZERS[name]
    optimizer = kind([first, second], lr=1e-6, **options, **WAYS[way])

    def reduced(gradient):
        return c10d.wait_tensor(c10d.all_reduce(gradient, "sum", "0"))

    @torch.no_grad()
    def step(x):
        hidden = x @ first
        error = hidden @ second
        second.grad = reduced(hidden.t() @ error)
        first.grad = reduced(x.t() @ (error @ second.t()))
        optimizer.step()
        return error

    x = torch.randn(256, 32) + rank
    step(x)
    return make_fx(step, _error_on_data_dependent_ops=False)(x), x


def run_optimizers(rank, cases):
    found = {}
    for name, way in cases:
        before, x = optimizer_step(name, way, rank)
        after = AutoOverlapPass().run(snapshot(before), PassConfig())
        report = verify([after] * 2, [before] * 2, "graph", max_memory_growth=0.05)
        with torch.no_grad():
            runs = [[m(x), m(x), *m.parameters(), *m.buffers()] for m in (before, after)]
        same = all(map(torch.equal, *runs)) and not torch.equal(*runs[0][:2])
        found[name, way] = (str(report.verdict), hidden_transfers(after) > 0, same)
    return found


def test_stock_optimizers_on_two_ranks():
    cases = sampled(product(OPTIMIZERS, WAYS), every=4)
    for found in on_gloo(run_optimizers, 2, cases):
        assert found == dict.fromkeys(cases, ("proved", True, True))


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(context, shard):
        return c10d.wait_tensor(c10d.all_gather_into_tensor(shard, 2, "0"))

    @staticmethod
    def backward(context, whole):
        return c10d.wait_tensor(c10d.reduce_scatter_tensor(whole.contiguous(), "sum", 2, "0"))


def block(x, shard):
    weight = Gather.apply(shard)
    heads = (x @ weight).view(4, 32, 2, 8).transpose(1, 2)
    attended = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    mixed = attended.transpose(1, 2).reshape(x.shape) @ weight
    return functional.dropout(mixed, 0.3) * torch.rand_like(x)


def blocks(x, *shards):
    for shard in shards:
        x = checkpoint(block, x, shard, use_reentrant=False)
    return x.sum()


def run_checkpointed(rank):
    def gradients(**options):
        torch._dynamo.reset()
        torch.manual_seed(rank)
        shards = [torch.randn(8, 16, requires_grad=True) for _ in range(2)]
        loss = torch.compile(blocks, fullgraph=True, **options)(torch.randn(4, 32, 16), *shards)
        return loss, *torch.autograd.grad(loss, shards), torch.get_rng_state()

    graphs, reports, run = [], [], AutoOverlapPass.run

    def spied(self, module, config):
        graphs.append(module)
        return run(self, module, config)

    AutoOverlapPass.run = spied  # This process ends with the function.
    overlapped = gradients(backend="schedproof", options={"on_report": reports.append})
    AutoOverlapPass.run = lambda self, module, config: module
    same = all(map(torch.equal, overlapped, gradients(backend="schedproof")))
    codes = [module.code for module in graphs]
    replayed = "run_and_save_rng_state" in codes[0] and "run_with_rng_state" in codes[1]
    verdicts = [(str(report.verdict), report.claim("memory").reason) for report in reports]
    return verdicts, [hidden_transfers(module) > 0 for module in graphs], replayed, same


def test_checkpointed_attention_is_proved_with_its_memory():
    def attend(x, w):
        return functional.scaled_dot_product_attention(x @ w, x, x, is_causal=True) @ w

    torch._dynamo.reset()
    reports = []
    compiled = torch.compile(
        lambda x, w: checkpoint(attend, x, w, use_reentrant=False),
        backend="schedproof",
        options={"on_report": reports.append, "engine": "graph"},
    )
    compiled(torch.ones(1, 2, 8, 8), torch.ones(8, 8, requires_grad=True)).sum().backward()
    assert [(r.verdict, r.claim("memory").verdict) for r in reports] == [("proved", "proved")] * 2


def test_a_saved_state_and_each_result_live_as_long_as_they_are_used():
    module = graph(
        inputs={"x": torch.ones(4096)},
        a=(run_and_save_rng_state, aten.native_dropout.default, "%x", 0.5, True),
        state=(getitem, "%a", 0),
        pair=(getitem, "%a", 1),
        mask=(getitem, "%pair", 1),
        b=(aten.repeat.default, "%x", [2]),
        returns="state mask b",
    )
    claim = verify(module, snapshot(module), "graph", max_memory_growth=0).claim("memory")
    peak = 3 * 4 * 4096 + 4096 + torch.get_rng_state().nbytes
    assert claim.covered.startswith(f"a peak of {peak:,} live bytes")


@pytest.mark.nightly
def test_checkpointed_attention_on_two_ranks():
    for found in on_gloo(run_checkpointed):
        assert found == ([("proved", "")] * 2, [True, True], True, True)


DRAW, STATE = (aten.rand_like.default, "%x"), {"x": torch.ones(4), "s": torch.get_rng_state()}
SAVE, REPLAY = (run_and_save_rng_state, *DRAW), (run_with_rng_state, "%s", *DRAW)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (SAVE, DRAW, "broken-dependency"),
        ((run_and_save_rng_state, aten.neg.default, "%x"), DRAW, "broken-dependency"),
        (SAVE, (aten.neg.default, "%x"), "proved"),
        (REPLAY, DRAW, "proved"),
        (REPLAY, SAVE, "proved"),
        (REPLAY, (aten.zero_.default, "%s"), "broken-dependency"),
        (
            (run_with_rng_state, "%s", aten.uniform_.default, "%x"),
            (aten.neg.default, "%x"),
            "broken-dependency",
        ),
        ((run_with_rng_state, "%s", aten.poisson.default, "%x", "%g"), DRAW, "broken-dependency"),
        ((run_with_rng_state, "%s", aten._copy_from.default, "%x", "%x"), DRAW, "unknown"),
    ],
)
def test_a_saved_state_keeps_its_place_among_the_draws_and_a_replay_need_not(a, b, expected):
    before = graph(inputs=STATE, attributes={"g": torch.Generator()}, a=a, b=b, returns="a b")
    after = reordered(before, "b a")
    assert outcome(check(after, before, engine="graph")) == expected
    if expected == "proved":
        results = []
        for module in (before, after):
            torch.manual_seed(0)
            values = fx.Interpreter(module).run(*STATE.values())
            results.append([*torch.utils._pytree.tree_leaves(values), torch.get_rng_state()])
        assert all(map(torch.equal, *results))
