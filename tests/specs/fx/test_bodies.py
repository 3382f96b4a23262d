"""Which bodies get a check of their own, and what their callers tell that check."""

import pytest
import torch
from torch._higher_order_ops.wrap import wrap
from torch.testing._internal.two_tensor import TwoTensor

from schedproof import snapshot
from schedproof.specs.fx.bodies import bodies_to_check
from schedproof.specs.fx.live import read_graph
from tests.support.fx import aten, graph, node, reduce, reordered, wait

NEG, BUMP, READ = (aten.neg.default, "%x"), (aten.neg_.default, "%x"), (aten.abs.default, "%z")
BODY = graph(a=NEG, b=READ)
SWAPPED = reordered(BODY, "b a")


def calling(body, *operands, given=None, **nodes):
    inputs = {"x": torch.ones(4, 4), "z": torch.ones(4, 4)} | (given or {})
    run = (wrap, "%f", *(operands or ("%x", "%z")))
    return read_graph(graph(inputs=inputs, attributes={"f": body}, **nodes, run=run))


def body_of(new, old=None):
    [body] = bodies_to_check(new, old, apart=True)
    return body


def told(nodes, fact):
    return [each.name for each in nodes if getattr(each, fact)]


def test_plain_operands_are_apart_and_tell_nothing():
    body = body_of(calling(SWAPPED), calling(BODY))
    assert (body.apart, body.wrapped) == (True, False)
    assert told(body.nodes, "requires_grad") == told(body.nodes, "unsettled") == []


@pytest.mark.parametrize("side", ["new", "old"])
def test_what_either_caller_shows_counts(side):
    def found(*operands, **options):
        if side == "new":
            return body_of(calling(SWAPPED, *operands, **options), calling(BODY))
        return body_of(calling(SWAPPED), calling(BODY, *operands, **options))

    assert not found("%x", "%x").apart
    assert found(given={"x": TwoTensor(torch.ones(4, 4), torch.ones(4, 4))}).wrapped
    trained = found(given={"x": torch.ones(4, 4, requires_grad=True)})
    assert told(trained.nodes, "requires_grad") == ["x", "z"]
    unsettled = found("%y", "%z", y=(aten.nonzero.default, "%x"))
    assert told(unsettled.baseline, "unsettled") == ["x", "z"]


def test_an_attribute_of_either_body_may_be_an_operand():
    holding = calling(graph(attributes={"w": torch.ones(1)}, a=NEG))
    assert not body_of(holding, calling(BODY)).apart
    assert not body_of(calling(BODY), holding).apart


@pytest.mark.parametrize(
    ("traced", "given", "apart"),
    [
        (torch.ones(4, 4), torch.ones(3, 4), False),
        (torch.ones(2, 2), torch.ones(2, 2).t(), False),
        (torch.ones(1, 4), torch.ones(4, 1).t(), True),
        (torch.ones(4, 4), 3, True),
    ],
)
def test_an_operand_must_be_laid_out_as_the_body_was_traced(traced, given, apart):
    body = graph(inputs={"x": traced, "z": torch.ones(4, 4)}, a=NEG, b=READ)
    new, old = (calling(each, given={"x": given}) for each in (reordered(body, "b a"), body))
    assert body_of(new, old).apart == apart


def tangled(new, old=None, *operands, **options):
    operands = operands or ("%x", "%x")
    sides = (each and calling(each, *operands, **options) for each in (new, old))
    return body_of(*sides).tangled()


def test_readers_commute_unless_an_operand_is_of_a_subclass():
    assert tangled(SWAPPED, BODY) is None
    wrapped = {"x": TwoTensor(torch.ones(4, 4), torch.ones(4, 4))}
    assert tangled(SWAPPED, BODY, "%x", "%z", given=wrapped) == "b"


def test_a_write_is_in_doubt_beside_a_launch_or_where_it_has_moved():
    assert tangled(graph(y=reduce("%z"), a=BUMP, w=wait("%y"))) == "a"
    body = graph(a=BUMP, b=READ, c=(aten.ones.default, [1]))
    assert tangled(reordered(body, "c a b"), body) is None
    assert tangled(graph(n=NEG, a=BUMP, b=READ), body) is None


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ((aten.t_.default, "%x"), "b"),
        (wait("%x"), "b"),
        ((print, 1), "b"),
        ((aten.neg_.default, "%own"), None),
        ((aten.add_.Tensor, "%own", "%x"), None),
        ((aten.add_.Tensor, "%x", "%own"), "b"),
    ],
)
def test_what_counts_as_a_change_of_memory_from_outside(change, expected):
    body = graph(own=(aten.ones.default, [4, 4]), a=change, b=READ)
    assert tangled(reordered(body, "own b a"), body) == expected


