"""The claim on memory, where a pass has left `meta["val"]` out of date."""

import operator

import pytest
import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.testing._internal.two_tensor import TwoTensor

from schedproof import declare_effects, snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.records import Constant, NodeRecord, Ref, TensorMeta
from schedproof.specs.fx.shards import ASSUMPTION
from schedproof.specs.fx.stale import live_disagreement, recorded_disagreement
from tests.support.fx import aten, c10d, graph, node, order, wait
from tests.support.sharding import real_inputs, sharded_step

#: Some rows do not divide by the degree, and one weight has fewer rows than there are ranks.
WIDTHS, DEGREE = (32, 64, 60, 64, 5, 64, 64), 8


def memory(subject, against=None, growth=0):
    against = snapshot(subject) if against is None else against
    return verify(subject, against, "graph", max_memory_growth=growth).claim("memory")


def refreshed(module, *inputs):
    module, mode = snapshot(module), FakeTensorMode()
    FakeTensorProp(module, mode).propagate(*inputs)
    return module


def true_to_its_shards(module):
    module = refreshed(module, *real_inputs(WIDTHS, DEGREE))
    for each in module.graph.nodes:
        each.meta.pop("fsdp_sharded", None)
    return module


@pytest.mark.parametrize("keys", [{}, {"keys": ["fsdp_sharded", "fsdp_degree"]}])
def test_marked_shards_have_their_real_sizes_whether_or_not_they_were_refreshed(keys):
    stale = sharded_step(WIDTHS, DEGREE, **keys)
    fresh = refreshed(stale, *real_inputs(WIDTHS, DEGREE))
    expected = memory(true_to_its_shards(stale))
    assert expected.verdict == "proved"
    assert memory(stale) == memory(fresh) == expected
    printed = [verify(m, snapshot(m), "graph", max_memory_growth=0) for m in (stale, fresh)]
    assert [ASSUMPTION in report.assumptions for report in printed] == [True, False]


def test_the_pass_and_the_claim_keep_to_the_budget_of_the_real_shards():
    before = sharded_step(WIDTHS, DEGREE)
    true = true_to_its_shards(before)
    config = PassConfig(max_memory_growth=0.05)
    after, expected = (AutoOverlapPass().run(snapshot(m), config) for m in (before, true))
    assert order(after) == order(expected) != order(before)
    assert memory(after, before, 0.05) == memory(expected, true, 0.05)
    # Weight gradients go last, which keeps activations live. Oversized weights would hide that.
    late = snapshot(before)
    output = late.graph.output_node()
    loss, first, *_ = output.args[0]
    needed = {loss, first}
    for each in reversed(late.graph.nodes):
        needed.update(each.all_input_nodes if each in needed else ())
    for each in [n for n in late.graph.nodes if n not in needed and n is not output]:
        output.prepend(each)
    claim = memory(late, before, 0.05)
    assert (claim.verdict, claim) == ("refuted", memory(true_to_its_shards(late), true, 0.05))


def test_shards_with_no_mark_make_the_claim_unknown():
    claim = memory(sharded_step(WIDTHS, DEGREE, keys=[]))
    assert (claim.verdict, claim.reason) == (
        "unknown",
        "the meta['val'] of t or of an input of it is stale: it is traced as float32[32, 64], but "
        "its inputs give float32[32, 512]. Refresh it, as FakeTensorProp does",
    )


def test_tied_shards_count_once_and_a_scalar_is_no_shard():
    weight = torch.ones(8, 4)
    module = graph(inputs={"x": weight, "y": weight, "z": torch.ones(())})
    for each in module.graph.nodes:
        each.meta.update(fsdp_sharded=True, fsdp_degree=4)
    assert memory(module).covered.startswith("a peak of 36 live bytes")


@pytest.mark.parametrize(
    ("call", "traced"),
    [
        ((aten.neg.default, "%x"), torch.ones(2, 4)),
        ((aten.neg.default, "%x"), torch.ones(4, 4, dtype=torch.float16)),
        ((aten.t.default, "%x"), torch.ones(2, 4)),
        ((aten.neg_.default, "%x"), torch.ones(2, 4)),
        ((aten.max.dim, "%x", 0), (torch.ones(2), torch.ones(2))),
        ((torch.cat, ["%x", "%z"]), torch.ones(4, 4)),
        ((operator.mul, "%x", 2), torch.ones(4)),
        ((c10d.all_gather_into_tensor.default, "%x", 2, "0"), torch.ones(4, 4)),
        (wait("%x"), torch.ones(8, 4)),
    ],
)
def test_a_result_that_its_operator_does_not_give_makes_the_claim_unknown(call, traced):
    module = graph(a=call)
    assert memory(module).verdict == "proved"
    node(module, "a").meta["val"] = traced
    assert "meta['val'] of a or of an input of it is stale" in memory(module).reason


