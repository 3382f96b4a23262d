"""Inputs and attributes whose sharing a graph has lost, under each way of tracing."""

from operator import getitem
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import fx
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.testing._internal.two_tensor import TwoTensor

from schedproof import snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.live import read_graph
from tests.support.fx import (
    aten,
    c10d,
    check,
    graph,
    node,
    outcome,
    reduce_in_place,
    reordered,
    wait,
)
from tests.support.gloo import on_gloo
from tests.support.runs import judged, moved, reason


def bump_then_sum(flat, part):
    flat.add_(1)
    return part.sum()


def shared():
    flat = torch.ones(8)
    return flat, flat[:4]


def apart():
    return torch.ones(8), torch.ones(4)


def inside_a_back_end(function, inputs):
    with tracing(TracingContext(FakeTensorMode())):
        return make_fx(function)(*inputs)


LOSSY = {
    "real tensors": lambda function, inputs: make_fx(function)(*inputs),
    "before dispatch": lambda function, inputs: make_fx(function, pre_dispatch=True)(*inputs),
    "real tensors inside a back end": inside_a_back_end,
    "no tensors": lambda function, inputs: fx.symbolic_trace(function),
}


def families(module):
    records = read_graph(module)
    sources = [r for r in records if r.kind in ("placeholder", "get_attr")]
    return [each.family for each in (*sources, *(held for r in records for held in r.state))]


@pytest.mark.parametrize("way", LOSSY)
def test_a_trace_that_loses_sharing_proves_no_read_past_a_write_to_another_input(way):
    module = LOSSY[way](bump_then_sum, shared())
    report, differs = judged(module, "add_", below="sum_1", inputs=shared)
    assert (report.verdict, differs) == ("unknown", True)
    assert "shares memory with another input" in reason(report)
    assert "trace with fake tensors" in reason(report)


@pytest.mark.parametrize(("inputs", "verdict"), [(shared, "refuted"), (apart, "proved")])
def test_a_trace_with_fake_tensors_decides_it(inputs, verdict):
    module = make_fx(bump_then_sum, tracing_mode="fake")(*inputs())
    report, differs = judged(module, "add_", below="sum_1", inputs=inputs)
    assert (report.verdict, differs) == (verdict, verdict == "refuted")


@pytest.mark.parametrize(
    ("function", "name", "below", "verdict"),
    [
        (lambda x, y: (x.neg(), y.sum()), "neg", "sum_1", "proved"),
        (lambda x, y: (x.neg(), y.sum(), x.add_(1)), "neg", "sum_1", "proved"),
        (lambda x, y: (x.neg().add_(1), y.sum()), "add_", "sum_1", "proved"),
        (lambda x, y: (x.add_(1), y.view(2, 2)), "add_", "view", "proved"),
        (lambda x, y: (x[:4].add_(1), x[4:].mul_(2), y + 1), "add_", "mul_", "proved"),
        (lambda x, y: (x[:4].add_(1), x[4:].sum(), y + 1), "add_", "sum_1", "proved"),
        (lambda x, y: (x.add_(1), y.split(2)), "add_", "split", "unknown"),
        (lambda x, y: (x.add_(1), y.mul_(2)), "add_", "mul_", "unknown"),
        (lambda x, y: (y.add_(1), x.sum()), "add_", "sum_1", "unknown"),
        (lambda x, y: (x[:4].add_(y), y.sum()), "add_", "sum_1", "unknown"),
        (lambda x, y: (x.unsqueeze_(0), y.view(2, 2)), "unsqueeze_", "view", "unknown"),
        (lambda x, y: (x.add_(1), x.sum(), y + 1), "add_", "sum_1", "refuted"),
    ],
)
def test_only_a_write_to_one_input_beside_an_access_to_another_is_in_doubt(
    function, name, below, verdict
):
    module = make_fx(function)(*apart())
    assert verify(moved(module, name, below=below), against=module).verdict == verdict


