"""What each kind of node means, seen through the verdict on a rewrite of it."""

import pytest
import torch
import torch.distributed.fsdp
from torch import fx

import schedproof
from tests.support.fx import graph, node
from tests.support.values import aten, c10d, compared, judged, said, traced


def into_slices(x, y):
    out = torch.empty(8, 4)
    out[4:] = y
    out[:4] = x
    return out


def half_written(x, y):
    out = torch.empty(8, 4)
    out[:4] = x
    return out


def written_through(x, y):
    out = x.clone()
    out[:, 1:3] = y[:, :2]
    return out


def chunk_cat(x, y):
    out = torch.empty(2, 16)
    torch.ops.fsdp.chunk_cat([x[:3], y], 0, 2, out=out)
    return out


def padded_rows(x, y):
    return torch.cat([torch.cat([x[:3], x.new_zeros(1, 4)]).view(2, -1), y.view(2, -1)], 1)


def copy_out(x):
    parts = [torch.empty(4, 1), torch.empty(4, 3)]
    torch.ops.fsdp.split_with_sizes_copy(x, [1, 3], 1, out=parts)
    return parts


def copy_in(x, y):
    flat = [x.view(-1), y.view(-1)]
    return torch.ops.fsdp.all_gather_copy_in(flat, torch.zeros(64), [16, 16], 32, 1)[1]


def bytes_of(x):
    return x.view(torch.uint8)


def stacked(x, y):
    return torch.cat([x, y])