def test_so_do_inputs_that_the_operator_refuses_and_an_item_that_is_not_its_tuples():
    module = graph(a=(aten.mm.default, "%x", "%z"))
    node(module, "x").meta["val"] = torch.ones(4, 3)
    assert "layouts do not suit its operator" in memory(module).reason
    module = graph(a=(aten.max.dim, "%x", 0), b=(operator.getitem, "%a", -1))
    node(module, "b").meta["val"] = torch.ones(4)
    assert "of b or" in memory(module).reason


def test_so_does_an_attribute_that_was_replaced_after_the_trace():
    module = graph(attributes={"w": torch.ones(4, 4)}, a=(aten.neg.default, "%w"))
    module.w = torch.ones(2, 4)
    assert "traced as float32[4, 4], but its inputs give float32[2, 4]" in memory(module).reason


def test_hints_are_held_against_each_other():
    module = make_fx(lambda x: x.repeat(2), tracing_mode="symbolic")(torch.ones(6))
    assert memory(module).verdict == "proved"
    node(module, "repeat").update_arg(1, [3])
    assert "traced as float32[12], but its inputs give float32[18]" in memory(module).reason


def test_what_is_no_contradiction():
    def with_value(module, name, value):
        node(module, name).meta["val"] = value
        return module

    half = torch.ones(4, 4, dtype=torch.bfloat16)
    wrapped = {"x": TwoTensor(torch.ones(2), torch.ones(2))}
    modules = {
        "autocast": with_value(graph(a=(aten.mm.default, "%x", "%z")), "a", half),
        "strides": with_value(graph(a=(aten.view.default, "%x", [16])), "x", torch.ones(4, 4).t()),
        "data": graph(a=(aten.nonzero.default, "%x")),
        "offset": graph(
            v=(aten.select.int, "%x", 0, 3), a=(aten.as_strided.default, "%v", [9], [1], 0)
        ),
        "wrapper": with_value(graph(inputs=wrapped, a=(aten.neg.default, "%x")), "a", half),
        "user's code": with_value(graph(a=(print, "%x")), "a", half),
        "workspace": make_fx(torch.nn.BatchNorm1d(4).eval())(torch.ones(2, 4)),
        "unbacked": make_fx(lambda x: -x.nonzero(), tracing_mode="symbolic")(torch.ones(6)),
    }
    with torch.autocast("cpu"):
        assert memory(graph(a=(torch.mm, "%x", "%z"), inputs={"x": half, "z": half})).reason == ""
    assert {name: memory(m).reason for name, m in modules.items()} == dict.fromkeys(modules, "")


def test_a_reshape_of_an_untraced_result_is_still_a_view_of_it():
    module = graph(a=(aten.neg.default, "%x"), v=(aten.reshape.default, "%a", [16]), returns="a v")
    expected = memory(module)
    del node(module, "a").meta["val"]
    assert memory(module) == expected


def test_a_method_is_checked_too():
    module = fx.symbolic_trace(lambda x: x.sum(0))
    module = refreshed(module, torch.ones(4, 4))
    node(module, "x").meta["val"] = torch.ones(4, 8)
    assert "of sum_1 or" in memory(module).reason


@pytest.mark.parametrize("stale", ["x", "all_gather_into_tensor", "wait_tensor", "neg"])
def test_an_archive_is_held_against_its_operators(stale, tmp_path):
    class Step(torch.nn.Module):
        def forward(self, x):
            return -c10d.wait_tensor(c10d.all_gather_into_tensor(x, 2, "0"))

    program = torch.export.export(Step(), (torch.ones(4),))
    meta = node(program.graph_module, stale).meta
    with meta["val"].fake_mode:
        meta["val"] = torch.empty(3)
    torch.export.save(program, path := tmp_path / "step.pt2")
    blamed = "all_gather_into_tensor" if stale == "x" else stale
    assert f"the layout of {blamed} or of an input of it is stale" in memory(path, path).reason


