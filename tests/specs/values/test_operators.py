"""What is known of a callee by its name."""

import pytest
import torch
import torch._inductor.fx_passes.bucketing

from schedproof.specs.fx.records import Constant
from schedproof.specs.values.operators import by_schema, callee_of, thawed


def operator(name):
    return callee_of("call_function", f"torch.ops.{name}")


def test_a_function_of_pytorchs_is_found_in_its_own_home():
    assert callee_of("call_function", "torch.Tensor.t").function is torch.Tensor.t
    assert callee_of("call_function", "torch.t").function is torch.t
    assert callee_of("get_attr", "torch.t").name == ""


@pytest.mark.parametrize(
    ("target", "name", "settled", "runnable"),
    [
        ("aten.neg.default", "neg", True, True),
        ("aten.nonzero.default", "nonzero", False, True),
        ("prims.convert_element_type.default", "prims.convert_element_type", True, True),
        (
            "bucketing._pre_bucket_all_gather.default",
            "bucketing._pre_bucket_all_gather",
            False,
            True,
        ),
        ("_c10d_functional.wait_tensor.default", "_c10d_functional.wait_tensor", False, False),
    ],
)
def test_an_operator_is_known_by_its_namespace_and_name(target, name, settled, runnable):
    callee = operator(target)
    assert (callee.name, callee.settled, callee.runnable) == (name, settled, runnable)


def test_a_users_operator_is_never_run_for_having_a_listed_name():
    with torch.library._scoped_library("mine", "FRAGMENT") as library:
        library.define("linear(Tensor x) -> Tensor")
        assert not operator("mine.linear.default").runnable


def test_only_a_default_is_left_out_and_only_a_positional_argument_loses_its_name():
    add = operator("aten.add.Tensor")
    assert by_schema(add, ("x",), {"other": None, "alpha": 2}) == (("x", None), {"alpha": 2})
    assert by_schema(add, ("x", "y", 1), {}) == (("x", "y", 1), {})


def test_only_a_plain_value_is_thawed():
    assert thawed(Constant("torch.channels_last")) is torch.channels_last
    with pytest.raises(ValueError, match="not a plain value"):
        thawed(Constant("torch.load"))
