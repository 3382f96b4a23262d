"""Calls whose effects are not those that their name or their schema suggests."""

import operator

import pytest
import torch
from torch import fx
from torch._inductor import inductor_prims
from torch._subclasses.functional_tensor import dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from schedproof import declare_effects, snapshot, verify
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_in, effects_of
from tests.support.fx import (
    aten,
    check,
    graph,
    node,
    outcome,
    reduce,
    reduce_in_place,
    reordered,
    wait,
)
from tests.support.runs import judged, moved, reason


class Noisy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs or {})
        return result + torch.rand(()) if function in (torch.sin, torch.cos) else result


class Tagged(torch.nn.Parameter):
    label = "changes no operator"


def noisy():
    return (torch.zeros(2).as_subclass(Noisy),)


@pytest.mark.parametrize("through", [lambda x: x, torch.neg])
def test_an_operator_on_a_subclass_is_unknown(through):
    module = fx.symbolic_trace(lambda x: (torch.sin(y := through(x)), torch.cos(y)))
    node(module, "x").meta["val"] = noisy()[0]
    report, differs = judged(module, "sin", below="cos", inputs=noisy)
    assert (report.verdict, differs) == ("unknown", True)
    assert " on a Noisy, whose effects are not known" in reason(report)


def test_a_subclass_that_no_graph_shows_is_a_printed_assumption():
    report = verify(fx.symbolic_trace(lambda x: x.sin()))
    assert any("is of a subclass, only if" in line for line in report.assumptions)


@pytest.mark.parametrize(
    ("value", "call", "expected"),
    [
        (noisy()[0], (torch.neg, "%x"), "unknown"),
        (noisy()[0], reduce("%x"), "unknown"),
        (noisy()[0], wait("%x"), "proved"),
        (noisy()[0], (getattr, "%x", "shape"), "proved"),
        (list(noisy()), (operator.getitem, "%x", 0), "proved"),
        (list(noisy()), (torch.cat, "%x"), "unknown"),
        (Tagged(torch.ones(2)), (torch.neg, "%x"), "proved"),
    ],
)
def test_what_may_communicate_on_a_subclass(value, call, expected):
    assert outcome(check(graph(inputs={"x": value}, a=call, returns="x"))) == expected


def test_inductors_draws_use_the_generator_unless_they_are_compiled():
    module = graph(
        seed=(inductor_prims.seed, torch.device("cpu")),
        a=(inductor_prims.random, [2], "%seed", "rand"),
        b=(inductor_prims.randint, 0, 99, [2], "%seed"),
        returns="a b",
    )
    report, differs = judged(module, "a", below="b", inputs=lambda: (None, None))
    assert (report.verdict, differs) == ("unknown", True)
    assert "whether Inductor compiles" in reason(report)


def pair():
    return torch.ones(4, 4), torch.zeros(4, 4)


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        ((functional.normalize, "%x", 2, 0, 1e-12, "%z"), "refuted"),
        ((functional.normalize, "%x", {"out": "%z"}), "refuted"),
        ((torch.tensordot, "%x", "%x", 1, "%z"), "refuted"),
        ((functional.normalize, "%x", 2, 0, 1e-12, None), "proved"),
        ((functional.normalize, "%x", {"out": None}), "proved"),
    ],
)
def test_out_is_written_whether_it_is_given_by_position_or_by_keyword(call, verdict):
    module = graph(a=(aten.sum.default, "%z"), b=call, returns="a")
    report, differs = judged(module, "a", below="b", inputs=pair)
    assert (report.verdict, differs) == (verdict, verdict == "refuted")


@torch.library.custom_op("node_effects::tick", mutates_args=["out"])
def tick(out: torch.Tensor, count: torch.Tensor) -> None:
    out.add_(1)
    count.data.add_(1)


@pytest.mark.parametrize("read", [0, 1])
@pytest.mark.parametrize("second_version", [False, True])
def test_a_functionalized_operator_still_writes_what_its_schema_leaves_out(read, second_version):
    def step(*tensors):
        total = tensors[read].sum()
        tick(*tensors)
        return total, tensors[0] + 0

    declare_effects(tick, writes=["count"])
    with torch._inductor.config.patch(enable_auto_functionalized_v2=second_version):
        module = make_fx(dispatch_functionalize(step), tracing_mode="fake")(*pair())
    call = "auto_functionalized_v2" if second_version else "auto_functionalized"
    report, differs = judged(module, "sum_1", below=call, inputs=pair)
    assert (report.verdict, differs) == (("refuted", True) if read else ("proved", False))
    assert any("node_effects.tick.default does is declared" in line for line in report.assumptions)


