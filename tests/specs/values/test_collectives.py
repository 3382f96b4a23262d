"""Which collectives are read as exchanges of elements, and between which tensors."""

import pytest
import torch
import torch.distributed._symmetric_memory

from schedproof.specs.values.program import Exchange
from tests.specs.values.test_moves import functions, program_of
from tests.support.values import aten, c10d, said
from tests.support.written import numbered, rewritten, written

gather, gather_out = c10d.all_gather_into_tensor.default, c10d.all_gather_into_tensor_out.default
scatter, scatter_out = c10d.reduce_scatter_tensor.default, c10d.reduce_scatter_tensor_out.default
to_all, reduce_all = c10d.all_to_all_single.default, c10d.all_reduce_coalesced_.default
gather_mm = torch.ops.symm_mem.fused_all_gather_matmul.default
mm_scatter = torch.ops.symm_mem.fused_matmul_reduce_scatter.default

#: The first storage after the inputs and the generator's state.
NEW = 3
#: For each exchange: its kind, its size and root, and the storage and shape of its target.
FOLLOWED = [
    (lambda x, y: gather(x.t(), 1, "0"), [("all_gather", 1, 0, NEW, (4, 4))]),
    (lambda x, y: gather_out(x[2:], 2, "0", out=x), [("all_gather", 2, 0, 0, (4, 4))]),
    (lambda x, y: gather_out(x[0], 4, "0", out=y), [("all_gather", 4, 0, 1, (4, 4))]),
    (lambda x, y: scatter(x, "sum", 4, "0"), [("reduce_scatter", 4, 0, NEW, (1, 4))]),
    (lambda x, y: scatter_out(x, "sum", 2, "0", out=y[2:]), [("reduce_scatter", 2, 0, 1, (2, 4))]),
    (lambda x, y: c10d.broadcast_.default(y, 3, "0"), [("broadcast", None, 3, 1, (4, 4))]),
    (lambda x, y: to_all(x, [1] * 4, [1] * 4, "0"), [("all_to_all", 4, 0, NEW, (4, 4))]),
    (
        lambda x, y: reduce_all([y, x[0]], "sum", "0"),
        [("all_reduce", None, 0, 1, (4, 4)), ("all_reduce", None, 0, 0, (4,))],
    ),
]
DECLINED = {
    "no ranks": lambda x, y: gather(x, 0, "0"),
    "a computed size": lambda x, y: gather(x, x.size(0), "0"),
    "a computed root": lambda x, y: c10d.broadcast.default(x, x.size(0), "0"),
    "a computed reduction": lambda x, y: c10d.all_reduce.default(x, x.size(0), "0"),
    "a negative root": lambda x, y: c10d.broadcast.default(x, -1, "0"),
    "a number": lambda x, y: gather(x[0, 0], 2, "0"),
    "rows left over": lambda x, y: scatter(x, "sum", 3, "0"),
    "uneven splits": lambda x, y: to_all(x, [1, 3], [1, 3], "0"),
    "computed splits": lambda x, y: to_all(x, [n := x.size(0)], [n], "0"),
    "other splits to receive": lambda x, y: to_all(x, [1, 3], [2, 2], "0"),
    "splits of other rows": lambda x, y: to_all(x, [1, 1], [1, 1], "0"),
    "a target with gaps": lambda x, y: gather_out(x[0], 2, "0", out=y[:, :2]),
    "a source with gaps": lambda x, y: gather_out(x[:, 0], 4, "0", out=y),
    "a target of another type": lambda x, y: gather_out(x[0], 4, "0", out=y.view(torch.int32)),
    "a target of another size": lambda x, y: gather_out(x[0], 2, "0", out=y),
    "a target in its source": lambda x, y: scatter_out(x, "sum", 2, "0", out=x[:2]),
    "two targets in one storage": lambda x, y: reduce_all([x[:2], x[1:]], "sum", "0"),
    "one of two targets with gaps": lambda x, y: reduce_all([x, y.t()], "sum", "0"),
    "fewer than no ranks": lambda x, y: gather(x, -1, "0"),
    "a target too many": lambda x, y: gather_out(x[0], 4, "0", out=[y, y.clone()]),
}