def test_a_transfer_in_flight_may_write_another_input():
    nodes = {"y": reduce_in_place("%x"), "w": wait("%y"), "a": (aten.neg.default, "%z")}
    for meta, expected in ((True, "proved"), (False, "unknown")):
        before = graph(meta=meta, **nodes)
        assert outcome(check(reordered(before, "y a w"), before)) == expected


def double_the_sum_then_square(flat, part):
    flat.copy_(c10d.wait_tensor(c10d.all_reduce(flat, "sum", "0")) * 2)
    return part @ part


def overlap_a_real_trace(rank):
    module = make_fx(double_the_sum_then_square)(*shared())
    before, overlap = snapshot(module), AutoOverlapPass()
    overlap.run(module, PassConfig(max_memory_growth=None))
    obstacles = [str(each.obstacle) for each in overlap.held_back]
    return module(*shared()).item(), str(verify(module, against=before).verdict), obstacles


def test_on_gloo_the_pass_keeps_the_value_of_a_real_trace_with_shared_inputs():
    assert on_gloo(overlap_a_real_trace, 1) == [(16, "proved", ["shared-inputs"])]


class Holder(torch.nn.Module):
    def __init__(self, held):
        super().__init__()
        self.register_buffer("held", held)

    def forward(self, x):
        x.add_(1)
        return self.held.sum()


def test_make_fx_loses_what_an_input_shares_with_a_real_attribute():
    flat, part = shared()
    module = make_fx(Holder(part), tracing_mode="fake", _allow_non_fake_inputs=True)(flat)
    assert verify(moved(module, "add_", below="sum_1"), against=module).verdict == "unknown"


@pytest.mark.parametrize(("inputs", "verdict"), [(shared, "unknown"), (apart, "proved")])
def test_export_shows_whether_an_input_is_apart_from_an_attribute(inputs, verdict):
    flat, part = inputs()
    module = torch.export.export(Holder(part), (flat,)).module(check_guards=False)
    assert verify(moved(module, "add_", below="sum_1"), against=module).verdict == verdict


class Two(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("tail", torch.ones(8)[4:])

    def forward(self, flat, part):
        return bump_then_sum(flat, part) + self.tail


@pytest.mark.parametrize(("start", "verdict"), [(4, "unknown"), (0, "proved")])
def test_an_archive_shows_only_that_an_input_starts_inside_a_storage(start, verdict, tmp_path):
    program = torch.export.export(Two(), (torch.ones(8), torch.ones(8)[start:]))
    torch.export.save(program, tmp_path / "before.pt2")
    node(program, "sum_1").append(node(program, "add_"))
    torch.export.save(program, tmp_path / "after.pt2")
    report = verify(tmp_path / "after.pt2", against=tmp_path / "before.pt2")
    assert report.verdict == verdict
    assumed = "\n".join(report.assumptions)
    assert "an archive shows none that its inputs share" in assumed
    assert "both archives run with the same weights" in assumed


def test_a_loaded_archive_has_lost_what_its_inputs_shared(tmp_path):
    torch.export.save(torch.export.export(Two(), shared()), tmp_path / "saved.pt2")
    module = torch.export.load(tmp_path / "saved.pt2").graph_module
    assert verify(moved(module, "add_", below="sum_1"), against=module).verdict == "unknown"


def test_a_literal_shares_nothing():
    module = make_fx(lambda x: x + torch.tensor([1.0, 2.0]), tracing_mode="fake")(torch.ones(2))
    assert families(module) == [0, 0]


def test_the_state_of_a_module_is_a_family_and_a_number_is_in_none():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(2, 2)

        def forward(self, x, scale: float):
            return self.linear(x) * scale

    assert families(fx.symbolic_trace(Net())) == [1, 0, 2, 2]


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        (((0, 8), (0, 8), (8, 12)), [1, 2, 3]),
        (((0, 12), (1, 2), (3, 4)), [1, 2, 3]),
        (((0, 4), (4, 8), (8, 12)), [0, 0, 0]),
        (((0, 4), (2, 2), (4, 8)), [0, 0, 0]),
        (((0, 2), (2, 4), (4, 8), (7, 9)), [1, 1, 2, 3]),
    ],
)
def test_real_tensors_of_one_array_overlap_in_different_storages(spans, expected):
    array = np.ones(12, "f")
    inputs = {f"x{i}": torch.from_numpy(array[a:b]) for i, (a, b) in enumerate(spans)}
    assert families(graph(inputs=inputs)) == expected


