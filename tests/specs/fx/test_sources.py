"""What is read off the tensors that come from outside a graph."""

import numpy as np
import pytest
import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.sources import (
    _returns_its_first,
    has_storage,
    hides_tensors,
    requires_grad,
    subclass_name,
    tensors_in,
)
from tests.support.fx import aten, graph, node


def fakes(names):
    with FakeTensorMode():
        return {name: torch.ones(4) for name in names}


def families(module):
    return [each.family for each in read_graph(module) if each.kind in ("placeholder", "get_attr")]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_has_no_storage_that_shows_its_data():
    assert not has_storage(torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]))


def test_an_input_requires_gradients_if_any_part_does_or_its_flag_is_lost():
    x, plain = fx.Graph().placeholder("x"), torch.ones(1)
    x.meta["val"] = plain
    assert requires_grad(x, [plain, torch.ones(1, requires_grad=True)])
    assert not requires_grad(x, [plain])
    assert requires_grad(x, fakes("x")["x"])
    x.meta["tensor_meta"] = torch.ones(1, requires_grad=True)
    assert requires_grad(x, plain)
    x.meta["desc"] = "an input"
    assert not requires_grad(x, plain)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({}, ""),
        ({"label": 1, "__repr__": str}, ""),
        ({"__torch_function__": torch._C._disabled_torch_function_impl}, ""),
        ({"__torch_function__": print}, "Own"),
        ({"add_": print}, "Own"),
    ],
)
def test_a_subclass_counts_only_if_it_changes_a_call(members, expected):
    assert subclass_name(type("Own", (torch.Tensor,), members)) == expected


def test_a_list_with_a_sparse_tensor_is_a_family_of_its_own():
    mixed = [torch.ones(2), torch.ones(2).to_sparse()]
    assert families(graph(inputs={"x": torch.ones(2), "z": mixed})) == [1, 2]


def test_fake_inputs_are_one_family_unless_a_view_has_left_its_storage():
    assert families(graph(inputs=fakes("xz"), a=(aten.neg.default, "%x"))) == [0, 0]
    assert families(graph(inputs=fakes("x") | fakes("z"))) == [1, 2]
    module = graph(inputs=fakes("xz"), a=(aten.alias.default, "%x"))
    node(module, "a").meta["val"] = node(module, "x").meta["val"].clone()
    assert families(module) == [1, 2]


def test_a_literal_that_something_else_uses_is_an_attribute():
    users = {"a": (aten.lift_fresh_copy.default, "%w"), "b": (aten.neg.default, "%w")}
    assert families(graph(inputs=fakes("x"), attributes={"w": torch.ones(4)}, **users)) == [1, 2]


def test_every_overlap_of_real_storages_is_found_and_meta_tensors_have_none():
    inputs = {name: torch.ones(2, device="meta") for name in "mn"}
    assert families(graph(inputs=inputs)) == [0, 0]
    array = np.ones(30, "f")
    spans = [(0, 12), (1, 2), (3, 4), (20, 24), (22, 26)]
    inputs |= {f"x{i}": torch.from_numpy(array[a:b]) for i, (a, b) in enumerate(spans)}
    assert families(graph(inputs=inputs)) == [1, 1, 2, 3, 4, 5, 6]


def test_what_fake_tensors_themselves_change_does_not_count():
    assert subclass_name(type("Own", (FakeTensor,), {})) == ""


def test_which_operators_surely_return_their_first_arguments_storage():
    sure = [aten.alias.default, aten.neg_.default]
    others = [aten.neg.default, aten.neg.out, aten.reshape.default, aten._foreach_neg_.default]
    others += [aten._nnpack_available.default, aten.append.t]
    assert list(filter(_returns_its_first.__wrapped__, sure + others)) == sure


def test_a_subclass_that_cannot_be_rebuilt_from_its_parts_is_its_own_data():
    class Half(torch.Tensor):
        def __tensor_flatten__(self):
            return [], None

    half = torch.ones(2).as_subclass(Half)
    assert list(map(id, tensors_in(half))) == [id(half)]


def test_a_list_of_wrappers_hides_tensors_only_if_they_share_a_storage():
    a, b, c = (torch.ones(2) for _ in range(3))
    assert not hides_tensors([TwoTensor(a, b), c])
    assert hides_tensors([TwoTensor(a, b), a])


def test_a_list_that_wraps_a_sparse_tensor_is_a_family_of_its_own():
    class Wrapper(torch.Tensor):
        def __tensor_flatten__(self):
            return ["inner"], None

        @staticmethod
        def __tensor_unflatten__(parts, context, size, stride):
            return parts["inner"]

    wrapper = torch.ones(2).as_subclass(Wrapper)
    wrapper.inner = torch.ones(2).to_sparse()
    assert families(graph(inputs={"x": torch.ones(2), "z": [torch.ones(2), wrapper]})) == [1, 2]
