"""Faults of the kinds that reordering passes have shipped, each beside its repaired twin."""

import pytest
import torch
import torch.distributed as dist
from torch.fx.experimental.proxy_tensor import make_fx

from examples import models
from schedproof import snapshot, trace_ranks, verify
from schedproof.specs.fx.declared import declare_effects
from tests.support.fx import (
    aten,
    batched_exchange,
    c10d,
    check,
    graph,
    outcome,
    receive,
    reduce,
    reordered,
    run,
    send,
    wait,
)

GROUPS = [{"0": [0, 1], "1": [0, 1]}] * 2
RACE = "broken-dependency race"
DRAW = (aten.rand.default, [4, 4])


def gather(source, group="0"):
    return (c10d.all_gather_into_tensor.default, source, 2, group)


def gather_into(buffer, source):
    return (c10d.all_gather_into_tensor_out.default, source, 2, "0", {"out": buffer})


def scatter(source):
    return (c10d.reduce_scatter_tensor.default, source, "sum", 2, "0")


def neg(source):
    return (aten.neg.default, source)


SHARD = {"x": torch.ones(2, 4), "z": torch.ones(4, 4), "g": torch.ones(16)}

#: The baseline's nodes, a faulty order, its findings, and a sound order.
ONE_RANK = {
    "a use hangs on the launch, and not on the wait": (
        {"y": gather("%x"), "w": wait("%y"), "use": neg("%y"), "other": neg("%z")},
        ("y use w other", RACE, "y other w use"),
    ),
    "a collective's buffer is reused while its alias is live": (
        {
            "b": neg("%x"),
            "y": (c10d.all_reduce_.default, "%b", "sum", "0"),
            "w": wait("%y"),
            "read": neg("%w"),
            "reuse": (aten.copy_.default, "%b", "%z"),
            "other": neg("%z"),
        },
        ("b y w reuse read other", "broken-dependency", "b y other w read reuse"),
    ),
    "a reader passes a write through a view": (
        {
            "row": (aten.select.int, "%z", 0, 0),
            "view": (aten.diagonal.default, "%x"),
            "write": (aten.copy_.default, "%view", "%row"),
            "mm": (aten.mm.default, "%x", "%x"),
        },
        ("row view mm write", "broken-dependency", "view row write mm"),
    ),
    "a write passes a read": (
        {"sort": (aten.sort.default, "%x"), "write": (aten.add_.Tensor, "%x", 1), "o": neg("%z")},
        ("write sort o", "broken-dependency", "o sort write"),
    ),
    "randint is taken for pure": (
        {
            "a": (aten.randint.default, 9, [4]),
            "b": (aten.randint.default, 9, [4]),
            "use_b": neg("%b"),
            "use_a": neg("%a"),
        },
        ("b use_b a use_a", "broken-dependency", "a use_a b use_b"),
    ),
    "draws run in order of use": (
        {"a": DRAW, "b": DRAW, "c": DRAW, "s": (aten.add.Tensor, "%b", "%c"), "t": neg("%a")},
        ("b c s a t", "broken-dependency", "a t b c s"),
    ),
    "a weight is used before its gather": (
        {
            "inputs": SHARD,
            "y": gather_into("%z", "%x"),
            "w": wait("%y"),
            "use": neg("%z"),
            "other": neg("%g"),
        },
        ("use y w other", "broken-dependency", "y other w use"),
    ),
    "a reduce-scatter starts before the gradient is scaled": (
        {
            "scale": (aten.mul_.Tensor, "%x", 0.5),
            "y": scatter("%x"),
            "w": wait("%y"),
            "other": neg("%z"),
        },
        ("y scale w other", RACE, "scale y other w"),
    ),
    "gradients accumulate onto gathered weights": (
        {
            "inputs": SHARD,
            "y": gather_into("%z", "%x"),
            "w": wait("%y"),
            "zero": (aten.zero_.default, "%z"),
            "flat": (aten.view.default, "%z", [16]),
            "add": (aten.add_.Tensor, "%flat", "%g"),
        },
        ("zero y w flat add", "broken-dependency", "flat y w zero add"),
    ),
    "a gather fills the buffer of a gradient that is being reduced": (
        {
            "inputs": SHARD,
            "r": scatter("%z"),
            "u": wait("%r"),
            "y": gather_into("%z", "%x"),
            "w": wait("%y"),
            "other": neg("%g"),
        },
        ("r y u w other", RACE, "r other u y w"),
    ),
    "a bucket stands above one of its inputs": (
        {
            "g1": neg("%x"),
            "g2": neg("%z"),
            "bucket": (aten.cat.default, ["%g1", "%g2"]),
            "y": reduce("%bucket"),
            "w": wait("%y"),
        },
        ("g1 bucket y g2 w", "broken-dependency", "g2 g1 bucket y w"),
    ),
}