def test_two_attributes_of_one_array_keep_their_order():
    array = np.ones(4, "f")
    nodes = {"a": (aten.add_.Tensor, "%p", 1), "b": (aten.neg.default, "%q")}
    module = graph(attributes={name: torch.from_numpy(array) for name in "pq"}, **nodes)
    before = snapshot(module)
    a, b = (each for each in module.graph.nodes if each.name in "ab")
    b.append(a)
    assert verify(module, against=before).verdict == "unknown"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (torch.ones(2).to_sparse(), [1, 2]),
        (TwoTensor(torch.ones(2), torch.ones(2)), [1, 2]),
        ([torch.ones(2), torch.ones(2)], [0, 0]),
        (torch.ones(2, device="meta"), [0, 0]),
        (None, [0, 0]),
    ],
)
def test_an_input_whose_storages_a_record_leaves_out_is_a_family_of_its_own(value, expected):
    assert families(graph(inputs={"x": torch.ones(2), "z": value})) == expected


def test_a_report_states_the_assumption_on_sharing_only_if_an_input_is_written():
    def assumed(target):
        return any("from_numpy" in line for line in check(graph(a=(target, "%x"))).assumptions)

    assert (assumed(aten.neg_.default), assumed(aten.neg.default)) == (True, False)


def as_gradient(tensor):
    weight = torch.ones_like(tensor, requires_grad=True)
    weight.grad = tensor
    return weight


#: How a tensor is put into another input, and how it is taken out.
HOLDERS = {
    "a dict": (lambda t: {"a": t}, lambda held: held["a"]),
    "a list of dicts": (lambda t: [{"a": t}], lambda held: held[0]["a"]),
    "an object": (lambda t: SimpleNamespace(a=t), lambda held: held.a),
    "a gradient": (as_gradient, lambda held: held.grad),
}


def propagated(function, inputs):
    module = fx.symbolic_trace(function)
    FakeTensorProp(module, FakeTensorMode(allow_non_fake_inputs=True)).propagate(*inputs)
    return module


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_input_may_hold_another(holder):
    hold, take = HOLDERS[holder]

    def inputs():
        tensor = torch.ones(4)
        return hold(tensor), tensor

    module = propagated(lambda held, part: bump_then_sum(take(held), part), inputs())
    if holder == "an object":  # `FakeTensorProp` leaves no value for one.
        node(module, "held").meta["val"] = inputs()[0]
    report, differs = judged(module, "add_", below="sum_1", inputs=inputs)
    assert (report.verdict, differs) == ("unknown", True)


def test_a_dict_in_a_list_may_hold_that_lists_tensor():
    def inputs():
        tensor = torch.ones(4)
        return ([{"a": tensor}, tensor],)

    module = propagated(lambda held: bump_then_sum(held[0]["a"], held[1]), inputs())
    report, differs = judged(module, "add_", below="sum_1", inputs=inputs)
    assert (report.verdict, differs) == ("unknown", True)


def test_an_attribute_that_is_a_dict_may_hold_another():
    tensor = torch.ones(4)
    module = graph(
        attributes={"held": {"a": tensor}, "part": tensor},
        flat=(getitem, "%held", "a"),
        a=(aten.neg_.default, "%flat"),
        b=(aten.sum.default, "%part"),
        returns="b",
    )
    report, differs = judged(module, "a", below="b", inputs=apart)
    assert (report.verdict, differs) == ("unknown", True)


