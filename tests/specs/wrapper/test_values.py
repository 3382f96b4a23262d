"""The bytes of views."""

import pytest

from schedproof.specs.wrapper.values import is_sized, item_size
from tests.support.wrappers import listing, wrapper

#: Inputs and clones whose layout is not stated.
CLONE = "c = x.clone(); s = w.size(0); "


def place(view):
    [*_, zero, _] = wrapper(f"{CLONE}{view}.zero_()").paths[0].program.instructions
    return zero.accesses[0].place


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("reinterpret_tensor(x, (64,), (1,), 0)", "x"),
        ("reinterpret_tensor(x, (1,), (1,))", "x[0:4]"),
        ("reinterpret_tensor(x, (63,), (1,), 1)", "x[4:256]"),
        ("reinterpret_tensor(x, (2, 2), (8, 1), 3)", "x[12:52]*"),
        ("reinterpret_tensor(x, (8,), (0,), 0)", "x[0:4]"),
        ("reinterpret_tensor(x, (0,), (1,), 0)", "x[0:0]"),
        ("reinterpret_tensor(c, (0,), (1,), 0)", "c[0:0]"),
        ("reinterpret_tensor(c, (1,), (1,), 0)", "c[0:1]"),
        ("reinterpret_tensor(x, (3, 3), (3, 2), 1)", "x[4:48]~"),
        ("reinterpret_tensor(x, (s,), (1,), 0)", "x~"),
        ("reinterpret_tensor(x, (4,), (s,), 0)", "x~"),
        ("reinterpret_tensor(x, (4, 2), (s, 1), 0)", "x~"),
        ("reinterpret_tensor(x, (4,), (1,), s)", "x~"),
        ("reinterpret_tensor(x, (4,), (-1,), 8)", "x~"),
        ("reinterpret_tensor(x, (4,), (1,), -1)", "x~"),
        ("reinterpret_tensor(c, (4,), (1,), -1)", "c~"),
        (f"reinterpret_tensor(x, ({2**62},), (1,), 1)", "x~"),
        (f"reinterpret_tensor(c, ({2**63 - 2},), (1,), 1)", "c~"),
        (f"reinterpret_tensor(x, {[1] * 64}, {[1] * 64}, 0)", "x[0:4]"),
        ("reinterpret_tensor(aten.t.default(x), (4,), (1,), 0)", "x~"),
        ("reinterpret_tensor(x.view(torch.int16), (4,), (1,), 1)", "x[2:10]"),
        ("reinterpret_tensor(x.view(torch.qint8), (4,), (1,), 1)", "x~"),
        ("reinterpret_tensor(c.view(torch.int16), (4,), (1,), 1)", "c~"),
        ("alloc_from_pool(x, 8, torch.int16, (4,), (1,))", "x[8:16]"),
        ("alloc_from_pool(x, 7, torch.int16, (4,), (1,))", "x~"),
        ("alloc_from_pool(x, s, torch.int16, (4,), (1,))", "x~"),
        ("alloc_from_pool(x, 8, torch.qint8, (4,), (1,))", "x~"),
        ("alloc_from_pool(reinterpret_tensor(x, (8,), (1,), 1), 8, torch.int8, (4,), (1,))", "x~"),
        ("x.as_strided((4,), (1,))", "x~"),
        ("x.as_strided((8, 8), (8, 1))", "x"),
        ("copy_if_misaligned(x)", "x"),
    ],
)
def test_a_view_has_its_bytes_or_is_widened(view, expected):
    top = "from torch._C._dynamo.guards import copy_if_misaligned"
    assert listing(f"{CLONE}{view}.zero_()", top=top).endswith(f"; zero_ >{expected}")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("assert_size_stride(c, (4,), (1,))", "c"),
        ("assert_size_stride(c, (2,), (3,))", "c"),
        ("assert_size_stride(c, (s,), (1,))", "c[0:4]"),
        ("assert_size_stride(c, (8,), (1,)); assert_size_stride(c, (4,), (1,))", "c[0:4]"),
        ("assert_size_stride(reinterpret_tensor(c, (4,), (1,), 2), (4,), (1,))", "c[0:4]"),
        ("assert_size_stride(s, (4,), (1,))", "c[0:4]"),
    ],
)
def test_only_the_first_layout_of_a_whole_buffer_gives_its_size(stated, expected):
    body = f"{CLONE}{stated}; reinterpret_tensor(c, (4,), (1,), 0).zero_()"
    assert listing(body).endswith(f">{expected}")


def test_views_of_unknown_bytes_are_one_only_if_their_spelling_and_their_start_are():
    view = "reinterpret_tensor({}, {}, (1,), 0)".format
    assert place(view("x", "(s,)")) == place(view("x", "(s,)"))
    assert place(view("x", "(s,)")) != place(view("x", "(s + 1,)"))
    later = "reinterpret_tensor(x, (8,), (1,), 8)"
    assert place(view("x", "(s,)")) != place(view(later, "(s,)"))
    assert place(view("aten.t(x)", "(s,)")) != place(view("aten.t(x)", "(s,)"))
    assert place(view("aten.t.default(x)", "(4,)")) != place(view("aten.t.default(x)", "(4,)"))


@pytest.mark.parametrize(
    ("dtype", "size", "sized"),
    [("bool", 1, True), ("bfloat16", 2, True), ("complex128", 16, True), (None, 1, False)],
)
def test_a_type_of_no_known_size_counts_in_elements(dtype, size, sized):
    assert (item_size(dtype), is_sized(dtype)) == (size, sized)
