"""Views whose bytes are apart still share autograd's state. Backward passes judge each case."""

import itertools
import operator
import random

import pytest
import torch
from torch import fx
from torch._higher_order_ops.wrap import wrap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from schedproof import declare_effects, snapshot, verify
from schedproof.specs.fx.autograd import VERSION
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.plan.columns import Mode
from tests.support.fx import (
    aten,
    batch,
    c10d,
    check,
    graph,
    node,
    order,
    outcome,
    reduce,
    reduce_in_place,
    reordered,
    wait,
)
from tests.support.limits import sampled
from tests.support.runs import dynamo_graph, judged, moved, observed, reason


def trained():
    return torch.arange(4.0), torch.tensor([2.0, 3.0], requires_grad=True)


def frozen():
    return torch.arange(4.0), torch.tensor([2.0, 3.0])


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, flat, w):
        return self.function(flat, w)


TRACERS = {
    "fake": lambda f, inputs: make_fx(f, tracing_mode="fake")(*inputs),
    "export": lambda f, inputs: torch.export.export(Calls(f), inputs).graph_module,
    "dynamo": lambda f, inputs: dynamo_graph(f, *inputs),
}


def clear_then_scale(flat, w):
    left, right = flat[:2], flat[2:]
    right.zero_()
    return left * w


@pytest.mark.parametrize("way", TRACERS)
def test_a_write_beside_a_saved_view_breaks_the_backward_pass(way):
    module = TRACERS[way](clear_then_scale, trained())
    report, differs = judged(module, "zero_", below="mul", inputs=trained)
    assert (report.verdict, differs) == ("unknown", True)
    assert "share one version counter" in reason(report)


@pytest.mark.parametrize("way", TRACERS)
def test_with_nothing_to_train_the_views_are_apart(way):
    module = TRACERS[way](clear_then_scale, frozen())
    report, differs = judged(module, "zero_", below="mul", inputs=frozen)
    assert (report.verdict, differs) == ("proved", False)
    assert not any("backward" in line for line in report.assumptions)


def test_an_archive_keeps_which_inputs_are_trained(tmp_path):
    def verdict(inputs):
        program = torch.export.export(Calls(clear_then_scale), inputs)
        torch.export.save(program, tmp_path / "before.pt2")
        node(program, "mul").append(node(program, "zero_"))
        torch.export.save(program, tmp_path / "after.pt2")
        return verify(tmp_path / "after.pt2", against=tmp_path / "before.pt2").verdict

    assert (verdict(trained()), verdict(frozen())) == ("unknown", "proved")


def test_under_no_grad_the_views_of_a_parameter_are_apart():
    def step(flat, w):
        with torch.no_grad():
            first, second = w[:1], w[1:]
            first.add_(1)
            second.mul_(2)
        return flat[:2] * w

    # Dynamo lists the inputs in the order of their first use.
    module = dynamo_graph(step, *trained())
    report, differs = judged(module, "add_", below="mul_", inputs=lambda: trained()[::-1])
    assert (report.verdict, differs) == ("proved", False)
    assert any("backward" in line for line in report.assumptions)


LEFT, RIGHT = (aten.slice.Tensor, "%flat", 0, 0, 2), (aten.slice.Tensor, "%flat", 0, 2, 4)
CLEAR, GRAFT = (aten.zero_.default, "%right"), (aten.add_.Tensor, "%right", "%w")


def halves(inputs=trained, **nodes):
    """Only the inputs have a traced value, as in a graph that is built by hand."""
    given = dict(zip(("flat", "w"), frozen(), strict=True))
    module = graph(inputs=given, meta=False, left=LEFT, right=RIGHT, **nodes)
    for name, value in zip(("flat", "w"), inputs(), strict=True):
        node(module, name).meta["val"] = value
    return module


def own_halves(**nodes):
    """Those of a tensor that the graph makes, and that is therefore no piece of a split."""
    module = halves(**nodes)
    flat = node(module, "flat")
    with module.graph.inserting_before(node(module, "left")):
        made = module.graph.call_function(aten.clone.default, (flat,))
    made.meta["val"] = flat.meta["val"].clone()
    flat.replace_all_uses_with(made, lambda user: user is not made)
    return module


