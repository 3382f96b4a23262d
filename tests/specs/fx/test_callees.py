"""Functions, methods and modules, as `symbolic_trace` records them."""

import pytest
import torch
from torch import fx, nn
from torch.nn import functional as F

from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.audit import Audit
from tests.support.fx import check, outcome

BROKEN = "broken-dependency"


class Model(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.linear, self.relu, self.drop = nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Dropout()
        self.norm, self.frozen = nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval()
        self.idle, self.hooked, self.tied = nn.Dropout().eval(), nn.ReLU(), nn.Linear(4, 4)
        self.hooked.register_forward_hook(lambda *_: None)
        self.tied.weight = self.linear.weight
        self.flat = nn.Linear(4, 4)
        del self.flat.weight
        self.flat.weight = self.linear.weight.detach()

    def forward(self, x, z):
        return self.step(self, x, z)


def swapped(step):
    """Swaps the nodes that make the two results of `step`."""
    before = fx.symbolic_trace(Model(step))
    after = snapshot_graph(before)
    first, second = after.graph.output_node().args[0]
    second.append(first)
    return outcome(check(after, before))


SWAPS = {
    "pure methods": ("proved", lambda m, x, z: (x.exp(), x.sum(0))),
    "pure functions": ("proved", lambda m, x, z: (torch.cat([x, z]), F.gelu(x))),
    "a method in place": (BROKEN, lambda m, x, z: (x.add_(1), x.exp())),
    "a function in place": (BROKEN, lambda m, x, z: (torch.relu_(x), x.exp())),
    "a flag for in place": (BROKEN, lambda m, x, z: (F.relu(x, inplace=True), x.exp())),
    "no such flag": ("proved", lambda m, x, z: (F.relu(x), x.exp())),
    "an out argument": (BROKEN, lambda m, x, z: (torch.neg(z, out=x), x.exp())),
    "a keyword that the schema lacks": (
        "unknown",
        lambda m, x, z: (torch.relu_(input=x), x.exp()),
    ),
    "a view": (BROKEN, lambda m, x, z: (x.view(-1).zero_(), x.exp())),
    "a property that is a view": (BROKEN, lambda m, x, z: (x.T.zero_(), x.exp())),
    "a cast, which may alias": (BROKEN, lambda m, x, z: (x.float().zero_(), x.exp())),
    "a chunk": (BROKEN, lambda m, x, z: (x.chunk(2)[1].zero_(), x.exp())),
    "a size": ("proved", lambda m, x, z: (x.zero_(), x.size(0))),
    "a shape that changes": (BROKEN, lambda m, x, z: (x.t_(), x.shape)),
    "two dropouts": (BROKEN, lambda m, x, z: (F.dropout(x), m.drop(z))),
    "dropouts at rest": ("proved", lambda m, x, z: (F.dropout(x, training=False), m.drop(z))),
    "a dropout at rest aliases": (BROKEN, lambda m, x, z: (m.idle(x).zero_(), x.exp())),
    "a linear layer, twice": ("proved", lambda m, x, z: (m.linear(x), m.linear(z))),
    "a module in place": (BROKEN, lambda m, x, z: (m.relu(x), m.linear(x))),
    "a tied weight": (BROKEN, lambda m, x, z: (m.linear.weight.zero_(), m.tied(x))),
    "a weight that is no parameter": (
        "unknown",
        lambda m, x, z: (m.linear.weight.zero_(), m.flat(x)),
    ),
    "a bias that an unknown module may not read": (
        "unknown",
        lambda m, x, z: (m.flat.bias.zero_(), m.flat(x)),
    ),
    "running statistics": (BROKEN, lambda m, x, z: (m.norm(x), m.norm(z))),
    "frozen statistics": ("proved", lambda m, x, z: (m.frozen(x), m.frozen(z))),
    "a hook": ("unknown", lambda m, x, z: (m.hooked(x), x.exp())),
    "a hook and a weight": ("unknown", lambda m, x, z: (m.hooked(x), m.linear(z))),
    "no method of a tensor": ("unknown", lambda m, x, z: (x.update(z), z.exp())),
    "a method of an unknown object": ("unknown", lambda m, x, z: (x.cache.add(z), z.exp())),
}


@pytest.mark.parametrize("case", SWAPS)
def test_swapping_two_calls(case):
    expected, step = SWAPS[case]
    assert swapped(step) == expected


def test_a_transformer_block_has_no_unknown_node():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.drop = nn.LayerNorm(8), nn.Linear(8, 24), nn.Dropout()

        def forward(self, x):
            q, k, v = self.qkv(self.norm(x)).view(x.size(0), x.shape[1], -1).split(8, dim=-1)
            scores = F.softmax(q @ k.transpose(-1, -2) / 8, dim=-1).masked_fill(q > 0, 0)
            y = torch.matmul(self.drop(scores), v).permute(0, 2, 1).contiguous().flatten(1)
            y = F.scaled_dot_product_attention(q, k, v).reshape(y.shape) + y.to(x.dtype)
            return F.linear(torch.tanh(y).pow(2).mean(-1, keepdim=True), F.silu(y).unsqueeze(0))

    module = fx.symbolic_trace(Block())
    assert [node.operator for node in read_graph(module) if effects_of(node).opaque] == []
    assert check(module).verdict == "proved"


LAYERS = [
    *(nn.Linear(4, 4), nn.Conv1d(4, 4, 1), nn.LayerNorm(4), nn.GroupNorm(2, 4), nn.RMSNorm(4)),
    *(nn.ReLU(), nn.ReLU(True), nn.SiLU(True), nn.GELU(), nn.Softmax(0), nn.Upsample(4)),
    *(nn.Identity(), nn.Flatten(), nn.Unflatten(0, (2, 2)), nn.ZeroPad1d(0), nn.ZeroPad1d(-1)),
    *(nn.MaxPool1d(1), nn.MaxPool1d(2, return_indices=True), nn.AdaptiveAvgPool1d(4)),
    *(nn.Dropout(), nn.Dropout(0), nn.Dropout(inplace=True), nn.Dropout1d(), nn.AvgPool1d(1)),
    *(nn.BatchNorm1d(4), nn.InstanceNorm1d(4), nn.InstanceNorm1d(4, track_running_stats=True)),
    *(nn.LSTM(4, 4, 2, dropout=0.5), nn.GRU(4, 4), nn.MultiheadAttention(4, 2, dropout=0.5)),
    *(nn.Embedding(4, 4), nn.Embedding(4, 4, max_norm=0.01)),
]


@pytest.mark.parametrize("training", [True, False])
def test_stock_modules_do_only_what_is_derived(training):
    root, audit = nn.Sequential(*LAYERS).train(training), Audit()
    for name, layer in root.named_children():
        x = torch.arange(4) if isinstance(layer, nn.Embedding) else torch.randn(4, 4, 4)
        args = (x,) * (3 if isinstance(layer, nn.MultiheadAttention) else 1)
        audit.call("call_module", name, args, {}, root)
    assert (audit.differences, audit.unknown, len(audit.known)) == (set(), set(), len(LAYERS))
