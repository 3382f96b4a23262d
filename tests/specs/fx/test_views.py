"""Strided views of one tensor, judged by what PyTorch does to real ones."""

import random
from functools import reduce

import pytest
import torch
from msgspec.structs import replace
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import snapshot, trace_ranks, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx import layouts
from schedproof.specs.fx.aliases import values_of
from schedproof.specs.fx.layouts import is_plain_view, may_change_shape, outermost_view
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.node_effects import effects_of
from schedproof.specs.fx.records import NodeRecord, Ref, TensorMeta
from tests.support.fx import aten, c10d, check, graph, node, order, outcome, reordered
from tests.support.gloo import on_gloo

MODES = ["fake", "real"]


def swapped_writes(first, second, x, mode):
    """The verdict on swapping a write to one view with a write to another."""

    def step(x):
        u, v = first(x), second(x)
        u.add_(1)
        v.mul_(2)
        return x

    before = traced(step, x, mode)
    after = snapshot(before)
    node(after, "add_").prepend(node(after, "mul_"))
    after.recompile()
    return check(after, before, engine="graph"), before, after


def traced(step, x, mode):
    if mode == "no meta":
        return fx.symbolic_trace(step)
    if mode != "dynamic rows":
        return make_fx(step, tracing_mode=mode)(x.clone())
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    module = type("Step", (torch.nn.Module,), {"forward": lambda self, x: step(x)})()
    return torch.export.export(module, (x,), dynamic_shapes=shapes).graph_module


APART = {
    "columns": (lambda x: x[:, :2], lambda x: x[:, 2:]),
    "interleaved rows": (lambda x: x[::2], lambda x: x[1::2]),
    "halves of a flat buffer": (lambda x: x.view(-1)[:8], lambda x: x.view(-1)[8:]),
    "chunks": (lambda x: x.chunk(2, 1)[0], lambda x: x.chunk(2, 1)[1]),
    "a diagonal and a corner": (lambda x: x.diagonal(), lambda x: x.t()[2:, :2]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", APART)
def test_views_that_are_apart_are_proved_apart(case, mode):
    assert outcome(swapped_writes(*APART[case], torch.ones(4, 4), mode)[0]) == "proved"


@pytest.mark.parametrize("mode", MODES)
def test_columns_that_overlap_are_refuted_at_bytes_that_they_share(mode):
    report, *_ = swapped_writes(lambda x: x[:, :3], lambda x: x[1:, 2:], torch.ones(4, 4), mode)
    assert "add_ writes x_1[24:28] before mul_ writes it" in report.findings[0].message


@pytest.mark.parametrize("mode", ["symbolic", "no meta"])
def test_columns_that_cannot_be_placed_are_unknown_and_say_why(mode):
    report, *_ = swapped_writes(*APART["columns"], torch.ones(4, 4), mode)
    assert report.verdict == "unknown"
    assert "which the graph does not show" in report.claim("dependencies").reason


@pytest.mark.parametrize("mode", ["symbolic", "no meta"])
@pytest.mark.parametrize(
    "views", [(lambda x: x[:, :2], lambda x: x), (lambda x: x.t(), lambda x: x.view(-1))]
)
def test_views_that_cannot_be_placed_but_must_overlap_are_refuted(views, mode):
    assert outcome(swapped_writes(*views, torch.ones(4, 4), mode)[0]) == "broken-dependency"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (*APART["columns"], "proved"),
        (*APART["interleaved rows"], "proved"),
        (lambda x: x[:2], lambda x: x[2:], "proved"),
        (lambda x: x[:, 0], lambda x: x[:, 1], "proved"),
        (lambda x: x[:2], lambda x: x[-2:], "unknown"),
        (lambda x: x[-1], lambda x: x[3], "unknown"),
        (lambda x: x[:-2], lambda x: x[10**6 :], "unknown"),
    ],
)
def test_a_symbolic_number_of_rows_is_taken_at_any_value(first, second, expected):
    assert outcome(swapped_writes(first, second, torch.ones(8, 4), "dynamic rows")[0]) == expected


@pytest.mark.parametrize("mode", [*MODES, "symbolic"])
def test_transfers_into_the_halves_of_a_flat_buffer_do_not_race(mode):
    def step(flat):
        a, b = c10d.all_reduce_(flat[:4], "sum", "0"), c10d.all_reduce_(flat[4:], "sum", "0")
        return c10d.wait_tensor(a), c10d.wait_tensor(b)

    ranks = trace_ranks(lambda _: make_fx(step, tracing_mode=mode)(torch.ones(8)), 2)
    assert verify(ranks, engine="graph").verdict == "proved"


def beside_columns(launch):
    """The verdict on a write to some columns while a transfer of the others is in flight."""

    def step(x):
        left, right = x[:, :2], x[:, 2:]
        done = launch(left)
        right.mul_(2)
        return c10d.wait_tensor(done)

    return make_fx(step, tracing_mode="fake")(torch.empty(2, 4))


