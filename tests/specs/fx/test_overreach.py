"""Attributes with the same elements, in storages that differ elsewhere."""

import pytest
import torch

from schedproof import snapshot
from schedproof.specs.fx.overreach import overreached
from schedproof.specs.fx.records import NodeRecord, Ref
from tests.support.fx import aten, check, graph, outcome, run

FOUR = ([4], [1], 0)
READERS = {
    "a view": ({"b": (aten.as_strided.default, "%p", *FOUR)}, True),
    "a copy": ({"b": (aten.as_strided_copy.default, "%p", *FOUR)}, True),
    "a resize": ({"a": (aten.alias.default, "%p"), "b": (aten.resize_.default, "%a", [4])}, True),
    "through a view": ({"a": (aten.t.default, "%p"), "b": (torch.as_strided, "%a", *FOUR)}, True),
    "through a scatter": (
        {"a": (aten.slice_scatter.default, "%p", "%p"), "b": (torch.as_strided, "%a", *FOUR)},
        True,
    ),
    "its base": ({"a": (getattr, "%p", "_base"), "b": (torch.neg, "%a")}, True),
    "its storage": (
        {"a": (torch.Tensor.untyped_storage, "%p"), "c": (list, "%a"), "b": (torch.tensor, "%c")},
        True,
    ),
    "of a new tensor": (
        {"a": (aten.repeat.default, "%p", [2]), "b": (torch.as_strided, "%a", *FOUR)},
        False,
    ),
    "nothing": ({"b": (aten.neg.default, "%p")}, False),
}


@pytest.mark.parametrize("reader", READERS)
def test_the_rest_of_an_attributes_storage_counts_where_it_can_be_read(reader):
    nodes, matters = READERS[reader]
    after, before = (
        graph(attributes={"p": torch.tensor([1.0, 1, rest, rest])[:2]}, **nodes, returns="b")
        for rest in (2, 3)
    )
    assert outcome(check(after, before)) == ("changed-task" if matters else "proved")
    assert outcome(check(after, snapshot(after))) == "proved"
    assert torch.equal(*run(after), *run(before)) != matters


def test_so_does_its_place_in_that_storage():
    flat = torch.tensor([1.0, 2, 1])
    after, before = (
        graph(attributes={"p": part}, b=(aten.as_strided.default, "%p", [1], [1], 1))
        for part in (flat[:1], flat[2:])
    )
    assert outcome(check(after, before)) == "changed-task"


P = NodeRecord("p", "get_attr", "p")


def call(name, kind, target, source, **fields):
    return NodeRecord(name, kind, target, (Ref(source), *FOUR), inputs=(source,), **fields)


def test_a_method_or_a_body_may_read_that_far_too():
    method = call("b", "call_method", "as_strided", "p")
    assert overreached([P, method]) == {"p"}
    assert overreached([P, call("f", "call_module", "f", "p", body=(method,))]) == {"p"}


def test_a_module_may_return_its_argument_whatever_its_path_is():
    module = call("a", "call_module", "torch.neg", "p")
    assert overreached([P, module, call("b", "call_method", "as_strided", "a")]) == {"a", "p"}