@pytest.mark.parametrize("fault", ONE_RANK)
def test_a_faulty_order_of_one_rank(fault):
    nodes, (faulty, codes, sound) = ONE_RANK[fault]
    before = graph(**nodes)
    assert outcome(check(reordered(before, faulty), before)) == codes
    assert outcome(check(reordered(before, sound), before)) == "proved"


def test_a_race_against_a_baseline_is_explained_once():
    before = graph(y=gather("%x"), w=wait("%y"), a=(aten.mul_.Tensor, "%x", 2))
    race, dependency = check(reordered(before, "y a w"), before).findings
    assert race.hint.startswith("no wait_tensor on the result of y stands above a")
    assert "race; the baseline had them" in dependency.message
    assert dependency.witness == [
        "in the baseline, w stood before a; undoing that removes this finding"
    ]
    assert race.hint.endswith(": move w to just before a")


def two_launches(first=None, second=None):
    return graph(a=first or reduce("%x"), b=second or reduce("%z"), u=wait("%a"), v=wait("%b"))


def synced():
    return graph(
        a=reduce("%x"),
        u=wait("%a"),
        total=(aten.sum.default, "%u"),
        sync=(aten._local_scalar_dense.default, "%total"),
        b=reduce("%z", "1"),
        v=wait("%b"),
    )


def transfers(peer, names):
    return reordered(
        graph(s=send("%x", peer), u=wait("%s"), r=receive("%z", peer), v=wait("%r")), names
    )


#: Each rank's baseline, the faulty orders, their findings, and sound orders.
TWO_RANKS = {
    "launches are dragged to waits that stand in opposite orders": (
        lambda: [two_launches(), reordered(two_launches(), "a b v u")],
        (["a u b v", "b v a u"], "mismatched-message", ["a u b v", "a b v u"]),
    ),
    "two memory budgets give two orders": (
        lambda: [two_launches(gather("%x"), scatter("%z"))] * 2,
        (["a b u v", "b v a u"], "mismatched-message", ["b a u v", "b v a u"]),
    ),
    "two groups are used in opposite orders, around a host sync": (
        lambda: [synced()] * 2,
        (
            ["a u total sync b v", "b v a u total sync"],
            "deadlock",
            ["a u total sync b v", "b a v u total sync"],
        ),
    ),
    "a deferred receive leaves both ranks in a send": (
        lambda: [transfers(1, "s u r v"), transfers(0, "r s u v")],
        (["s u r v", "s u r v"], "deadlock", ["s u r v", "r v s u"]),
    ),
}


@pytest.mark.parametrize("fault", TWO_RANKS)
def test_faulty_orders_of_two_ranks(fault):
    baseline, (faulty, codes, sound) = TWO_RANKS[fault]
    before = baseline()
    for orders, expected in ((faulty, codes), (sound, "proved")):
        after = list(map(reordered, before, orders))
        assert outcome(check(after, before, groups=GROUPS)) == expected


def test_a_receive_is_hoisted_over_a_custom_send():
    def custom_send(tensor, peer):
        dist.send(tensor, peer)

    first = graph(s=(custom_send, "%x", 1), r=receive("%z", 1), v=wait("%r"), other=neg("%x"))
    second = graph(r=receive("%z", 0), v=wait("%r"), s=(custom_send, "%x", 0))
    before = [first, second]
    faulty = [reordered(first, "r v s other"), snapshot(second)]
    report = check(faulty, before, groups=GROUPS)
    assert report.verdict == "unknown"
    assert "schedproof.declare_effects" in report.claim("deadlock-free").reason

    declare_effects(custom_send, communicates="send", peer="peer")
    assert outcome(check(faulty, before, groups=GROUPS)) == "deadlock"
    sound = [reordered(first, "r s other v"), snapshot(second)]
    assert outcome(check(sound, before, groups=GROUPS)) == "proved"


@pytest.mark.parametrize(
    "extra", [gather("%x"), reduce("%z", op="max")], ids=["a second gather", "a profiler's vote"]
)
def test_one_rank_decides_alone_to_launch_more(extra):
    plain = graph(a=gather("%x"), u=wait("%a"))
    longer = graph(a=gather("%x"), u=wait("%a"), b=extra, v=wait("%b"))
    assert outcome(check([longer, plain], groups=GROUPS)) == "deadlock mismatched-message"
    assert outcome(check([longer, longer], groups=GROUPS)) == "proved"