#: Each launch, and whether it keeps to its own columns.
LAUNCHES = {
    "all_reduce": (lambda x: c10d.all_reduce(x, "sum", "0"), True),
    "broadcast": (lambda x: c10d.broadcast(x, 0, "0"), True),
    "all_gather": (lambda x: c10d.all_gather_into_tensor(x, 2, "0"), True),
    "reduce_scatter": (lambda x: c10d.reduce_scatter_tensor(x, "sum", 2, "0"), True),
    "all_to_all": (lambda x: c10d.all_to_all_single(x, [1, 1], [1, 1], "0"), True),
    "coalesced all_reduce": (lambda x: c10d.all_reduce_coalesced([x], "sum", "0")[0], True),
    "coalesced all_gather": (lambda x: c10d.all_gather_into_tensor_coalesced([x], 2, "0")[0], True),
    "coalesced reduce_scatter": (
        lambda x: c10d.reduce_scatter_tensor_coalesced([x], "sum", 2, "0")[0],
        True,
    ),
    "all_reduce_": (lambda x: c10d.all_reduce_(x, "sum", "0"), False),
    "broadcast_": (lambda x: c10d.broadcast_(x, 0, "0"), False),
}


@pytest.mark.parametrize("case", LAUNCHES)
def test_only_a_launch_that_packs_its_tensor_is_proved_apart_from_other_columns(case):
    launch, packs = LAUNCHES[case]
    assert outcome(check(beside_columns(launch))) == ("proved" if packs else "unknown")


def test_a_send_may_ignore_strides_too():
    assert outcome(check(beside_columns(lambda x: c10d.isend(x, 1, 0, "0")))) == "unknown"


def keeps_to_its_columns(rank):
    kept = {}
    for case, (launch, _) in LAUNCHES.items():
        x = torch.arange(8.0).view(2, 4) + 10 * rank
        right, packed = x[:, 2:].clone(), c10d.wait_tensor(launch(x[:, :2].contiguous()))
        same = torch.equal(c10d.wait_tensor(launch(x[:, :2])), packed)
        kept[case] = same and torch.equal(x[:, 2:], right)
    return kept


def test_on_gloo_just_the_launches_that_are_said_to_keep_to_their_columns():
    assert on_gloo(keeps_to_its_columns)[1] == {
        case: packs for case, (_, packs) in LAUNCHES.items()
    }


def test_the_pass_overlaps_a_transfer_of_some_columns_with_work_on_the_others():
    def step(x):
        left, right = x[:, :512], x[:, 512:]
        total = c10d.wait_tensor(c10d.all_reduce(left, "sum", "0"))
        return total, right.mul_(2)

    before = make_fx(step, tracing_mode="fake")(torch.empty(4096, 1024))
    after = AutoOverlapPass().run(snapshot(before), PassConfig())
    assert order(after).split()[-2:] == ["mul_", "wait_tensor"]
    assert outcome(check(after, before)) == "proved"


def swapped_writes_to(make, x):
    def step(x):
        y = make(x)
        head, tail = y[:2], y[-2:]
        head.add_(1)
        tail.mul_(2)
        return y

    before = make_fx(step)(x)
    after = snapshot(before)
    node(after, "add_").prepend(node(after, "mul_"))
    return outcome(check(after, before, engine="graph"))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: x[x > 0], "unknown"),
        (lambda x: x[x > 0] * 2, "unknown"),
        (lambda x: x.nonzero(), "unknown"),
        (lambda x: (x * 2).unsqueeze_(1), "unknown"),
        (lambda x: x * 2, "proved"),
        (lambda x: (x * 2).split(6)[0], "proved"),
    ],
)
def test_no_view_is_placed_by_a_size_that_a_real_trace_only_happened_to_see(make, expected):
    assert swapped_writes_to(make, torch.ones(6)) == expected


@pytest.mark.parametrize(
    ("target", "args", "settled"),
    [
        ("torch.ops.aten.where.default", (), False),
        ("torch.ops.aten._local_scalar_dense.default", (), False),
        ("torch.ops.aten.cpu.default", (), False),
        ("torch.ops.aten.no_such.default", (), False),
        ("torch.ops.aten.index", (), False),
        ("torch.ops.prims.neg.default", (), False),
        ("_operator.getitem", (Ref("x"), Ref("mask")), False),
        ("torch.ops.aten.resize_.default", (Ref("x"), [2]), False),
        ("torch.ops.aten.max_pool2d_with_indices", (), True),
        ("torch.ops.aten.var_mean", (), False),
        ("torch.ops.aten.neg.default", (), True),
        ("torch.ops.aten.reshape.default", (), True),
        ("torch.ops._c10d_functional.all_reduce.default", (), True),
        ("torch.ops._c10d_functional.wait_tensor.default", (), True),
    ],
)
def test_a_shape_is_settled_only_where_pytorch_says_so(target, args, settled):
    layouts.has_settled_shapes.cache_clear()
    record = NodeRecord("a", "call_function", target, args, inputs=("x",))
    assert may_change_shape(record, effects_of(record)) != settled


