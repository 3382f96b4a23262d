"""Whatever reorder of a body is proved gives the same bits, however its operands share memory."""

import random
from collections import Counter

import pytest
import torch
from torch._higher_order_ops.wrap import wrap
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import snapshot, verify
from tests.support.fx import aten, graph, node
from tests.support.limits import sampled

pytestmark = pytest.mark.usefixtures("no_copies")

STEPS = (
    lambda a, b: a.add_(1),
    lambda a, b: a.mul_(b.sum()),
    lambda a, b: a + b.sum(),
    lambda a, b: a.cumsum(0),
    lambda a, b: a[: (len(a) + 1) // 2],
    lambda a, b: a[len(a) // 2 :],
    lambda a, b: torch.rand_like(a),
)
#: Ways to make the body's two operands from the inputs `x` and `z`.
OPERANDS = (
    ((aten.alias.default, "%x"), (aten.slice.Tensor, "%z", 0, 0, 8)),
    ((aten.alias.default, "%x"), (aten.alias.default, "%x")),
    ((aten.slice.Tensor, "%z", 0, 0, 8), (aten.slice.Tensor, "%z", 0, 4, 12)),
    ((aten.neg.default, "%x"), (aten.alias.default, "%x")),
)


def drawn_body(rng):
    """It is traced with operands that are apart, whatever it will be given."""

    def body(*values):
        values = list(values)
        for _ in range(rng.randint(2, 5)):
            values.append(rng.choice(STEPS)(rng.choice(values), rng.choice(values)))
        return tuple(values)

    return make_fx(body, tracing_mode="fake")(torch.ones(8), torch.ones(8))


def shuffled(body, rng):
    body = snapshot(body)
    left = [each for each in body.graph.nodes if each.op == "call_function"]
    while left:
        ready = [each for each in left if not set(each.all_input_nodes) & set(left)]
        left.remove(chosen := rng.choice(ready))
        body.graph.output_node().prepend(chosen)
        if rng.random() < 0.1:
            chosen.meta.clear()
    body.recompile()
    return body


def results(module):
    torch.manual_seed(0)
    inputs = torch.rand(8), torch.rand(12)
    [returned] = module(*inputs)
    return [*inputs, *returned]


def test_a_proved_reorder_of_a_body_gives_the_same_bits():
    seen = Counter()
    for seed in sampled(range(1500), every=50):
        rng = random.Random(seed)
        body, (u, v) = drawn_body(rng), rng.choice(OPERANDS)
        inputs = {"x": torch.ones(8), "z": torch.ones(12)}
        call = (wrap, "%f", "%u", "%v")
        before = graph(inputs=inputs, attributes={"f": body}, u=u, v=v, run=call, returns="run")
        after = snapshot(before)
        after.f = shuffled(body, rng)
        node(after, "f").meta.clear()
        verdict = verify(after, before, "graph").verdict
        same = all(map(torch.equal, results(after), results(before)))
        assert same or verdict != "proved", f"seed {seed}"
        seen[str(verdict), same] += 1
    assert seen["proved", True] and seen["refuted", False], seen