def twice(x):
    made = x + 1
    return made, made


def itself(x):
    return x, x + 1


def two_new(x):
    return x + 1, x + 1


@pytest.mark.parametrize(
    ("function", "read", "verdict"),
    [(twice, "%second", "unknown"), (itself, "%x", "unknown"), (two_new, "%second", "proved")],
)
def test_sharing_that_the_trace_shows_counts_though_it_was_not_declared(function, read, verdict):
    declare_effects(function)
    module = graph(
        both=(function, "%x"),
        first=(operator.getitem, "%both", 0),
        second=(operator.getitem, "%both", 1),
        a=(aten.neg_.default, "%first"),
        b=(aten.sum.default, read),
        returns="b",
    )
    node(module, "both").meta["val"] = function(node(module, "x").meta["val"])
    report, differs = judged(module, "a", below="b", inputs=pair)
    assert (report.verdict, differs) == (verdict, verdict == "unknown")
    assert differs == ("declare the aliases of" in reason(report))
    assert any(f"{function.__name__} does is declared" in line for line in report.assumptions)


def test_a_result_that_may_alias_an_empty_view_has_bytes_of_its_own():
    def step(x, z):
        product = torch.einsum("ti,tj->ij", x[4:4], x[4:4])
        return product.sum(), product.add_(1)

    module = make_fx(step, tracing_mode="fake", pre_dispatch=True)(*pair())
    report, differs = judged(module, "sum_1", below="add_", inputs=pair)
    assert (report.verdict, differs) == ("refuted", True)


STALE = {
    "an operator": ((aten.slice.Tensor, "%x", 0, 0, 3), lambda x: x[:2]),
    "keywords": ((aten.slice.Tensor, "%x", {"start": 0, "end": 3}), lambda x: x[:2]),
    "an index": ((operator.getitem, "%x", (slice(3), ...)), lambda x: x[:2]),
    "a row": ((operator.getitem, "%x", 2), lambda x: x[1]),
    "a function": ((torch.select, "%x", 0, 2), lambda x: x[1]),
    "strides": ((torch.select, "%x", 1, 0), lambda x: x[0]),
}


@pytest.mark.parametrize("case", STALE)
def test_a_view_whose_meta_is_stale_may_lie_anywhere_in_its_base(case):
    call, stale = STALE[case]
    rest = (aten.slice.Tensor, "%x", 0, 2, 4)
    module = graph(
        v=call, u=rest, a=(aten.neg_.default, "%v"), b=(aten.sum.default, "%u"), returns="b"
    )
    node(module, "v").meta["val"] = stale(node(module, "x").meta["val"])
    report, differs = judged(module, "a", below="b", inputs=pair)
    assert (report.verdict, differs) == ("unknown", True)
    assert "its arguments and its meta['val'] disagree" in reason(report)


@pytest.mark.parametrize(("rows", "verdict"), [(4, "refuted"), (8, "unknown")])
@pytest.mark.parametrize("base", [(aten.neg.default, "%x"), (aten.ones.default, [4, 4])])
def test_a_base_whose_size_is_stale_misplaces_no_view_of_it(base, rows, verdict):
    module = graph(
        y=base,
        v=(aten.slice.Tensor, "%y", 0, -2),
        same=(aten.neg_.default, "%v"),
        u=(aten.slice.Tensor, "%y", 0, 2, 4),
        a=(aten.neg_.default, "%same"),
        b=(aten.sum.default, "%u"),
        returns="b",
    )
    y = torch.ones(rows, 4)
    for name, value in {"y": y, "v": y[-2:], "same": y[-2:], "u": y[2:4]}.items():
        node(module, name).meta["val"] = value
    report, differs = judged(module, "a", below="b", inputs=pair)
    assert (report.verdict, differs) == (verdict, True)
    assert ("the layout of y, since it is traced as" in reason(report)) == (rows == 8)


