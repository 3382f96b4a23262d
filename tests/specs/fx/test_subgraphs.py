"""Higher-order operators have the effects of the graphs that they run."""

import pytest
import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized
from torch._higher_order_ops.wrap import wrap
from torch._inductor.fx_passes.control_dependencies import control_deps

from schedproof.specs.fx.declared import declare_effects
from tests.support.fx import aten, check, graph, outcome, reduce, reordered, wait

BROKEN = "broken-dependency"
READ, DRAW = (aten.neg.default, "%x"), (aten.rand.default, [4])


def body(**nodes):
    """A graph of `x` alone that returns its last node, as it is."""
    module = graph(inputs={"x": torch.ones(4, 4)}, meta=False, **nodes)
    module.graph.output_node().args = (module.graph.output_node().prev,)
    module.recompile()
    return module


def swapped(bodies, **nodes):
    before = graph(attributes=bodies, meta=False, **nodes)
    *rest, a, b = nodes
    return outcome(check(reordered(before, " ".join([*rest, b, a])), before))


@pytest.mark.parametrize(
    ("inside", "other", "expected"),
    [
        ({"n": READ}, READ, "proved"),
        ({"v": (aten.t.default, "%x"), "n": (aten.neg_.default, "%v")}, READ, BROKEN),
        ({"v": READ, "n": (aten.neg_.default, "%v")}, READ, "proved"),
        ({"n": DRAW}, DRAW, BROKEN),
        ({"n": (aten.as_strided_copy.default, "%x", [16], [1], 0)}, READ, "unknown"),
        ({"n": (print, "%x")}, READ, "unknown"),
        ({"y": reduce("%x"), "n": (aten.t.default, "%y")}, DRAW, "unknown"),
    ],
)
@pytest.mark.parametrize(
    "call", [(wrap, "%f", "%x"), (torch.ops.higher_order.cond, "%z", "%g", "%f", ("%x",))]
)
def test_an_operator_does_what_its_body_does(call, inside, other, expected):
    assert swapped({"f": body(**inside), "g": body(n=READ)}, a=call, b=other) == expected


def test_a_body_may_return_a_view_of_its_operand():
    bodies = {"f": body(n=(aten.t.default, "%x"))}
    assert swapped(bodies, v=(wrap, "%f", "%x"), a=(aten.neg_.default, "%v"), b=READ) == BROKEN


@pytest.mark.parametrize(
    ("inside", "expected"), [(READ, "proved"), ((aten.neg_.default, "%x"), "unknown")]
)
def test_a_loop_is_known_if_it_writes_no_input(inside, expected):
    loop = (torch.ops.higher_order.map_impl, "%f", ["%x"], [])
    assert swapped({"f": body(n=inside)}, a=loop, b=READ) == expected


def test_control_deps_around_a_wait_is_that_wait_and_reads_no_dependency():
    def verdict(read):
        module = graph(
            attributes={"f": body(n=wait("%x"))},
            meta=False,
            y=reduce("%x"),
            u=reduce("%z"),
            w=(control_deps, ("%u",), "%f", "%y"),
            a=(aten.neg.default, read),
        )
        return outcome(check(module))

    assert (verdict("%w"), verdict("%u")) == ("proved", "race")


def test_a_functionalized_operator_writes_nothing_once_it_is_declared():
    @torch.library.custom_op("subgraph_test::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x.add_(1)

    call = (auto_functionalized, torch.ops.subgraph_test.bump.default, {"x": "%x"})
    assert swapped({}, a=call, b=READ) == "unknown"
    declare_effects(bump)
    assert swapped({}, a=call, b=READ) == "proved"