def test_a_tensor_in_a_dict_may_require_gradients():
    def step(weights, counts):
        flat = counts.clone()
        left, right = flat[:2], flat[2:]
        right.zero_()
        return left * weights["w"]

    def inputs():
        return {"w": torch.ones(2, requires_grad=True)}, torch.arange(4)

    report, differs = judged(propagated(step, inputs()), "zero_", below="mul", inputs=inputs)
    assert (report.verdict, differs) == ("unknown", True)


@pytest.mark.parametrize("value", [2, None, torch.float32, [1, "sum"], torch.Generator()])
def test_an_input_that_can_hold_no_tensor_shares_with_none(value):
    records = read_graph(graph(inputs={"x": torch.ones(4), "option": value}))
    assert not any(each.family or each.requires_grad for each in records)


def test_a_sparse_tensor_in_a_list_may_hold_another_item():
    sparse = torch.ones(4).to_sparse()
    module = fx.symbolic_trace(lambda both: (both[1].add_(1), torch.sum(both[0])))
    node(module, "both").meta["val"] = [sparse, sparse._values()]
    after = moved(module, "add_", below="sum_1")
    totals = [each([fresh := sparse.clone(), fresh._values()])[1] for each in (module, after)]
    assert (verify(after, against=module).verdict, totals) == ("unknown", [8, 4])


@pytest.mark.parametrize(("shared", "expected"), [(True, "unknown"), (False, "proved")])
def test_items_of_a_list_may_overlap_in_different_storages(shared, expected):
    def items():
        array = np.ones(4)
        return [torch.from_numpy(array), torch.from_numpy(array if shared else array.copy())]

    module = fx.symbolic_trace(lambda both: (both[1].add_(1), torch.sum(both[0])))
    node(module, "both").meta["val"] = items()
    after = moved(module, "add_", below="sum_1")
    assert verify(after, against=module).verdict == expected
    assert [each(items())[1] for each in (module, after)] == [8 if shared else 4, 4]


def test_a_wrapper_in_a_list_may_hold_another_item():
    def items():
        part = torch.ones(4)
        return [TwoTensor(torch.ones(4), part), part]

    wrapper, item = both = items()
    module = graph(
        inputs={"both": both},
        wrapper=(getitem, "%both", 0),
        item=(getitem, "%both", 1),
        part=(getattr, "%wrapper", "b"),
        write=(aten.add_.Tensor, "%item", 1),
        total=(aten.sum.default, "%part"),
        returns="total",
    )
    # The value of `part` is made up, as in a trace on real tensors.
    values = {"wrapper": wrapper, "item": item, "part": torch.ones(4), "write": item}
    for name, value in (values | {"total": item.sum()}).items():
        node(module, name).meta["val"] = value
    after = reordered(module, "wrapper item part total write")
    totals = [each(items())[0] for each in (module, after)]
    assert (verify(after, against=module).verdict, totals) == ("unknown", [8, 4])


def test_a_wrapper_in_a_list_may_hold_another_input():
    part = torch.ones(4)
    inputs = {"wrappers": [TwoTensor(torch.ones(4), part)], "part": part}
    assert [each.family for each in read_graph(graph(inputs=inputs))] == [1, 2, 0]


@pytest.mark.parametrize("kind", ["dict", "module"])
def test_tying_a_tensor_inside_an_attribute_to_another_is_a_change(kind):
    def module(tied):
        tensor, layer = torch.ones(4), torch.nn.Module()
        layer.register_buffer("a", tensor)
        held, take = ({"a": tensor}, getitem) if kind == "dict" else (layer, getattr)
        return graph(
            attributes={"held": held, "part": tensor if tied else tensor.clone()},
            flat=(take, "%held", "a"),
            a=(aten.neg_.default, "%flat"),
            b=(aten.sum.default, "%part"),
            returns="b",
        )

    assert outcome(check(module(True), module(False))) == "changed-task"
    assert outcome(check(module(True), snapshot(module(True)))) == "proved"
    assert [module(tied)(*apart())[0] for tied in (True, False)] == [-4, 4]
