"""Inductor's `control_deps` is the call that it wraps, below the nodes that it names."""

import operator

import pytest
import torch
from torch._inductor.fx_passes.control_dependencies import preserve_node_ordering

from schedproof import snapshot
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.control_deps import unwrapped
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.records import NodeRecord, Ref
from tests.support.fx import aten, c10d, check, graph, node, outcome, reduce, wait


def pinned(module, **deps):
    module = snapshot(module)
    edges = {
        node(module, name): [node(module, each) for each in above.split()]
        for name, above in deps.items()
    }
    preserve_node_ordering(module.graph, edges)
    module.recompile()
    return module


def record(module, name):
    return next(each for each in read_graph(module) if each.name == name)


def step():
    return graph(
        a=reduce("%x"),
        m=(aten.mm.default, "%z", "%z"),
        c=(aten.cat.default, ["%z", "%m", "%z"], {"dim": 1}),
        w=wait("%a"),
        returns="w c",
    )


@pytest.mark.parametrize("wraps", [1, 2])
def test_a_wrapped_call_is_read_as_it_was(wraps):
    module = step()
    for dep in ("a", "x")[:wraps]:
        module = pinned(module, c=dep)
    wrapped, plain = record(module, "c"), record(step(), "c")
    assert (wrapped.computation(), wrapped.inputs) == (plain.computation(), plain.inputs)
    assert set(wrapped.after) >= set(("a", "x")[:wraps])


def test_a_dependency_may_be_in_flight_but_an_operand_may_not():
    assert outcome(check(pinned(step(), m="a"))) == "proved"
    racy = graph(a=reduce("%x"), n=(aten.neg.default, "%a"), w=wait("%a"))
    assert outcome(check(pinned(racy, n="z"))) == "race"


def test_a_dependency_must_stand_above_its_wrapper():
    assert outcome(check(pinned(step(), m="w"))) == "broken-dependency"


def test_an_edit_inside_the_wrapper_is_a_change():
    before = pinned(step(), m="a")
    after = snapshot(before)
    node(after.subgraph_m, "mm_default").target = aten.mul.Tensor
    assert outcome(check(after, before)) == "changed-task"


def test_a_wrapper_of_two_calls_stays_one():
    module = pinned(step(), m="a")
    body = module.subgraph_m.graph
    with body.inserting_before(body.output_node()):
        body.call_function(aten.neg_.default, (next(iter(body.nodes)),))
    assert record(module, "m").target.endswith("control_deps")


def test_a_batch_may_be_wrapped_and_may_be_a_dependency():
    module = graph(
        n=(aten.neg.default, "%z"),
        b=(c10d.batch_p2p_ops.default, ["isend"], [1], [0], ["%x"], "0"),
        m=(aten.neg.default, "%z"),
        s=(operator.getitem, "%b", 0),
        w=wait("%s"),
    )
    assert outcome(check(pinned(module, b="n", m="b"))) == "proved"
    assert outcome(check(pinned(module, b="m"))) == "broken-dependency"
    assert outcome(check(pinned(module, n="b"))) == "broken-dependency"


def test_the_overlap_pass_keeps_a_wrapper_below_its_dependencies():
    module = graph(m=(aten.mm.default, "%z", "%z"), a=reduce("%x"), w=wait("%a"), returns="w m")
    node(module, "a").meta["val"] = node(module, "w").meta["val"] = torch.ones(4, 4)
    module = pinned(module, a="m")
    before = snapshot(module)
    AutoOverlapPass().run(module, PassConfig(max_memory_growth=None))
    module.graph.lint()
    assert outcome(check(module, before, max_memory_growth=10)) == "proved"


CONTROL_DEPS = "torch.ops.higher_order.control_deps"
INPUT = NodeRecord("p", "placeholder", "p")
CALL = NodeRecord("c", "call_function", "f", (Ref("p"),), inputs=("p",))
OUTPUT = NodeRecord("output", "output", "output", (Ref("c"),))


def unwrapping(*operands, body=(INPUT, CALL, OUTPUT), **fields):
    """A wrapper that depends on `d`, and what it is read as. `g` is a graph, and `w` a weight."""
    args = ((Ref("d"),), Ref("body"), *map(Ref, operands))
    wrapper = NodeRecord("a", "call_function", CONTROL_DEPS, args)
    wrapper = wrapper._replace(inputs=("d", "body", *operands), **fields)
    held = [
        NodeRecord(name, "get_attr", name, body=nodes)
        for name, nodes in {"body": body, "g": (INPUT, OUTPUT), "w": ()}.items()
    ]
    # A graph with no `control_deps` at all would be passed over.
    other = NodeRecord("b", "call_function", CONTROL_DEPS)
    return wrapper, unwrapped([*held, other, wrapper])[-1]


@pytest.mark.parametrize(("operand", "bodies"), [("x", ()), ("w", ()), ("g", ((INPUT, OUTPUT),))])
def test_only_an_operand_that_is_a_graph_is_a_body_of_the_call(operand, bodies):
    _, call = unwrapping(operand, bodies=((INPUT, CALL, OUTPUT),))
    assert (call.target, call.inputs, call.after) == ("f", (operand,), ("d", "body"))
    assert call.bodies == bodies


def test_a_wrapped_call_may_take_an_operand_by_keyword_or_take_none():
    named = CALL._replace(args=(), kwargs={"out": Ref("p")})
    _, call = unwrapping("x", body=(INPUT, named, OUTPUT))
    assert (call.kwargs, call.inputs) == ({"out": Ref("x")}, ("x",))
    _, call = unwrapping(body=(CALL._replace(args=(), inputs=()), OUTPUT))
    assert (call.target, call.inputs) == ("f", ())


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "torch.ops.higher_order.wrap"},
        {"kwargs": {"scale": 2}},
        {"args": ((),)},
        {"args": ((), "body", Ref("x"))},
        {"body": (INPUT._replace(kind="call_function"), CALL, OUTPUT)},
        {"body": (INPUT, CALL._replace(kind="call_method"), OUTPUT)},
        {"body": (INPUT, CALL, OUTPUT._replace(args=(Ref("p"),)))},
        {"body": (INPUT, CALL._replace(inputs=("p", "stray")), OUTPUT)},
    ],
)
def test_any_other_form_stays_as_it_is(fields):
    wrapper, read = unwrapping("x", **fields)
    assert read == wrapper


def test_a_second_call_is_not_taken_for_an_input():
    wrapper, read = unwrapping("x", "z", body=(INPUT, CALL._replace(name="b"), CALL, OUTPUT))
    assert read == wrapper