@pytest.mark.parametrize("source", ["%w", "%kept"])
def test_an_attribute_or_an_unknown_result_is_memory_from_outside(source):
    nodes = {"kept": (print, 1), "a": (aten.neg_.default, source), "b": READ}
    body = graph(attributes={"w": torch.ones(1)}, **nodes)
    assert tangled(reordered(body, "kept b a"), body) == "b"


def test_a_called_module_uses_its_state():
    body = graph(own=(aten.ones.default, [4, 4]), a=BUMP, b=(aten.neg.default, "%own"))
    assert tangled(reordered(body, "own b a"), body) is None
    body.linear = torch.nn.Linear(4, 4)
    node(body, "b").op, node(body, "b").target = "call_module", "linear"
    swapped = snapshot(body)
    node(swapped, "a").prepend(node(swapped, "b"))
    assert tangled(swapped, body) == "b"


@pytest.mark.parametrize(
    ("nodes", "checked"),
    [({"y": reduce("%x")}, 0), ({"y": reduce("%x"), "a": NEG}, 1), ({"a": NEG, "b": READ}, 0)],
)
def test_an_unchanged_body_is_checked_if_a_call_stands_beside_a_launch(nodes, checked):
    outer = calling(graph(**nodes))
    assert len(list(bodies_to_check(outer, outer, apart=True))) == checked


def test_a_body_in_the_place_of_a_tensor_has_no_baseline():
    old = read_graph(graph(attributes={"f": torch.ones(1)}))
    assert body_of(calling(graph(y=reduce("%x"), a=NEG)), old).baseline is None


def test_what_any_one_of_its_callers_shows_counts():
    def found(value, operand="%y"):
        options = {"given": {"y": value}, "first": (wrap, "%f", operand, "%z")}
        return body_of(calling(SWAPPED, **options), calling(BODY, **options))

    assert not found(torch.ones(4, 4), "%z").apart
    assert found(TwoTensor(torch.ones(4, 4), torch.ones(4, 4))).wrapped
    assert told(found(torch.ones(4, 4, requires_grad=True)).nodes, "requires_grad") == ["x", "z"]


@pytest.mark.parametrize(
    ("arguments", "apart"),
    [
        (("%x", {"z": "%z"}), True),
        (("%x", {"z": "%x"}), False),
        (("%x", "%x"), False),
        (("%short", "%z"), False),
    ],
)
def test_a_submodule_is_handed_the_arguments_of_its_call(arguments, apart):
    def outer(body):
        inputs = {"x": torch.ones(4, 4), "z": torch.ones(4, 4), "short": torch.ones(3, 4)}
        module = graph(inputs=inputs, run=(print, *arguments))
        module.f, node(module, "run").op, node(module, "run").target = body, "call_module", "f"
        return read_graph(module)

    assert body_of(outer(SWAPPED), outer(BODY)).apart == apart


def test_an_input_that_stands_below_a_call_is_matched_with_its_own_operand():
    late = graph(a=(aten.ones.default, [3, 4]), b=READ)
    node(late, "z").prepend(node(late, "a"))
    assert body_of(calling(late), calling(BODY)).apart
    short = {"z": torch.ones(3, 4)}
    assert not body_of(calling(late, given=short), calling(BODY)).apart


def test_views_of_inputs_whose_sharing_is_not_known_are_not_apart():
    views = {f"{name}t": (aten.alias.default, f"%{name}") for name in "xz"}
    new, old = (calling(each, "%xt", "%zt", meta=False, **views) for each in (SWAPPED, BODY))
    assert not body_of(new, old).apart


@pytest.mark.parametrize(("second", "apart"), [(3, True), ("%z", False)])
def test_an_unknown_result_is_apart_only_if_it_is_the_one_tensor(second, apart):
    def outer(body):
        module = graph(y=(print, 1), run=(print, "%y", second))
        module.f, node(module, "run").op, node(module, "run").target = body, "call_module", "f"
        node(module, "y").meta["val"] = torch.ones(4, 4)
        return read_graph(module)

    assert body_of(outer(SWAPPED), outer(BODY)).apart == apart


def test_the_tensors_of_a_list_are_not_known_to_be_apart():
    given = {"x": [torch.ones(4, 4), torch.ones(4, 4)]}
    assert not body_of(calling(SWAPPED, given=given), calling(BODY)).apart


def test_inputs_of_one_family_are_apart_beside_one_of_another():
    given = {"other": torch.ones(2).to_sparse()}
    assert body_of(calling(SWAPPED, given=given), calling(BODY, given=given)).apart


def test_an_unknown_operator_in_either_body_may_reach_an_operand():
    printing = calling(graph(a=(print, "%x")))
    assert not body_of(printing, calling(BODY)).apart
    assert not body_of(calling(BODY), printing).apart