CASES = {
    "a write that gives the other view a history": (
        ("unknown", True),
        {"a": GRAFT, "b": (aten.neg.default, "%left")},
    ),
    "a write that saves its result": (
        ("unknown", True),
        {
            "d": (aten.detach.default, "%right"),
            "g": (aten.add_.Tensor, "%left", "%w"),
            "a": (aten.zero_.default, "%d"),
            "b": (aten.exp_.default, "%left"),
        },
    ),
    "a write to an empty view": (
        ("unknown", True),
        {
            "e": (aten.slice.Tensor, "%flat", 0, 0, 0),
            "a": (aten.zero_.default, "%e"),
            "b": (aten.mul.Tensor, "%left", "%w"),
        },
    ),
    "a write through a detached view": (
        ("unknown", True),
        {
            "d": (aten.detach.default, "%right"),
            "a": (aten.zero_.default, "%d"),
            "b": (aten.mul.Tensor, "%left", "%w"),
        },
    ),
    "a product with what follows from a parameter": (
        ("unknown", True),
        {"v": (aten.neg.default, "%w"), "a": CLEAR, "b": (aten.mul.Tensor, "%left", "%v")},
    ),
    "a product with a detached parameter": (
        ("proved", False),
        {"v": (aten.detach.default, "%w"), "a": CLEAR, "b": (aten.mul.Tensor, "%left", "%v")},
    ),
    "a product with a parameter's data": (
        ("proved", False),
        {"v": (getattr, "%w", "data"), "a": CLEAR, "b": (aten.mul.Tensor, "%left", "%v")},
    ),
    "a product with what has a parameter's shape": (
        ("proved", False),
        {"v": (aten.ones_like.default, "%w"), "a": CLEAR, "b": (aten.mul.Tensor, "%left", "%v")},
    ),
    "a product with a parameter that the graph makes": (
        ("unknown", True),
        {
            "v": (torch.ones, 2, {"requires_grad": True}),
            "a": CLEAR,
            "b": (aten.mul.Tensor, "%left", "%v"),
        },
    ),
    "two writes that autograd does not record": (
        ("proved", False),
        {"a": CLEAR, "b": (aten.neg_.default, "%left"), "c": (aten.mul.Tensor, "%left", "%w")},
    ),
    "a view, which tells its source of the new history": (
        ("unknown", True),
        {"a": GRAFT, "b": (aten.view.default, "%left", [2, 1]), "c": (aten.exp_.default, "%left")},
    ),
    "an index into a tensor, which is a view too": (
        ("unknown", True),
        {"a": GRAFT, "b": (operator.getitem, "%left", 0), "c": (aten.exp_.default, "%left")},
    ),
    "a split": (
        ("unknown", True),
        {
            "g": GRAFT,
            "a": CLEAR,
            "b": (aten.split.Tensor, "%left", 1),
            "piece": (operator.getitem, "%b", 0),
            "c": (aten.neg.default, "%piece"),
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_moving_a_write_below_a_node_on_other_bytes(case):
    expected, nodes = CASES[case]
    module = halves(**nodes, returns="c" if "c" in nodes else "b")
    report, differs = judged(module, "a", below="b", inputs=trained)
    assert (report.verdict, differs) == expected


@pytest.mark.parametrize(
    ("switch", "inputs"),
    [
        (torch.Tensor.requires_grad_, frozen),
        (torch.Tensor.detach_, trained),
        (aten.detach_.default, trained),
    ],
)
def test_a_change_of_requires_grad_keeps_its_place(switch, inputs):
    module = halves(inputs, a=(switch, "%w"), b=(aten.neg.default, "%w"), returns="b")
    report, differs = judged(module, "a", below="b", inputs=inputs)
    assert (report.verdict, differs) == ("unknown", True)
    assert "what autograd records after a" in reason(report)
    assert verify(module).verdict == "proved"


def test_requires_grad_starts_a_history():
    start = (torch.Tensor.requires_grad_, "%w")
    module = halves(frozen, s=start, a=CLEAR, b=(aten.mul.Tensor, "%left", "%w"), returns="b")
    report, differs = judged(module, "a", below="b", inputs=frozen)
    assert (report.verdict, differs) == ("unknown", True)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"b": (aten.mul.Tensor, "%left", "%w")}, "unknown"),
        ({"b": (aten.neg.default, "%left")}, "proved"),
        ({"g": GRAFT, "b": (aten.view.default, "%left", [2, 1])}, "proved"),
        ({"g": GRAFT, "b": (aten.split.Tensor, "%left", 1)}, "unknown"),
        ({"g": GRAFT, "b": reduce("%left")}, "proved"),
        ({"g": GRAFT, "b": reduce_in_place("%left")}, "unknown"),
    ],
)
def test_a_transfer_in_place_raises_the_counter_until_its_wait(nodes, expected):
    *first, last = nodes.items()
    before = own_halves(**dict(first), y=reduce_in_place("%right"), a=wait("%y"), **dict([last]))
    assert outcome(check(moved(before, "a", below="b"), before)) == expected