def test_a_stale_transpose_misplaces_no_view_of_it():
    module = graph(
        t=(aten.t.default, "%x"),
        v=(aten.slice.Tensor, "%t", 0, 0, 2),
        u=(aten.slice.Tensor, "%x", 0, 2, 4),
        a=(aten.neg_.default, "%v"),
        b=(aten.sum.default, "%u"),
    )
    x = node(module, "x").meta["val"]
    node(module, "t").meta["val"], node(module, "v").meta["val"] = x[:], x[:2]
    assert outcome(check(reordered(module, "t v u b a"), module)) == "unknown"


def test_a_report_on_called_modules_assumes_their_mode():
    module = fx.symbolic_trace(torch.nn.Sequential(torch.nn.Dropout(), torch.nn.ReLU()))
    report = verify(moved(module, "_1", below="_0"), against=snapshot(module))
    assert "modules stay in training or evaluation mode, and get no hooks" in report.assumptions


def point_at(one, other):
    one.set_(other)
    return 0


def test_an_unknown_function_that_returns_a_number_may_have_joined_its_arguments():
    nodes = {"a": (aten.neg_.default, "%x"), "b": (aten.sum.default, "%z")}
    module = graph(joined=(point_at, "%x", "%z"), **nodes, returns="b")
    node(module, "joined").meta["val"] = 0
    report, differs = judged(module, "a", below="b", inputs=lambda: pair()[::-1])
    assert (report.verdict, differs) == ("unknown", True)


def on_a_subclass(call, traced=None):
    """The effects of a call on the subclass `x`, and those that it has on a plain tensor."""
    module = graph(inputs={"x": torch.ones(1), "xs": [torch.zeros(1, dtype=torch.long)]}, a=call)
    node(module, "x").meta["val"] = noisy()[0]
    if traced is not None:
        node(module, "a").meta["val"] = traced
    records = read_graph(module)
    return effects_in(records)["a"], effects_of(records[-2])


@pytest.mark.parametrize(
    ("call", "traced"),
    [
        ((aten._local_scalar_dense.default, "%x"), 1.0),
        ((operator.getitem, "%x", 0), None),
        ((operator.getitem, "%x", "%xs"), None),
    ],
)
def test_a_number_or_an_element_of_a_subclass_runs_its_code(call, traced):
    effects, plain = on_a_subclass(call, traced)
    assert (effects.opaque, effects.subclass, plain.opaque) == (True, "Noisy", False)


def test_a_launch_on_a_subclass_stays_a_launch_that_is_not_modelled():
    effects, plain = on_a_subclass(reduce("%x"))
    assert effects == plain._replace(unmodelled=True, subclass="Noisy")


@pytest.mark.parametrize("communicates", [None, "collective"])
def test_a_declaration_holds_for_a_subclass_too(communicates):
    def mine(x):
        raise NotImplementedError

    declare_effects(mine, communicates=communicates)
    effects, plain = on_a_subclass((mine, "%x"))
    assert effects == plain


def test_a_draw_that_may_be_compiled_away_is_doubted_and_not_refuted():
    before = graph(a=(inductor_prims.random, [4], "%x", "rand"), b=(aten.rand.default, [4]))
    claim = check(reordered(before, "b a"), before).claim("dependencies")
    assert claim.reason.startswith("it depends on whether Inductor compiles a")


def test_a_reshape_of_a_collectives_result_reads_nothing_in_flight():
    def race_free(launch):
        flat = (aten.reshape.default, "%r", [16])
        module = graph(r=launch, v=flat, w=wait("%r"), n=(aten.neg.default, "%v"), returns="n")
        return check(module).claim("race-free").verdict

    assert race_free(reduce("%x")) == "proved"
    assert race_free(reduce_in_place("%x")) != "proved"  # Other strides would make it a copy.


@pytest.mark.parametrize(
    ("more", "is_declared", "reads"),
    [
        ({}, False, False),
        ({"turn": (aten.t_.default, "%r")}, False, True),
        ({"anything": (print, "%r")}, False, True),
        ({}, True, True),
    ],
)
def test_that_reshape_reads_if_strides_may_change_or_its_user_says_so(
    monkeypatch, more, is_declared, reads
):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})
    if is_declared:
        declare_effects(aten.reshape.default)
    module = graph(r=reduce("%x"), **more, v=(aten.reshape.default, "%r", [16]))
    assert effects_in(read_graph(module))["v"].reads == reads