def test_a_result_that_may_alias_an_empty_view_has_bytes_of_its_own():
    module = graph(
        e=(aten.slice.Tensor, "%x", 0, 4, 4),
        g=(aten.einsum.default, "ti,tj->ij", ["%e", "%e"]),
        a=(aten.sum.default, "%g"),
        b=(aten.add_.Tensor, "%g", 1),
    )
    assert outcome(check(reordered(module, "e g b a"), module)) == "broken-dependency"


def layout(shape, strides, offset=0):
    return TensorMeta("float32", 4, shape, strides, offset, None)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (layout((2, 4), (4, 1), 3), True),
        (layout((1, 8), (99, 1), 3), True),
        (layout((2, 4), (1, 1), 3), False),
        (layout((2, 4), (4, 1), 0), False),
        (layout((None,), (1,), 3), False),
    ],
)
def test_a_result_is_a_plain_view_only_with_a_views_layout(result, expected):
    assert is_plain_view(layout((8,), (1,), 3), result) == expected


def test_a_symbolic_size_with_no_stride_has_no_outermost_view():
    rows = NodeRecord("v", "call_function", "torch.ops.aten.slice.Tensor", (Ref("x"), 0, 2))
    assert outermost_view(rows, layout((None,), (0,))) is None
    assert outermost_view(rows, layout((None,), (None,))) is None
    assert outermost_view(rows, layout((None,), (3,))).offset == 6


def test_a_symbolic_view_whose_traced_start_is_stale_places_no_view_of_its_own():
    def step(x):
        return x[2:][:1]

    module = make_fx(step, tracing_mode="symbolic")(torch.ones(8))
    records = read_graph(module)
    for offset, stop in ((2, 12), (0, 2**54)):
        records[1] = records[1]._replace(meta=replace(records[1].meta, offset=offset))
        values = values_of(records, {each.name: effects_of(each) for each in records})
        [place] = values[records[2].name].places
        assert (place.region.start, place.region.stop) == (8, stop)


def drawn_view(draw):
    def sliced(x, axis, start, length, step):
        start %= x.shape[axis % x.dim()]
        return x[(slice(None),) * (axis % x.dim()) + (slice(start, start + length, step),)]

    def one():
        numbers = [draw.randrange(3), draw.randrange(6), draw.randrange(1, 7), draw.randrange(1, 4)]
        axis, at = numbers[:2]
        return draw.choice(
            [
                *[lambda x: sliced(x, *numbers)] * 4,
                lambda x: x.transpose(0, -1),
                lambda x: x.split(2, axis % x.dim())[-1],
                lambda x: x.unbind(-1)[at % x.shape[-1]].unsqueeze(0),
                lambda x: x.diagonal().unsqueeze(0) if x.dim() > 1 else x,
            ]
        )

    steps = [one() for _ in range(draw.randrange(1, 4))]
    return lambda x: reduce(lambda view, step: step(view), steps, x)


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.nightly)])
def test_a_swap_of_drawn_views_is_proved_just_when_it_changes_no_result(mode, count):
    draw, seen = random.Random(count), set()
    for _ in range(count):
        x = torch.ones(4, 5, 6)
        report, before, after = swapped_writes(drawn_view(draw), drawn_view(draw), x, mode)
        same = torch.equal(before(x.clone()), after(x.clone()))
        assert outcome(report) == ("proved" if same else "broken-dependency"), before.code
        seen.add(same)
    assert seen == {True, False}


def laid_out(shape, strides, offset=0):
    return TensorMeta("float32", 4, shape, strides, offset, storage=0)


def is_stale(kind, target, arguments, traced, source=((4, 4), (4, 1))):
    layouts._callee.cache_clear()
    view = NodeRecord("v", kind, target, (Ref("x"), *arguments), inputs=("x",), meta=traced)
    return layouts.is_stale(view, laid_out(*source))


@pytest.mark.parametrize(
    ("kind", "target", "stale"),
    [
        ("call_function", "torch.ops.aten.squeeze.dim", True),
        ("call_function", "torch.ops.aten.unbind.int", True),
        ("call_function", "_operator.getitem", True),
        ("call_function", "torch.unsqueeze", True),
        ("call_method", "unsqueeze", True),
        ("call_function", "mine.unsqueeze", False),
        ("call_method", "sum", False),
    ],
)
def test_only_the_listed_views_of_pytorch_are_held_against_their_trace(kind, target, stale):
    assert is_stale(kind, target, (0,), laid_out((3,), (1,))) == stale


@pytest.mark.parametrize(("rows", "stale"), [(1, False), (2, True)])
def test_a_stride_matters_unless_its_axis_has_one_element(rows, stale):
    traced = laid_out((rows, 4), (8, 1))
    assert is_stale("call_method", "narrow", (0, 0, rows), traced) == stale


def test_a_view_with_no_axis_is_held_against_its_trace_too():
    assert is_stale("call_method", "view", ([],), laid_out((), (), offset=1), ((1,), (1,)))
