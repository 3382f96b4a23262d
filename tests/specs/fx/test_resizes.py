"""The claim on memory, where storages change their size. Real storages are the judge."""

import pytest
import torch
import torch._inductor.inductor_prims
from torch import fx
from torch._higher_order_ops.wrap import wrap
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import declare_effects, snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.resizes import Resize, resize_by
from tests.support.fx import aten, c10d, graph, node, order, reordered, wait

RESIZE = torch.ops.inductor.resize_storage_bytes_.default


def memory(subject, against=None, growth=0):
    against = snapshot(subject) if against is None else against
    return verify(subject, against, "graph", max_memory_growth=growth).claim("memory")


def peak(module):
    claim = memory(module)
    assert claim.verdict == "proved", claim
    return int(claim.covered.split()[3].replace(",", ""))


def measured(module, *inputs):
    """The most bytes in the storages of the inputs, and of the results that are still needed."""
    sizes = []

    class Measuring(fx.Interpreter):
        def run_node(self, node):
            result = super().run_node(node)
            held = [t for t in (*inputs, *self.env.values(), result) if isinstance(t, torch.Tensor)]
            storages = {t.untyped_storage()._cdata: t.untyped_storage().nbytes() for t in held}
            sizes.append(sum(storages.values()))
            return result

    Measuring(module).run(*inputs)
    return max(sizes)


def two_layers():
    """As FSDP2 does: each weight's storage is allocated, filled, used and freed."""
    nodes = {}
    for w in "uv":
        nodes[f"grow_{w}"] = (RESIZE, f"%{w}", 1024)
        nodes[f"fill_{w}"] = (aten.fill_.Scalar, f"%{w}", 1)
        nodes[f"use_{w}"] = (aten.sum.default, f"%{w}")
        nodes[f"free_{w}"] = (RESIZE, f"%{w}", 0)
    return graph(inputs={w: torch.ones(256) for w in "uv"}, **nodes, returns="use_u use_v")


def empty_weights():
    weights = [torch.ones(256) for _ in range(2)]
    for weight in weights:
        weight.untyped_storage().resize_(0)
    return weights


def test_storages_that_are_allocated_early_are_growth():
    before = two_layers()
    after = reordered(before, "grow_u grow_v fill_u use_u free_u fill_v use_v free_v")
    assert [peak(m) for m in (before, after)] == [1032, 2052]
    assert [measured(m, *empty_weights()) for m in (before, after)] == [1032, 2052]
    report = verify(after, before, "graph", max_memory_growth=0.05)
    [finding] = report.findings
    assert (finding.code, report.claim("dependencies").verdict) == ("memory-growth", "proved")
    assert "inputs are empty until they are resized: u and v" in report.assumptions


def test_an_input_that_is_freed_late_is_growth():
    nodes = {
        "a": (aten.sum.default, "%x"),
        "free": (RESIZE, "%x", 0),
        "b": (aten.neg.default, "%z"),
    }
    before = graph(**nodes, returns="a b")
    after = reordered(before, "a b free")
    real = [measured(m, torch.ones(4, 4), torch.ones(4, 4)) for m in (before, after)]
    assert [peak(before), peak(after)] == real == [132, 196]
    assert memory(after, before, 0.05).verdict == "refuted"


def test_a_storage_that_holds_data_is_live_beside_its_successor():
    module = graph(a=(aten.neg.default, "%x"), grow=(RESIZE, "%x", 1000))
    assert peak(module) == 64 + 64 + 1000
    module = graph(a=(aten.neg.default, "%x"), grow=(RESIZE, "%a", 1000))
    assert peak(module) == 3 * 64 + 1000
    # A trace shows a storage at its last size.
    node(module, "a").meta["val"].untyped_storage().resize_(1000)
    assert peak(module) == 3 * 64 + 1000
    assert peak(graph(inputs={"x": torch.ones(8)[:4]}, free=(RESIZE, "%x", 0))) == 32