def test_unpacking_the_results_of_a_transfer_in_flight_is_no_use_of_them():
    module = halves(
        g=GRAFT,
        y=(torch.ops._c10d_functional.all_reduce_coalesced_.default, ["%left"], "sum", "0"),
        first=(operator.getitem, "%y", 0),
        a=wait("%first"),
        b=(aten.split.Tensor, "%a", 1),
    )
    assert verify(module).verdict == "proved"


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(4))

    def forward(self, x):
        return x * self.w


@pytest.mark.parametrize("leaf", [False, True])
def test_freezing_an_attribute_is_a_change(leaf):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4) if leaf else Scale())
    module = fx.symbolic_trace(model)
    before = snapshot(module)
    assert verify(module, against=before).verdict == "proved"
    module.requires_grad_(False)
    assert (before(torch.ones(4)).requires_grad, module(torch.ones(4)).requires_grad) == (
        True,
        False,
    )
    assert outcome(verify(module, against=before)) == "changed-task"


def test_freezing_a_parameter_of_an_archive_is_a_change(tmp_path):
    for name, trains in (("before", True), ("after", False)):
        program = torch.export.export(Scale().requires_grad_(trains), (torch.ones(4),))
        torch.export.save(program, tmp_path / f"{name}.pt2")
    [finding] = verify(tmp_path / "after.pt2", against=tmp_path / "before.pt2").findings
    assert (finding.code, finding.tasks) == ("changed-task", ["p_w"])


def test_a_snapshot_of_a_computed_attribute_still_requires_gradients():
    module = graph(attributes={"p": torch.ones(2, requires_grad=True) * 2})
    assert verify(module, against=snapshot(module)).verdict == "proved"


@pytest.mark.parametrize(("trains", "expected"), [(True, "unknown"), (False, "proved")])
def test_the_parameters_of_a_called_module_count(trains, expected):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(2, 2).requires_grad_(trains)

        def forward(self, x):
            flat = x.neg()
            left, right = flat[:2], flat[2:]
            right.zero_()
            return self.linear(left)

    module = fx.symbolic_trace(Net())
    mode = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
    FakeTensorProp(module, mode).propagate(torch.ones(4))
    node(module, "x").meta["tensor_meta"] = None  # As a tracer would, vouch for the flag of x.
    report, differs = judged(module, "zero_", below="linear", inputs=lambda: (torch.ones(4),))
    assert (report.verdict, differs) == (expected, trains)


def test_the_graphs_of_aot_autograd_run_with_autograd_off():
    module = TRACERS["fake"](clear_then_scale, trained())
    for each in module.graph.find_nodes(op="placeholder"):
        each.meta["desc"] = "an input"
    assert verify(moved(module, "zero_", below="mul"), against=module).verdict == "proved"


