"""Layouts, as metas give them and as PyTorch's kernels derive them."""

import pytest
import torch

from schedproof.specs.fx.records import SCALAR, TensorMeta
from schedproof.specs.values import layouts
from schedproof.specs.values.layouts import (
    NOWHERE,
    computed,
    filled_in,
    order_of,
    strides_of,
    traced,
)
from schedproof.specs.values.program import View, contiguous_strides


def view(shape, strides, offset=0):
    return View(NOWHERE, "float16", 2, shape, strides, offset, "meta")


def meta(shape, strides):
    return TensorMeta("float16", 2, shape, strides, 5, 0, device="meta")


def test_a_meta_gives_a_layout_only_if_every_number_is_known():
    assert traced((meta((2, 3), (0, 1)), SCALAR)) == (view((2, 3), (0, 1)), None)
    for shape, strides in [((None, 3), (3, 1)), ((2, 3), (None, 1)), ((2, 3), (3, -1))]:
        assert traced(meta(shape, strides)) is None


def test_an_axis_of_one_element_or_of_repeats_has_no_place_in_memory():
    assert strides_of(view((3, 1, 4), (4, 7, 1))) == (4, 0, 1)
    assert strides_of(view((2, 1), (1, 7))) == (1, 0)
    assert order_of(view((2, 1, 3, 4, 5), (1, 7, 0, 10, 2))) == [3, 4, 0]


@pytest.mark.parametrize(
    ("shape", "strides", "end", "contiguous", "nested"),
    [
        ((), (), 8, True, True),
        ((2, 3), (3, 1), 18, True, True),
        ((2, 1, 3), (3, 0, 1), 18, True, True),
        ((2, 3), (1, 2), 18, False, True),
        ((2, 3), (2, 1), 16, False, False),
        ((2, 2), (0, 1), 10, False, False),
        ((2, 2, 2), (4, 3, 1), 24, False, False),
        ((2, 2, 2), (5, 3, 1), 26, False, True),
        ((2, 0, 2), (0, 7, 0), 0, True, True),
    ],
)
def test_a_view_knows_its_end_and_whether_its_elements_lie_apart(
    shape, strides, end, contiguous, nested
):
    made = view(shape, strides, 3)
    assert (made.end, made.is_contiguous(), made.is_nested()) == (end, contiguous, nested)
    assert contiguous_strides(shape) == torch.empty(shape).stride()


def test_a_kernel_is_handed_lists_and_tuples_as_they_were():
    assert filled_in(([view((), ())], (1,)), lambda _: "tensor") == (["tensor"], (1,))


def test_a_result_has_a_layout_only_if_it_is_a_strided_tensor():
    def results(x):
        return x.t(), 1, torch.empty(2, layout=torch.sparse_coo)

    assert computed(results, (view((2, 3), (3, 1)),), {}) == (view((3, 2), (1, 3)), None, None)


def test_arguments_that_python_holds_equal_are_cached_apart():
    one, again, true = (layouts._Arguments([each], {}) for each in (1, 1, True))
    assert (one == again, one == true) == (True, False)