def test_a_view_that_became_a_copy_does_not_keep_the_size_of_its_base():
    module = graph(inputs={"x": torch.ones(4, 4)}, a=(aten.select.int, "%x", 0, 1))
    node(module, "a").target = aten.select_copy.int
    assert memory(module).covered.startswith("a peak of 80 live bytes")
    gaps = graph(inputs={"x": torch.ones(4, 4)}, a=(aten.new_empty_strided.default, "%x", [2], [9]))
    assert memory(gaps).covered.startswith("a peak of 104 live bytes")


def test_a_value_of_none_is_no_size_and_a_number_needs_none():
    module = graph(a=(aten.sum.default, "%x"), n=(aten._local_scalar_dense.default, "%a"))
    node(module, "a").meta["val"] = None
    del node(module, "n").meta["val"]
    assert memory(module).covered.startswith("a peak of 132 live bytes")


def live(call, x, traced, **inputs):
    """How a node `a` that is traced as `traced` disagrees with its input `x`."""
    inputs = {"x": x, **inputs}
    module = graph(inputs=dict.fromkeys(inputs, torch.ones(4, 4)), meta=False, a=call)
    values = {node(module, name): value for name, value in {**inputs, "a": traced}.items()}
    record = read_graph(module)[-2]
    return live_disagreement(node(module, "a"), record, effects_of(record), values)


SQUARE, STALE = torch.ones(4, 4), torch.ones(3)


@pytest.mark.parametrize(
    "call",
    [
        (torch.typename, "%x", "an unknown function"),
        (aten.t_.default, "%x"),
        (aten.as_strided.default, "%x", [2], [1]),
        (aten.as_strided_copy.default, "%x", [2], [1]),
    ],
)
def test_what_is_unknown_or_leaves_its_view_is_not_run(call):
    assert live(call, SQUARE, STALE) == ""


def test_nor_is_what_the_user_has_declared(monkeypatch):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})
    assert live((aten.neg.default, "%x"), SQUARE, STALE)
    declare_effects(aten.neg.default)
    assert live((aten.neg.default, "%x"), SQUARE, STALE) == ""


@pytest.mark.parametrize(
    "make",
    [
        lambda: SQUARE.to_sparse(),
        lambda: torch.nested.nested_tensor([SQUARE]),
        lambda: torch.quantize_per_tensor(SQUARE, 1.0, 0, torch.qint8),
        lambda: TwoTensor(SQUARE, SQUARE.clone()),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_a_plain_dense_tensor_has_a_stand_in(make):
    assert live((aten.clone.default, "%x"), make(), STALE) == ""


@pytest.mark.parametrize(("index", "stale"), [(0, True), (-2, True), (2, False), ("%i", False)])
def test_an_item_is_held_against_its_own_element_alone(index, stale):
    items = [SQUARE, SQUARE.to_sparse()]
    assert bool(live((operator.getitem, "%x", index), items, STALE, i=0)) == stale


def test_a_row_of_a_tensor_and_an_operator_on_a_list_are_no_items():
    assert live((operator.getitem, "%x", slice(1)), SQUARE, STALE)
    assert live((torch.cat, "%x", 0), [SQUARE, SQUARE], torch.ones(8, 4)) == ""


def test_an_element_that_is_a_number_contradicts_nothing():
    assert live((operator.getitem, "%x", 0), [[1]], STALE) == ""


def recorded(operator, *args):
    """The same for an archive, where `x` has 4 elements and the result is traced with 3."""
    metas = {n: TensorMeta("float32", 4, (size,), (1,), 0, n) for n, size in (("x", 4), ("a", 3))}
    inputs = ("x",) if Ref("x") in args else ()
    record = NodeRecord("a", "call_function", f"torch.ops.aten.{operator}", args, {}, inputs)
    return recorded_disagreement(record, effects_of(record), metas)


def test_for_an_archive_only_quick_operators_on_known_arguments_are_run():
    x = Ref("x")
    assert recorded("add.Tensor", x, 1)
    assert recorded("add.Tensor", x, Constant("one")) == ""
    assert recorded("add.Tensor", 1, 1) == ""
    assert recorded("cumsum.default", x, 0) == ""
    assert recorded("as_strided.default", x, [2], [1]) == ""