STEPS = {
    "clear": CLEAR,
    "graft": GRAFT,
    "grow": (aten.exp_.default, "%left"),
    "scale": (aten.mul.Tensor, "%left", "%w"),
    "square": (aten.mul.Tensor, "%right", "%right"),
    "flip": (aten.neg.default, "%left"),
    "look": (aten.view.default, "%left", [1, 2]),
    "part": (aten.detach.default, "%left"),
    "blank": (aten.zeros_like.default, "%left"),
    "cut": (aten.unbind.int, "%left"),
    "stop": (torch._C._set_grad_enabled, False),
    "thaw": (torch.Tensor.requires_grad_, "%flat"),
}


@pytest.mark.usefixtures("no_copies")
def test_each_proved_swap_among_three_steps_has_the_same_gradients():
    triples = list(itertools.permutations(STEPS, 3))
    random.Random(0).shuffle(triples)
    proved = wrong = 0
    for names in sampled(triples, every=12):
        before = halves(**{name: STEPS[name] for name in names}, returns=" ".join(names))
        *views, a, b, c = order(before).split()
        for swapped in ((b, a, c), (a, c, b)):
            after = reordered(before, " ".join([*views, *swapped]))
            runs = []
            for module in (before, after):
                with torch.enable_grad():
                    runs.append(observed(module, trained))
            if check(after, before, engine="graph"):
                proved += 1
                assert runs[0] == runs[1], (names, swapped)
            wrong += runs[0] != runs[1]
    assert min(proved, wrong) > 20


def test_an_input_that_may_share_a_written_one_may_get_its_history():
    def step(flat, part, w):
        flat.add_(w)
        scratch = torch.ones(4)
        left, right = scratch[:2], scratch[2:]
        right.zero_()
        return left * part

    def inputs():
        flat = torch.ones(2)
        return flat, flat[:], trained()[1]

    report, differs = judged(make_fx(step)(*inputs()), "zero_", below="mul", inputs=inputs)
    assert (report.verdict, differs) == ("unknown", True)


def test_a_view_gets_its_bases_later_flag_only_if_a_write_came_after_it():
    def step(flat, w):
        flat[2:].zero_()
        left = flat[:2]
        flat.requires_grad_()
        return left

    gm = fx.symbolic_trace(step)
    FakeTensorProp(gm).propagate(*frozen())
    report, differs = judged(gm, "zero_", below="getitem_1", inputs=frozen)
    assert (report.verdict, differs) == ("unknown", True)


@pytest.mark.parametrize(("last", "verdict"), [("requires_grad_", "unknown"), ("sin", "proved")])
def test_a_transfer_counts_as_such_a_write_to_its_new_result(last, verdict):
    def step(flat, w):
        total = torch.ops._c10d_functional.all_reduce(flat, "sum", "0")
        torch.ops._c10d_functional.wait_tensor(total)
        return total[:2], getattr(total, last)()

    gm = fx.symbolic_trace(step)
    FakeTensorProp(gm).propagate(*frozen())
    assert verify(moved(gm, "wait_tensor", below="getitem"), against=gm).verdict == verdict


@pytest.mark.parametrize("split", ["unbind", "chunk"])
@pytest.mark.parametrize(("inputs", "verdict"), [(trained, "unknown"), (frozen, "proved")])
def test_the_pieces_of_a_new_result_are_taken_after_its_transfer(split, inputs, verdict):
    def step(flat, w):
        total = torch.ops._c10d_functional.all_reduce(w, "sum", "0")
        torch.ops._c10d_functional.wait_tensor(total)
        return (total.unbind() if split == "unbind" else total.chunk(2))[0]

    gm = make_fx(step, tracing_mode="fake")(*inputs())
    assert verify(gm).verdict == "proved"
    assert verify(moved(gm, "wait_tensor", below="getitem"), against=gm).verdict == verdict


@pytest.mark.parametrize(
    ("finish", "expected"),
    [
        (lambda view, w: view * w, ("unknown", True)),
        (lambda view, w: view, ("unknown", True)),
        (lambda view, w: view.detach() * w, ("proved", False)),
    ],
)
def test_a_view_that_outlasts_no_grad_keeps_its_order_with_a_write(finish, expected):
    def step(flat, w):
        y = flat[:2] * w
        with torch.no_grad():
            y[1:].add_(1)
            view = y[:1]
        return finish(view, w)

    gm = dynamo_graph(step, *trained())
    report, differs = judged(gm, "add_", below="view", inputs=trained)
    assert (report.verdict, differs) == expected