@pytest.mark.parametrize(("function", "expected"), FOLLOWED)
def test_a_collective_fills_its_target_or_a_new_tensor(function, expected):
    steps = [step for step in program_of(written(function)).steps if isinstance(step, Exchange)]
    assert [(s.kind, s.size, s.root, s.target.storage, s.target.shape) for s in steps] == expected


@pytest.mark.parametrize("case", DECLINED)
@pytest.mark.nightly
def test_any_other_collective_is_a_function_of_its_arguments(case):
    module = written(DECLINED[case])
    *_, last, _ = module.graph.nodes
    assert last.name in functions(program_of(module))


def apart(x, w):
    whole = gather(x, 2, "0")
    return [whole, aten.mm.default(whole, w)]


def across(x, w):
    return torch.cat(gather(x, 2, "0").chunk(2), 1)


def scattered(x, w, dim=0):
    return scatter(torch.cat(aten.mm.default(x, w).chunk(2, dim)), "sum", 2, "0")


FUSED = [
    (apart, lambda x, w: [(r := gather_mm(x, [w], -2, "0"))[0], r[1][0]], True),
    (apart, lambda x, w: [(r := gather_mm(x, [w], 0, "0", return_A=False))[0], r[1][0]], False),
    (apart, lambda x, w: [(r := gather_mm(x, [w], 2, "0"))[0], r[1][0]], False),
    (apart, lambda x, w: [(r := gather_mm(x, [w], -4, "0"))[0], r[1][0]], False),
    (across, lambda x, w: gather_mm(x, [], -1, "0")[0], True),
    (across, lambda x, w: gather_mm(x, [w], 1, "0")[0], False),
    (across, lambda x, w: gather_mm(x, [], -3, "0")[0], False),
    (scattered, lambda x, w: mm_scatter(x, w, "sum", -2, "0"), True),
    (scattered, lambda x, w: mm_scatter(x, w, "sum", 2, "0"), False),
    (scattered, lambda x, w: mm_scatter(x, w, "sum", -4, "0"), False),
    (scattered, lambda x, w: mm_scatter(x, w, "sum", 0, "1"), False),
    (lambda x, w: scattered(x, w, 1), lambda x, w: mm_scatter(x, w, "sum", 1, "0"), True),
    (lambda x, w: scattered(x, w, 1), lambda x, w: mm_scatter(x, w, "sum", -3, "0"), False),
]


@pytest.mark.parametrize(("before", "after", "same"), FUSED)
@pytest.mark.nightly
def test_a_fused_operator_is_followed_if_its_arguments_suit_it(before, after, same):
    report = rewritten(before, after, numbered(4, 3), numbered(3, 2))
    assert (said(report) == "proved") == same
    assert not same or any("async TP" in each for each in report.assumptions)


@pytest.mark.parametrize(
    "fused",
    [
        lambda x, y: gather_mm(x[0, :2], [y], 0, "0"),
        lambda x, y: gather_mm(x, [y[1:]], 0, "0"),
        lambda x, y: mm_scatter(x, y[:, :3], "sum", 1, "0"),
    ],
)
def test_a_vector_or_a_column_left_over_does_not_suit_a_fused_operator(fused):
    assert not program_of(written(lambda x, y: [gather(x, 2, "0"), fused(x, y)])).assumptions


def test_a_tensor_of_no_known_size_may_be_gathered_alone_or_in_a_list():
    listed = c10d.all_gather_into_tensor_coalesced.default
    pair = (lambda x: gather(x.nonzero(), 2, "0"), lambda x: listed([x.nonzero()], 2, "0")[0])
    assert said(rewritten(*pair)) == "proved"