SAME = {
    "slices": (stacked, into_slices),
    "transposed twice": (lambda x: x + 1, lambda x: x.t().contiguous().t().contiguous() + 1),
    "cut and joined": (lambda x: x.sum(), lambda x: torch.cat(x.split([1, 3], 1), 1).sum()),
    "stack": (stacked, lambda x, y: torch.stack([x, y]).view(8, 4)),
    "scatter": (written_through, lambda x, y: aten.slice_scatter(x, y[:, :2], 1, 1, 3)),
    "as bytes": (stacked, lambda x, y: stacked(bytes_of(x), bytes_of(y)).view(torch.float32)),
    "cast in parts": (lambda x, y: stacked(x, y).half(), lambda x, y: stacked(x.half(), y.half())),
    "cast by a copy": (lambda x: x.half(), lambda x: torch.empty(4, 4).half().copy_(x)),
    "pad": (
        lambda x: aten.constant_pad_nd(x, [1, 0]),
        lambda x: torch.cat([torch.zeros(4, 1), x], 1),
    ),
    "in place": (lambda x: (x * 2).relu(), lambda x: (x * 2).relu_()),
    "write to an input": (lambda x: x.copy_(x + 1)[:0], lambda x: x.add_(1)[:0]),
    "dead code": (lambda x: [x.sin(), x.cos()][1], lambda x: x.cos()),
    "common code": (lambda x: x.sin() * x.sin(), lambda x: (y := x.sin()) * y),
    "a draw kept": (lambda x: [x.sin(), torch.rand(4)][1], lambda x: torch.rand(4)),
    "restrided": (lambda x: x.t() * 2, lambda x: x.as_strided((4, 4), (1, 4)) * 2),
    "chunk_cat": (padded_rows, chunk_cat),
    "copy out": (lambda x: [x[:, :1].clone(), x[:, 1:].clone()], copy_out),
    "copy in": (lambda x, y: torch.cat([torch.zeros(32), x.view(-1), y.view(-1)]), copy_in),
}
DIFFERENT = {
    "order": (
        stacked,
        lambda x, y: stacked(y, x),
        "[0, 0] of input 1, and was element [0, 0] of input 0",
    ),
    "offset": (lambda x: x[:2] * 2, lambda x: x[1:3] * 2, "is element [1, 0] of input 0"),
    "transposed": (lambda x: x.clone(), lambda x: x.t().clone(), "element [0, 1] of output 0"),
    "a lost copy": (stacked, half_written, "uninitialised memory of empty"),
    "type": (lambda x: x.clone(), lambda x: x.half(), "is float16[4, 4] on cpu, and was float32"),
    "rounded": (lambda x: x.clone(), lambda x: x.bfloat16().float(), "as bfloat16, as float32"),
    "bits for a cast": (lambda x: x.int(), lambda x: x.clone().view(torch.int32), "as int32"),
    "constant": (lambda x: torch.zeros(4), lambda x: torch.ones(4), "the constant 1.0"),
    "a lost write": (lambda x: x.add_(1) * 2, lambda x: (x + 1) * 2, "of input 0 is"),
    "a new write": (lambda x: (x + 1) * 2, lambda x: x.add_(1) * 2, "of input 0 is"),
    "reads across a write": (
        lambda x: (x.sum(), x[:2].add_(1), x.sum())[::2][0] - x.sum(),
        lambda x: ((s := x.sum()), x[:2].add_(1))[0] - s,
        "output 0 depends on sum_1",
    ),
    "merged draws": (
        lambda x: torch.rand(4) - torch.rand(4),
        lambda x: (r := torch.rand(4)) - r,
        "depends on",
    ),
    "a dead draw": (lambda x: [torch.rand(4), x + 1][1], lambda x: x + 1, "the generator's state"),
    "a lost output": (lambda x: (x + 1, x + 2), lambda x: (x + 1,), "the graph returns"),
}
DOUBTFUL = {
    "algebra": (lambda x: x + x, lambda x: x * 2, "of mul (aten.mul.Tensor), and was"),
    "an input returned": (lambda x: x.clone(), lambda x: x, "output 0 may share memory"),
    "outputs merged": (lambda x: (x + 1, x + 1), lambda x: (y := x + 1, y), "may share memory"),
    "another order of strides": (
        lambda x: x.t().sum(0),
        lambda x: x.t().contiguous().sum(0),
        "other arguments or layouts",
    ),
    "what was uninitialised": (half_written, stacked, "was uninitialised memory"),
    "a shape changed in place": (lambda x: x.t() + 1, lambda x: x.clone().t_() + 1, "in place"),
    "overlapping operands": (
        lambda x: (y := x.clone())[1:].add_(y[:3].clone()),
        lambda x: (y := x.clone())[1:].add_(y[:3]),
        "output 0",
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_moves_that_keep_every_value_are_proved(case):
    assert said(compared(*SAME[case])) == "proved"


@pytest.mark.parametrize("case", DIFFERENT)
def test_a_changed_value_is_refuted_with_a_witness(case):
    before, after, words = DIFFERENT[case]
    report = compared(before, after)
    assert said(report).startswith("refuted") and words in said(report)
    assert report.findings[0].code == "changed-value" and report.findings[0].witness


@pytest.mark.parametrize("case", DOUBTFUL)
def test_without_a_witness_it_is_unknown(case):
    before, after, words = DOUBTFUL[case]
    text = said(compared(before, after))
    assert text.startswith("unknown") and words in text


def test_an_output_with_other_strides_is_not_proved():
    before, after = traced(lambda x: x.t().contiguous() + 1), traced(lambda x: x.t() + 1)
    assert before(torch.ones(4, 4)).is_contiguous() and not after(torch.ones(4, 4)).is_contiguous()
    assert said(judged(after, before)) == "unknown: output 0 has other strides than it had"


def test_a_stale_meta_decides_no_layout():
    def function(x, y):
        return torch.cat([x.sum(0), y.view(-1)])[4:].clone()

    before, after = traced(function, (3, 4), (4, 4)), traced(function, (3, 4), (4, 4))
    node(after, "sum_1").update_arg(1, [1])
    assert said(judged(after, before)).startswith("refuted: output 0 is float32[15]")


def test_a_new_node_whose_layout_only_its_meta_gives_is_not_trusted():
    def function(x):
        return torch.cat([x.view(-1).cummax(0)[0], x.view(-1)])[16:].clone()

    after = traced(function)
    node(after, "cummax").target = aten.kthvalue.default
    node(after, "cummax").update_arg(1, 1)
    text = said(judged(after, traced(function)))
    assert text == "unknown: only meta['val'] gives the layout of cummax, which the baseline lacks"


def test_inputs_that_may_share_memory_keep_a_read_on_its_side_of_a_write():
    pair = (lambda x, y: (y * 2, x.add_(1))[0], lambda x, y: (x.add_(1), y * 2)[1])
    assert said(compared(*pair)) == "proved"
    assert said(compared(*pair, mode="real")).startswith("unknown")
    assert said(judged(traced(pair[1]), traced(pair[0]), apart=False)).startswith("unknown")


def test_inputs_that_share_a_storage_see_each_others_writes():
    base = torch.ones(6)
    inputs = {"x": base[:4], "z": base[2:]}
    bump, read = (aten.add_.Tensor, "%x", 1), (aten.neg.default, "%z")
    before = graph(inputs=inputs, a=bump, b=read, returns="b")
    after = graph(inputs=inputs, b=read, a=bump, returns="b")
    assert said(judged(after, before)).startswith("refuted")


def test_symbolic_sizes_are_followed_as_whole_tensors():
    def verdict(before, after):
        return compared(before, after, (5, 3), mode="symbolic").verdict

    def bumped(x):
        return [(y := x * 2)[1:].add_(1), y.sum()][1]

    assert verdict(lambda x: [x.t().sin(), bumped(x)][1], bumped) == "proved"
    assert verdict(bumped, lambda x: [(y := x * 2).sum(), y[1:].add_(1)][0]) == "unknown"
    assert verdict(bumped, lambda x: [(y := x * 2)[2:].add_(1), y.sum()][1]) == "unknown"
    assert verdict(bumped, lambda x: [(x * 2)[1:].add_(1), (x * 2).sum()][1]) == "unknown"


def test_a_call_of_unknown_effects_is_neither_merged_nor_run_until_it_is_declared():
    def mystery(x):
        raise AssertionError("the user's code was run")

    call, add = (mystery, "%x"), aten.add.Tensor
    twice = graph(a=call, b=call, c=(add, "%a", "%b"), returns="c")
    once = graph(a=call, c=(add, "%a", "%a"), returns="c")
    dead = graph(d=(aten.neg.default, "%z"), a=call, c=(add, "%a", "%a"), returns="c")
    assert (judged(once, twice).verdict, judged(once, dead).verdict) == ("unknown", "proved")
    late, early = (
        graph(returns="n", **nodes)
        for nodes in (
            {"a": call, "n": (aten.neg.default, "%x")},
            {"n": (aten.neg.default, "%x"), "a": call},
        )
    )
    assert judged(early, late).verdict == "unknown"
    schedproof.declare_effects(mystery, random=True)
    assert judged(once, twice).verdict == "unknown"
    schedproof.declare_effects(mystery)
    assert (judged(once, twice).verdict, judged(early, late).verdict) == ("proved", "proved")


def test_a_node_keeps_its_mode():
    on, off = ((torch.set_autocast_enabled, "cpu", flag) for flag in (True, False))
    product = (aten.mm.default, "%x", "%z")
    inside = graph(on=on, m=product, off=off, returns="m")
    assert judged(graph(on=on, off=off, m=product, returns="m"), inside).verdict == "unknown"
    dead = graph(on=on, d=product, m=product, off=off, returns="m")
    assert judged(dead, inside).verdict == "proved"


@pytest.mark.parametrize(("trained", "verdict"), [(False, "proved"), (True, "unknown")])
def test_a_detach_counts_where_autograd_may_record(trained, verdict):
    inputs = {"x": torch.ones(4, requires_grad=trained)}
    before = graph(
        inputs=inputs, d=(aten.detach.default, "%x"), n=(aten.neg.default, "%d"), returns="n"
    )
    report = judged(graph(inputs=inputs, n=(aten.neg.default, "%x"), returns="n"), before)
    assert report.verdict == verdict
    assert any("backward pass" in each for each in report.assumptions) == trained


def test_what_is_sent_and_the_order_of_receives_count():
    def messages(sent, first, second):
        return graph(
            s=(c10d.isend.default, sent, 1, 0, "0"),
            e=(aten.empty.memory_format, [4]),
            f=(aten.empty.memory_format, [4]),
            a=(c10d.irecv.default, first, 1, 0, "0"),
            b=(c10d.irecv.default, second, 1, 0, "0"),
            returns="e f",
        )

    before = messages("%x", "%e", "%f")
    assert judged(messages("%x", "%e", "%f"), before).verdict == "proved"
    assert "what is sent to member 1 of group 0" in said(judged(messages("%z", "%e", "%f"), before))
    assert judged(messages("%x", "%f", "%e"), before).verdict == "unknown"


def test_an_input_that_is_waited_for_holds_something_else_until_then():
    assert compared(lambda x: c10d.wait_tensor(x) * 2, lambda x: x * 2).verdict == "unknown"
    twice = compared(
        lambda x: c10d.wait_tensor(c10d.wait_tensor(x)) * 2, lambda x: c10d.wait_tensor(x) * 2
    )
    assert twice.verdict == "proved"


def test_inputs_are_known_by_position_and_constants_are_not_free():
    one, other = (fx.symbolic_trace(f) for f in (lambda x, y: x - y, lambda y, x: x - y))
    assert judged(other, one).verdict == "unknown"
    assert "has 1 inputs, and had 2" in said(judged(traced(lambda x: x), traced(stacked)))
    ones = {"p": torch.ones(4, 4), "q": torch.ones(4, 4)}
    p, q = (graph(attributes=ones, c=(aten.clone.default, n), returns="c") for n in ("%p", "%q"))
    assert judged(q, p).verdict == "unknown"
    edited = graph(attributes={"p": torch.zeros(4, 4)}, c=(aten.clone.default, "%p"), returns="c")
    assert "attribute p has another value" in said(judged(edited, p))


def test_a_graph_that_cannot_be_followed_is_still_the_same_as_itself():
    def function(x):
        return x.clone().t_()

    assert said(compared(function, function)) == "proved"