def test_fake_tensor_prop_does_not_show_which_inputs_are_trained():
    gm = fx.symbolic_trace(clear_then_scale)
    FakeTensorProp(gm).propagate(*trained())
    report, differs = judged(gm, "zero_", below="mul", inputs=trained)
    assert (report.verdict, differs) == ("unknown", True)

    FakeTensorProp(gm).propagate(torch.arange(4), torch.arange(2))
    assert verify(moved(gm, "zero_", below="mul"), against=gm).verdict == "proved"


def mystery(*tensors):
    return torch.ones(2)


def own_product(x, y):
    return x * y


def clearing_late(module):
    return outcome(check(moved(module, "a", below="b"), module, engine="graph"))


@pytest.mark.parametrize(
    ("call", "traced", "expected"),
    [
        ((torch.ones, 2, {"dtype": torch.float32}), False, "proved"),
        ((mystery, "%w"), False, "unknown"),
        ((mystery, "%w"), True, "proved"),
    ],
)
def test_only_an_unknown_call_with_no_traced_value_may_start_a_history(call, traced, expected):
    module = halves(frozen, v=call, a=CLEAR, b=(aten.mul.Tensor, "%left", "%v"))
    if traced:
        node(module, "v").meta["val"] = torch.ones(2)
    assert clearing_late(module) == expected


def test_an_unknown_call_may_give_its_argument_a_history():
    product = (aten.mul.Tensor, "%left", "%y")
    module = halves(y=(aten.ones.default, [2]), m=(mystery, "%y", "%w"), a=CLEAR, b=product)
    assert clearing_late(module) == "unknown"


@pytest.mark.parametrize(
    ("call", "expected"),
    [((aten.mul.Tensor,), "proved"), ((own_product,), "unknown"), ((wrap, "%f"), "unknown")],
)
def test_a_call_that_is_not_seen_into_may_switch_gradients_on_again(call, expected):
    declare_effects(own_product)
    body = graph(a=(aten.mul.Tensor, "%x", "%z"), returns="a")
    nodes = {"off": STEPS["stop"], "a": CLEAR, "b": (*call, "%left", "%w")}
    assert clearing_late(halves(attributes={"f": body}, **nodes)) == expected


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ([], "unknown"),
        ([(torch.amp.autocast_mode._enter_autocast, "cpu")], "unknown"),
        ([STEPS["stop"], (torch.amp.autocast_mode._enter_autocast, "cpu")], "proved"),
        ([STEPS["stop"], (torch._C._set_grad_enabled, True)], "unknown"),
        ([STEPS["stop"], (mystery,)], "unknown"),
    ],
)
def test_gradients_are_off_until_a_switch_that_may_concern_them(switches, expected):
    nodes = {f"switch{at}": each for at, each in enumerate(switches)}
    assert clearing_late(halves(**nodes, a=CLEAR, b=STEPS["scale"])) == expected


@pytest.mark.parametrize(("trains", "expected"), [(True, "unknown"), (False, "proved")])
def test_a_called_modules_parameters_alone_start_a_history(trains, expected):
    module = halves(frozen, a=CLEAR, b=(aten.neg.default, "%left"))
    module.linear = torch.nn.Linear(2, 2).requires_grad_(trains)
    node(module, "b").op, node(module, "b").target = "call_module", "linear"
    assert clearing_late(module) == expected
    assert any("backward" in line for line in check(module, engine="graph").assumptions) == trains


@pytest.mark.parametrize(
    ("taken", "switched", "expected"),
    [(aten.alias, True, "unknown"), (aten.neg, True, "proved"), (aten.alias, False, "proved")],
)
def test_a_view_taken_with_gradients_off_minds_the_counter(taken, switched, expected):
    first = {"v": (taken.default, "%left")}
    if switched:
        first = {"off": STEPS["stop"], **first, "on": (torch._C._set_grad_enabled, True)}
    transfer = {"y": reduce_in_place("%right"), "a": wait("%y")}
    assert clearing_late(own_halves(**first, g=GRAFT, **transfer, b=STEPS["look"])) == expected