def test_the_pass_allocates_no_earlier_than_the_budget_allows():
    nodes = {}
    for w in "uvw":
        nodes[f"grow_{w}"] = (RESIZE, f"%{w}", 4096)
        nodes[f"gather_{w}"] = (
            *(c10d.all_gather_into_tensor_out.default, "%x", 2, "0"),
            {"out": f"%{w}"},
        )
        nodes[f"wait_{w}"] = wait(f"%gather_{w}")
        nodes[f"use_{w}"] = (aten.sum.default, f"%{w}")
        nodes[f"free_{w}"] = (RESIZE, f"%{w}", 0)
    inputs = {"x": torch.ones(512)} | {w: torch.ones(1024) for w in "uvw"}
    before = graph(inputs=inputs, **nodes, returns="use_u use_v use_w")
    for growth, early in ((0.05, False), (1, True)):
        after = AutoOverlapPass().run(snapshot(before), PassConfig(max_memory_growth=growth))
        assert verify(after, before, "graph", max_memory_growth=growth).verdict == "proved"
        assert (order(after).index("gather_v") < order(after).index("use_u")) == early


def outgrown(x):
    return torch.empty(0).resize_(64).fill_(1), torch.neg(x, out=torch.empty(4, 4))


@pytest.mark.parametrize(
    ("build", "blamed"),
    [
        (lambda: make_fx(outgrown, tracing_mode="fake")(torch.ones(4, 4)), "resize_"),
        (lambda: graph(n=(aten.sym_numel.default, "%z"), a=(RESIZE, "%x", "%n")), "a"),
        (lambda: graph(a=(aten.set_.source_Tensor, "%x", "%z")), "a"),
    ],
)
def test_a_size_that_the_graph_does_not_show_makes_the_claim_unknown(build, blamed):
    expected = f"the graph does not show the size of the storage that {blamed} leaves"
    assert memory(build()).reason == expected


def test_an_out_argument_that_fits_and_a_change_of_strides_resize_nothing():
    assert peak(graph(a=(aten.neg.out, "%x", {"out": "%z"}), b=(aten.t_.default, "%x"))) == 128


def test_a_declared_resize_matters_unless_it_is_the_last_use():
    def release(tensor):
        tensor.untyped_storage().resize_(0)

    last = graph(a=(aten.neg.default, "%x"), b=(release, "%a"))
    report = verify(last, snapshot(last), "graph", max_memory_growth=0)
    assert any(line.startswith("no storage is resized or kept by") for line in report.assumptions)
    declare_effects(release, resizes=["tensor"])
    assert peak(last) == 192
    assert "that b leaves" in memory(graph(b=(release, "%x"))).reason


def calling(body):
    module = graph(inputs={"x": torch.ones(4, 4)}, attributes={"f": body}, a=(wrap, "%f", "%x"))
    node(module, "a").meta["val"] = (torch.ones(()), torch.ones(()))
    return module


def test_the_temporaries_of_a_body_count_at_the_node_that_runs_it():
    negated = (aten.neg.default, "%x")
    sums = {
        "a": negated,
        "s": (aten.sum.default, "%a"),
        "b": negated,
        "t": (aten.sum.default, "%b"),
    }
    body = graph(inputs={"x": torch.ones(4, 4)}, **sums, returns="s t")
    assert peak(calling(body)) == peak(body) == 64 + 64 + 8
    assert peak(calling(reordered(body, "a b s t"))) == 64 + 128 + 4


def test_a_body_that_resizes_its_operand_or_has_no_sizes_makes_the_claim_unknown():
    body = graph(inputs={"x": torch.ones(4, 4)}, a=(RESIZE, "%x", 0))
    assert memory(calling(body)).reason == "in f, an operand is resized"
    body = graph(inputs={"x": torch.ones(4, 4)}, meta=False)
    assert memory(calling(body)).reason == "in f, no size is known for x: set meta['val']"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ((print, "%x"), None),
        ((aten.neg.out, "%z", {"out": "%x"}), None),
        ((RESIZE, "%x", 0), Resize(("x",), 0, shrinks=True)),
        ((RESIZE, "%x", 1), Resize(("x",), 1, shrinks=False)),
    ],
)
def test_what_one_node_does_to_a_storage(call, expected):
    record = read_graph(graph(a=call))[-2]
    assert resize_by(record, effects_of(record), lambda _: 64) == expected