def test_forward_and_backward_transfers_block_each_other_until_batched():
    unbatched = [transfers(peer, "r v s u") for peer in (1, 0)]
    assert outcome(check(unbatched)) == "deadlock"
    assert outcome(check([batched_exchange(1), batched_exchange(0)])) == "proved"


def test_an_all_reduce_is_bucketed_as_a_reduce_scatter():
    before = two_launches(scatter("%x"), reduce("%z"))
    assert outcome(check(two_launches(scatter("%x"), scatter("%z")), before)) == "changed-task"
    assert outcome(check(reordered(before, "a b v u"), before)) == "proved"


def test_a_bucket_is_packed_in_another_order():
    def packed(*parts):
        return graph(bucket=(aten.cat.default, list(parts)), y=scatter("%bucket"), w=wait("%y"))

    assert outcome(check(packed("%z", "%x"), packed("%x", "%z"))) == "changed-task"
    assert outcome(check(packed("%x", "%z"), packed("%x", "%z"))) == "proved"


def test_deferred_weight_gradients_hold_every_activation():
    nodes = {}
    for layer, source in enumerate(["%x", "%dx0", "%dx1", "%dx2"]):
        nodes[f"dx{layer}"] = (aten.mm.default, source, "%z")
        nodes[f"dw{layer}"] = (aten.sum.default, f"%dx{layer}")
    inputs = {"x": torch.ones(64, 4), "z": torch.ones(4, 4)}
    before = graph(inputs=inputs, **nodes, returns="dw0 dw1 dw2 dw3")
    faulty = reordered(before, "dx0 dx1 dx2 dx3 dw0 dw1 dw2 dw3")
    assert outcome(verify(faulty, before, max_memory_growth=0.05)) == "memory-growth"
    sound = reordered(before, "dx0 dx1 dw0 dw1 dx2 dx3 dw2 dw3")
    assert outcome(verify(sound, before, max_memory_growth=0.05)) == "proved"


def by_pytorch(step):
    """A step, and what PyTorch's overlap pass makes of it, with the outputs of both."""
    outputs = []

    def build(rank):
        before = make_fx(step, tracing_mode="fake")(torch.ones(4, 4), torch.ones(4, 4))
        graphs = before, models.inductor_overlap(snapshot(before))
        outputs[:] = map(run, graphs)
        return graphs

    return (*trace_ranks(build, 2)[0], *outputs)


def total(x):
    return c10d.wait_tensor(c10d.all_reduce(x, "sum", "0"))


def test_pytorchs_pass_swaps_two_draws():
    def step(x, w):
        a, b = torch.rand(4, 4), torch.rand(4, 4)
        return a + total(x) @ w, b @ w

    before, after, expected, got = by_pytorch(step)
    assert not torch.equal(expected[1], got[1])
    [finding] = verify(after, before).findings
    assert (finding.code, finding.tasks) == ("broken-dependency", ["rand", "rand_1"])
    assert finding.where["rand"] == f"{__file__}:{step.__code__.co_firstlineno + 1}"


def test_pytorchs_pass_moves_a_read_above_a_write():
    def step(x, w):
        first = total(x) @ w
        y = x * 2
        y.view(-1).add_(1)
        return first, y @ w

    before, after, expected, got = by_pytorch(step)
    assert not torch.equal(expected[1], got[1])
    [finding] = verify(after, before).findings
    assert (finding.code, finding.tasks) == ("broken-dependency", ["add_", "mm_1"])


def size_cost(call):
    value = call.meta.get("val")
    return models.toy_cost(call) * value.numel() / 4096 if torch.is_tensor(value) else 0.0


def test_pytorchs_pass_gives_ranks_with_unequal_batches_different_orders(monkeypatch):
    def build(rank):
        monkeypatch.setattr(models, "BATCH", (1, 16)[rank])
        before = models.fsdp_graph("gpt2", layers=1, rank=rank).gm
        return before, models.inductor_overlap(snapshot(before), size_cost)

    before, after = zip(*trace_ranks(build, 2), strict=True)
    assert verify(before, engine="graph").verdict == "proved"
    report = verify(after, before, engine="graph")
    [finding] = [finding for finding in report.findings if finding.claim == "messages"]
    assert finding.code == "mismatched-message"
    assert len(finding.where) == 2


def test_a_wait_that_replaced_its_own_input_is_told_so():
    module = graph(y=gather("%x"), w=wait("%y"), use=neg("%y"), returns="use")
    nodes = {node.name: node for node in module.graph.nodes}
    nodes["y"].replace_all_uses_with(nodes["w"])
    (finding,) = (f for f in verify(module).findings if f.code == "broken-dependency")
    assert (finding.message, finding.tasks) == ("w uses its own result", ["w"])
    assert "replace_all_uses_with" in finding.hint