@pytest.mark.parametrize("writes_another", [False, True])
def test_inputs_that_may_share_get_no_history_while_none_is_written(writes_another):
    def step(flat, part, w):
        if writes_another:
            torch.ones(2).add_(w)
        scratch = torch.ones(4)
        left, right = scratch[:2], scratch[2:]
        right.zero_()
        return left * part

    module = make_fx(step)(torch.ones(2), torch.ones(2), trained()[1])
    assert check(moved(module, "zero_", below="mul"), module, engine="graph")


@pytest.mark.parametrize("mode", ["fake", "real"])
@pytest.mark.parametrize("take", [lambda t: t.split(2)[0], torch.no_grad()(lambda t: t[:2])])
def test_an_input_may_be_a_view_that_autograd_refuses_after_a_write(take, mode):
    def inputs():
        base = torch.ones(4, requires_grad=True) * 2
        return take(base), base.detach()[2:]

    module = make_fx(lambda left, right: (left.view(2, 1), right.zero_()), tracing_mode=mode)
    before = module(*inputs())
    after = moved(before, "view", below="zero_")
    before(*inputs())
    with pytest.raises(RuntimeError, match="has been modified inplace"):
        after(*inputs())
    assert verify(after, against=before).verdict == "unknown"


def test_a_view_of_a_parameter_minds_the_counter_though_nothing_is_recorded():
    module = graph(
        attributes={"p": torch.ones(4)},
        off=STEPS["stop"],
        right=(aten.slice.Tensor, "%p", 0, 2, 4),
        a=CLEAR,
        b=(aten.slice.Tensor, "%p", 0, 0, 2),
        returns="b",
    )
    node(module, "off").append(node(module, "p"))
    assert clearing_late(module) == "proved"
    module.p.requires_grad_()
    assert clearing_late(module) == "unknown"


def test_a_view_outlasts_no_grad_through_a_call_that_returns_it():
    def step(flat, w):
        y = flat[:2] * w
        with torch.no_grad():
            y[1:].add_(1)
            view = y[:1]
            same = view.contiguous()
        return same * w

    report, differs = judged(dynamo_graph(step, *trained()), "add_", below="view", inputs=trained)
    assert (report.verdict, differs) == ("unknown", True)


def test_a_wait_that_copies_the_results_raises_the_counter_of_each():
    module = halves(
        c=(c10d.reduce_scatter_tensor_coalesced.default, ["%left", "%right"], "sum", 1, "0"),
        first=(operator.getitem, "%c", 0),
        second=(operator.getitem, "%c", 1),
        u=wait("%first"),
        product=(aten.mul.Tensor, "%u", "%w"),
        v=wait("%second"),
    )
    *_, last_wait, _ = footprints(read_graph(module))
    raised = [place.buffer for place, mode in last_wait.accesses if mode == Mode.ACCUMULATE]
    assert raised == [VERSION + "c[0]"]


def test_a_view_of_the_graphs_own_tensor_keeps_its_order_with_a_change_of_history():
    _, nodes = CASES["a view, which tells its source of the new history"]
    assert clearing_late(own_halves(**nodes, returns="c")) == "unknown"


def test_an_input_minds_the_counter_beside_a_split_of_another_tensor():
    transfer = {"y": reduce_in_place("%right"), "a": wait("%y")}
    module = halves(g=GRAFT, s=(aten.split.Tensor, "%w", 1), **transfer, b=STEPS["look"])
    assert clearing_late(module) == "unknown"


def test_unpacking_a_batch_in_flight_is_no_use_of_its_tensors():
    module = halves(g=GRAFT, **batch("y", ("r", "irecv", 1, "%left")), a=wait("%r"))
    assert check(module, engine="graph").claim("race-free").verdict == "proved"


def test_an_unknown_call_that_autograd_may_record_is_differentiable():
    *_, call, _ = footprints(read_graph(halves(m=(mystery, "%w"))))
    assert call.effects.differentiable
