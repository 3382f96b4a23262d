"""Nodes that are moved past a switch of a mode, judged by real runs."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from schedproof import declare_effects, snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.modes import SWITCHES, perhaps_without_autograd
from schedproof.specs.fx.node_effects import effects_in
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.fx.spelling import function_name
from tests.support.fx import aten, c10d, check, graph, order, outcome, reduce, reordered, wait
from tests.support.gloo import on_gloo
from tests.support.runs import dynamo_graph, judged, reason


def inputs():
    x = torch.arange(64.0).sin().view(1, 1, 8, 8)
    return x, x.cos().requires_grad_()


REGIONS = {
    "the grad mode": torch.no_grad,
    "inference mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "the choice of attention back ends": lambda: sdpa_kernel(SDPBackend.MATH),
}


@pytest.mark.parametrize("mode", REGIONS)
def test_a_node_that_moves_into_a_region_is_not_proved(mode):
    region = REGIONS[mode]

    def step(x, w):
        with region():
            inside = x.neg()
        outside = scaled_dot_product_attention(x, w, w)
        return inside, outside

    module = dynamo_graph(step, *inputs())
    report, differs = judged(module, "outside", below="inside", inputs=inputs)
    assert (report.verdict, differs) == ("unknown", True)
    assert f"it depends on {mode}, as set by" in reason(report)
    # A switch is known not to communicate.
    assert verify(module).verdict == "proved"


def measure_then_multiply(x, w):
    with torch.inference_mode():
        metric = c10d.wait_tensor(c10d.all_reduce(x, "sum", "0"))
    return metric, x @ w


def overlap_around_inference_mode(rank):
    module = dynamo_graph(measure_then_multiply, *inputs())
    before, overlap = snapshot(module), AutoOverlapPass()
    overlap.run(module, PassConfig(max_memory_growth=None))
    obstacles = [str(each.obstacle) for each in overlap.held_back]
    verdict = str(verify(module, against=before).verdict)
    return module(*inputs())[1].requires_grad, verdict, obstacles


def test_on_gloo_the_pass_hoists_nothing_into_inference_mode():
    assert on_gloo(overlap_around_inference_mode, 1) == [(True, "proved", ["mode"])]


def mystery(*args):
    return args


def own_kernel(x):
    return x


AUTOCAST = (torch.amp.autocast_mode._enter_autocast, "cpu")
ATTENTION = (torch.nn.attention._sdpa_kernel, [])
GRAD = (torch._C._set_grad_enabled, False)
PRODUCT = (aten.mm.default, "%x", "%x")


@pytest.mark.parametrize(
    ("switch", "other", "expected"),
    [
        (AUTOCAST, PRODUCT, "unknown"),
        (AUTOCAST, (aten.t.default, "%x"), "proved"),
        (AUTOCAST, reduce("%x"), "proved"),
        (AUTOCAST, wait("%y"), "proved"),
        (AUTOCAST, GRAD, "unknown"),
        (AUTOCAST, ATTENTION, "unknown"),
        (ATTENTION, PRODUCT, "proved"),
        (ATTENTION, (scaled_dot_product_attention, "%x", "%x", "%x"), "unknown"),
        (ATTENTION, (mystery, "%x"), "unknown"),
        (ATTENTION, (own_kernel, "%x"), "unknown"),
        (GRAD, (aten.t.default, "%x"), "unknown"),
        (GRAD, reduce("%x"), "unknown"),
        (GRAD, GRAD, "unknown"),
    ],
)
def test_a_switch_holds_only_the_nodes_that_it_can_affect(switch, other, expected):
    declare_effects(own_kernel)
    before = graph(y=reduce("%z"), a=switch, b=other)
    assert outcome(check(reordered(before, "y b a"), before)) == expected


def test_the_pass_prefetches_across_autocast():
    leave = (torch.amp.autocast_mode._exit_autocast, "%on")
    module = graph(on=AUTOCAST, a=PRODUCT, off=leave, y=reduce("%z"), w=wait("%y"), returns="a w")
    before = snapshot(module)
    AutoOverlapPass().run(module, PassConfig(max_memory_growth=None))
    assert order(module).index("y") < order(module).index(" a ")
    assert verify(module, against=before).verdict == "proved"


def is_barrier(**nodes):
    module = graph(inputs={"x": torch.ones(2), "n": 3}, **nodes)
    return effects_in(read_graph(module))["call"].barrier


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"call": (mystery,)}, True),
        ({"call": (mystery, "%n")}, True),
        ({"kind": (getattr, "%x", "dtype"), "call": (mystery, "%kind")}, True),
        ({"entered": (mystery,), "call": (mystery, "%entered", "%x")}, True),
        ({"call": (torch._C._functorch._add_batch_dim, "%x", 0, 1)}, True),
        ({"call": (torch.autograd.grad, "%x", "%x")}, True),
        ({"call": (torch.Tensor.backward, "%x")}, True),
        ({"call": (torch.set_default_device, "%x")}, True),
        ({"call": (mystery, "%x", "%n")}, False),
        ({"made": (mystery, "%x"), "call": (mystery, "%made")}, False),
        ({"call": (round, "%n")}, False),
        ({"call": (torch.nn.functional.gumbel_softmax, "%x")}, False),
        ({"call": (torch.relu_, {"input": "%x"})}, False),
    ],
)
def test_which_unknown_calls_may_switch_a_mode(nodes, expected):
    assert is_barrier(**nodes) is expected


@pytest.mark.parametrize(("method", "expected"), [("__exit__", "unknown"), ("other", "proved")])
def test_a_context_that_is_an_input_is_left_by_its_method(method, expected):
    before = graph(inputs={"context": object()}, x=(aten.ones.default, [2, 2]), b=PRODUCT)
    context, _, product, _ = before.graph.nodes
    with before.graph.inserting_before(product):
        call = before.graph.call_method(method, (context,))
    after = snapshot(before)
    *_, moved_call, moved_product, _ = after.graph.nodes
    assert moved_call.name == call.name
    moved_product.append(moved_call)
    assert outcome(check(after, before)) == expected


def test_an_unknown_call_on_tensors_is_assumed_to_switch_nothing():
    def assumed(*arguments):
        report = check(graph(a=(mystery, *arguments)))
        return any(line.startswith("modes such as") for line in report.assumptions)

    assert (assumed("%x"), assumed()) == (True, False)


@pytest.mark.parametrize("name", SWITCHES)
def test_each_listed_switch_exists_under_its_name(name):
    function = torch
    for part in name.split(".")[1:]:
        function = getattr(function, part)
    assert function_name(function) == name


def test_a_graph_inside_vmap_is_read_and_its_levels_are_barriers():
    module = dynamo_graph(lambda x: torch.vmap(torch.sin)(x), torch.ones(2, 2))
    effects = effects_in(read_graph(module))
    assert (effects["_vmap_increment_nesting"].barrier, effects["_add_batch_dim"].barrier) == (
        True,
        True,
    )


@pytest.mark.parametrize(("enabled", "expected"), [(False, "unknown"), (True, "proved")])
def test_a_view_from_under_no_grad_is_refused_once_its_storage_is_written(enabled, expected):
    module = graph(
        inputs=dict(zip("xw", inputs(), strict=True)),
        base=(aten.mul.Tensor, "%w", 2),
        switch=(torch._C._set_grad_enabled, enabled),
        row=(aten.select.int, "%base", 2, 0),
        on=(torch._C._set_grad_enabled, True),
        column=(aten.unsqueeze.default, "%row", 1),
        detached=(aten.detach.default, "%base"),
        other=(aten.select.int, "%detached", 2, 1),
        clear=(aten.zero_.default, "%other"),
    )
    report, differs = judged(module, "column", below="clear", inputs=inputs)
    assert (report.verdict, differs) == (expected, not enabled)


@pytest.mark.parametrize(("switches", "verdict"), [(True, "unknown"), (False, "proved")])
def test_a_submodule_that_is_a_graph_may_leave_a_mode_switched(switches, verdict):
    last = {"off": (torch._C._set_grad_enabled, False)} if switches else {}
    outer = torch.fx.Graph()
    x, w = outer.placeholder("x"), outer.placeholder("w")
    x.meta["val"], w.meta["val"] = inputs()
    sin = outer.call_function(torch.sin, (w,))
    outer.call_module("part", (x,))
    outer.call_function(torch._C._set_grad_enabled, (True,))
    outer.output(sin)
    module = torch.fx.GraphModule({"part": graph(inputs={"x": inputs()[0]}, **last)}, outer)
    report, differs = judged(module, "sin", below="part", inputs=inputs)
    assert (report.verdict, differs) == (verdict, switches)


@pytest.mark.parametrize("caller", ["hints_wrapper", "cond"])
@pytest.mark.parametrize(("switches", "verdict"), [(True, "unknown"), (False, "proved")])
def test_any_body_of_any_operator_may_leave_a_mode_switched(caller, switches, verdict):
    def body(**nodes):
        return graph(inputs={"x": inputs()[0]}, **nodes, y=(aten.neg.default, "%x"), returns="y")

    bodies = {
        "strided": body(view=(aten.as_strided.default, "%x", [1], [1])),
        "part": body(**({"off": (torch._C._set_grad_enabled, False)} if switches else {})),
    }
    outer = torch.fx.Graph()
    x, w = outer.placeholder("x"), outer.placeholder("w")
    x.meta["val"], w.meta["val"] = inputs()
    sin = outer.call_function(torch.sin, (w,))
    part = outer.get_attr("part")
    if caller == "cond":
        args = (False, outer.get_attr("strided"), part, (x,))
    else:
        args = (part, (x,), {}, {})
    call = outer.call_function(getattr(torch.ops.higher_order, caller), args)
    outer.output(sin)
    module = torch.fx.GraphModule(bodies, outer)
    before = snapshot(module)
    call.append(sin)
    assert verify(module, against=before).verdict == verdict


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_switch_takes_no_memory(mode):
    def step(x, w):
        with mode():
            return x @ w

    module = dynamo_graph(step, *inputs())
    assert verify(module, against=snapshot(module), max_memory_growth=0).verdict == "proved"


def test_nodes_on_one_side_of_an_unknown_switch_commute():
    before = graph(s=(mystery,), a=PRODUCT, b=PRODUCT)
    assert check(reordered(before, "s b a"), before, engine="graph")


def test_the_reason_names_a_known_mode_or_else_the_unknown_call():
    for switch, cause in ((GRAD, "the grad mode, as set by a"), ((mystery,), "are not known")):
        before = graph(a=switch, b=PRODUCT)
        assert cause in reason(check(reordered(before, "b a"), before, engine="graph"))


def test_a_body_may_hold_attention():
    running = (torch.ops.higher_order.wrap, "%f", "%x", "%z")
    before = graph(attributes={"f": graph(a=PRODUCT)}, a=ATTENTION, b=running)
    assert outcome(check(reordered(before, "b a"), before, engine="graph")) == "unknown"


def test_a_call_that_is_not_seen_into_may_turn_gradients_off():
    plain = NodeRecord("plain", "call_function", "f")
    nodes = [
        (plain, Effects()),
        (plain._replace(name="body", bodies=((),)), Effects()),
        (plain._replace(name="opaque"), Effects(opaque=True)),
        (plain._replace(name="declared"), Effects(declared=True)),
    ]
    assert perhaps_without_autograd(nodes) == {"body", "opaque", "declared"}
