"""What a call can see and change beside its arguments' elements, and what memory it may share."""

from unittest import mock

import pytest
import torch
from torch import fx

import schedproof
from schedproof.specs.fx.effects import Effects
from schedproof.specs.fx.live import read_graph
from schedproof.specs.values import reader
from schedproof.specs.values.program import Move
from schedproof.specs.values.reader import read_values
from tests.support.fx import graph, node
from tests.support.values import aten, c10d, judged, said
from tests.support.written import call, numbered, rewritten, written

pytestmark = pytest.mark.nightly

neg, add_ = aten.neg.default, aten.add_.Tensor


def unknown(x):
    return x + 1


def pair(x):
    return x + 1, x + 2


def triple(x):
    return x + 1, x + 2, x + 3


def first(x, y):
    return x


def bump(x, y):
    x.add_(1)


def fetch(x, peer):
    return x


@pytest.fixture(autouse=True)
def declared():
    schedproof.declare_effects(pair)
    schedproof.declare_effects(triple)
    schedproof.declare_effects(first, aliases=["x"])
    schedproof.declare_effects(bump, writes=["x"])
    schedproof.declare_effects(fetch, writes=["x"], communicates="receive", peer="peer")


def last(*values):
    return values[-1]


def without(dead):
    """A graph that makes a call and ignores its result, and the graph without it."""
    return lambda x, y: last(dead(x, y), neg(x)), lambda x, y: neg(x)


def across(tensors):
    """The first of two tensors is read before the second is written, and then after."""

    def early(x, y):
        read, target = tensors(x, y)
        return [neg(read), add_(target, 1)][0]

    def late(x, y):
        read, target = tensors(x, y)
        return [add_(target, 1), neg(read)][1]

    return early, late


def of_both(function):
    """One function of `x`, and of a copy of it."""
    return lambda x, y: function(x, y), lambda x, y: function(x.clone(), y)


def alias(x):
    """A view whose layout is left to PyTorch."""
    return aten.view_as.default(x, x)


def norm(training):
    def statistics(x, y, *, used):
        mean, variance = y[0].clone(), y[1].clone()
        if used:
            aten.native_batch_norm.default(x.clone(), None, None, mean, variance, training, 0.1, 1)
        return neg(mean)

    return tuple(lambda x, y, used=used: statistics(x, y, used=used) for used in (True, False))


def received(receive):
    return tuple(lambda x, y, n=n: receive(x.new_empty(4).copy_(y[n])) for n in (0, 1))


def with_other_rest(function):
    """One function of the first row, in storages whose other rows differ."""
    return (
        lambda x, y: function(torch.cat([x, x])[0]),
        lambda x, y: function(torch.cat([x, y])[0]),
    )


def before_a_read(one, other):
    """Each writes through aliases of a copy, which is then read."""
    return tuple(lambda x, y, f=f: last(f(z := x.clone(), y), neg(z)) for f in (one, other))


def overlapping(target, operand):
    def function(x, y):
        ones = x.view(-1).clone().fill_(1)
        return add_(ones[target : target + 3], ones[operand : operand + 3]).clone()

    return function


def added_to_an_alias(start):
    def function(x, y):
        target = alias(ones := x[0].clone())
        return add_(target[1:], ones.fill_(1)[start : start + 3]).clone()

    return function


def reduced(x):
    return c10d.all_reduce.default(x, "sum", "0")


def in_autocast(x, y):
    call(torch.set_autocast_enabled, "cpu", True)
    return [aten.mm.default(x, y), call(torch.set_autocast_enabled, "cpu", False)][0]


def strided_copy(x, offset=None):
    return aten.as_strided_copy.default(x, [4], [1], offset)


PROVED = {
    "a norm that does not train": norm(False),
    "a dropout that is off": without(lambda x, y: aten.native_dropout.default(x, 0.5, False)),
    "a result and its argument": across(lambda x, y: (x, call(pair, x)[0])),
    "a result and what it does not alias": across(lambda x, y: (y, call(first, x.clone(), y))),
    "two results of PyTorch's": across(lambda x, y: ((r := aten.max.dim(x, 0))[1], r[0])),
    "a size is no alias": across(lambda x, y: last(x.size(0), (x, y))),
    "an alias of another tensor": across(lambda x, y: (alias(x), alias(y))),
    "a shape and not the elements": (
        lambda x, y: x.new_zeros(aten.sym_size.int(x, 0)),
        lambda x, y: y.new_zeros(aten.sym_size.int(y, 0)),
    ),
    "what a receive overwrites": received(lambda x: c10d.irecv.default(x, 1, 0, "0")),
    "a row, whatever is beside it": with_other_rest(neg),
    "a row that is written": with_other_rest(lambda x: add_(x, 1).clone()),
    "a row that is sent": with_other_rest(lambda x: last(c10d.isend.default(x, 1, 0, "0"), None)),
    "repeats that are filled": with_other_rest(lambda x: last(x.expand(2, 4).fill_(1), x.clone())),
    "a strided copy": of_both(lambda x, y: strided_copy(x, 4)),
    "a dead alias": before_a_read(
        lambda z, y: add_(alias(z), 1), lambda z, y: [add_(alias(z), 1), alias(z)]
    ),
    "a read between writes": before_a_read(
        lambda z, y: [add_(a := alias(z), 1), add_(a, 1)],
        lambda z, y: [add_(a := alias(z), 1), neg(a), add_(a, 1)],
    ),
    "operands beside the target": (
        lambda x, y: add_((z := x.clone())[1], z[0]).add_(z[2]).clone(),
        lambda x, y: add_(x[1].clone(), x[0]).add_(x[2]).clone(),
    ),
    "an out of the right shape": (
        lambda x, y: aten.neg.out(x, out=y),
        lambda x, y: aten.neg.out(x.clone(), out=y),
    ),
    "an index in place": (
        lambda x, y: aten.tril.default(x),
        lambda x, y: aten.tril_.default(x.clone(), 0),
    ),
    "a list in place": (
        lambda x, y: aten._foreach_add.Scalar([x], 1)[0],
        lambda x, y: last(aten._foreach_add_.Scalar([z := x.clone()], 1), z),
    ),
    "pointwise in another order": (
        lambda x, y: neg(x.t()).contiguous(),
        lambda x, y: neg(x.t().contiguous()),
    ),
    "a gap between rows": (
        lambda x, y: aten.sum.default(x[:, :2]),
        lambda x, y: aten.sum.default(x[:, :2].contiguous()),
    ),
    "an axis of one": (
        lambda x, y: aten.sum.default(x[:1]),
        lambda x, y: aten.sum.default(x[0][:, None].t()),
    ),
    "an added factory": without(lambda x, y: call(aten.arange.default, 3))[::-1],
    "an added write": without(lambda x, y: add_(x.clone(), x.size(0)))[::-1],
    "a result that is restrided": of_both(lambda x, y: neg(x).as_strided((2,), (3,), 1)),
    "two outs": of_both(
        lambda x, y: aten.max.dim_max(
            x, 0, max=y[0], max_values=aten.new_zeros.default(y, [4], dtype=torch.long)
        )[0]
    ),
    "where operands overlap alike": (overlapping(1, 2), overlapping(2, 3)),
}
NOT_PROVED = {
    "a norm that trains": norm(True),
    "a dropout that is on": without(lambda x, y: aten.native_dropout.default(x, 0.5, True)),
    "a dead call of unknown effects": without(lambda x, y: call(unknown, x.clone())),
    "a dead send": without(lambda x, y: c10d.isend.default(x, 1, 0, "0")),
    "a dead switch of mode": without(lambda x, y: call(torch.set_autocast_enabled, "cpu", False)),
    "two results of a declared call": across(lambda x, y: ((r := call(pair, x))[0], r[1])),
    "the later of three results": across(lambda x, y: ((r := call(triple, x))[1], r[2])),
    "a result and what it aliases": across(lambda x, y: (x, call(first, x, y))),
    "an unknown result": across(lambda x, y: (x, call(unknown, x))),
    "an alias": across(lambda x, y: (alias(x), x)),
    "an alias of an alias": across(lambda x, y: (alias(x), alias(alias(x)))),
    "aliases that are joined later": across(
        lambda x, y: ((a := alias(x)), last(b := alias(y), call(unknown, [a, b]), b))
    ),
    "what a declared receive keeps": received(lambda x: last(call(fetch, x, 1), x)),
    "the size of another axis": (
        lambda x, y: aten.sym_size.int(x[1:], 0),
        lambda x, y: aten.sym_size.int(x[2:], 0),
    ),
    "a stride": (
        lambda x, y: aten.sym_stride.int(x[:1], 0),
        lambda x, y: aten.sym_stride.int(x[0][:, None].t(), 0),
    ),
    "an offset": (lambda x, y: x[1].storage_offset(), lambda x, y: x[2].storage_offset()),
    "the shape of a size from data": (
        lambda x, y: aten.sym_size.int(x.nonzero(), 0),
        lambda x, y: aten.sym_size.int(y.nonzero(), 0),
    ),
    "two empties": (
        lambda x, y: [call(torch.empty, 4), call(torch.empty, 4)],
        lambda x, y: [call(torch.empty, 4), call(torch.empty, 4)][::-1],
    ),
    "what is beside a strided copy": with_other_rest(lambda x: strided_copy(x, 16)),
    "what is beside a send with gaps": with_other_rest(
        lambda x: last(c10d.isend.default(x[::2], 1, 0, "0"), None)
    ),
    "what is beside windows that are written": with_other_rest(
        lambda x: last(add_(x.unfold(0, 2, 1), 1), x.clone())
    ),
    "where a strided copy starts": (
        lambda x, y: strided_copy(x.view(-1)[:1].expand(2, 4).contiguous()[0]),
        lambda x, y: strided_copy(x.view(-1)[:1].expand(2, 4).contiguous()[1]),
    ),
    "a write through an alias": before_a_read(
        lambda z, y: add_(alias(z), 1), lambda z, y: add_(alias(z), 2)
    ),
    "an earlier write through an alias": before_a_read(
        lambda z, y: [(a := alias(z))[0].fill_(1), a[1].fill_(3)],
        lambda z, y: [(a := alias(z))[0].fill_(2), a[1].fill_(3)],
    ),
    "the place of a write": before_a_read(
        lambda z, y: alias(z)[0].fill_(1), lambda z, y: alias(z)[1].fill_(1)
    ),
    "the shape of a write": before_a_read(
        lambda z, y: alias(z)[0].fill_(1), lambda z, y: alias(z)[:, 0].fill_(1)
    ),
    "which alias is written": before_a_read(
        lambda z, y: [alias(z[0]), alias(z[1])][0].fill_(1),
        lambda z, y: [alias(z[0]), alias(z[1])][1].fill_(1),
    ),
    "where an alias lies": before_a_read(
        lambda z, y: alias(z.fill_(0)[0]).fill_(1), lambda z, y: alias(z.fill_(0)[1]).fill_(1)
    ),
    "a part of a tensor that an alias overwrote": before_a_read(
        lambda z, y: [alias(z).fill_(1), z[0].fill_(0)],
        lambda z, y: [a := alias(z), z[0].fill_(0), a.fill_(1)],
    ),
    "an operand that may be the target": (
        lambda x, y: add_(z := x.clone(), alias(z)),
        lambda x, y: add_(z := x.clone(), alias(z).clone()),
    ),
    "how far operands overlap": (
        lambda x, y: add_((z := x.new_ones(4).fill_(1))[:3], z[1:]),
        lambda x, y: add_((z := x.new_ones(4).fill_(1))[:3], z[:3]),
    ),
    "a list that writes one tensor twice": (
        lambda x, y: aten._foreach_add.Scalar([x, x], 1)[1],
        lambda x, y: last(aten._foreach_add_.Scalar([z := x.clone(), z], 1), z),
    ),
    "a declared write": before_a_read(lambda z, y: call(bump, z, y), lambda z, y: call(bump, y, z)),
    "a list or a tuple of indices": (
        lambda x, y: x[[0, y[0].long() * 0]],
        lambda x, y: x[0, y[0].long() * 0],
    ),
    "a slice with a tensor": (
        lambda x, y: x[: x[0, 0].long() : 1].clone(),
        lambda x, y: x[: x[0, 1].long() : 1].clone(),
    ),
    "a named argument": (lambda x, y: torch.add(x, other=y), lambda x, y: torch.add(x, other=x)),
    "the peer": tuple(
        lambda x, y, n=n: last(c10d.isend.default(x, n, 0, "0"), None) for n in (1, 2)
    ),
    "bytes beside an input": (
        lambda x, y: neg(x),
        lambda x, y: last(y.as_strided((1,), (1,), 0).fill_(0), neg(x)),
    ),
    "gaps that a method may see": (
        lambda x, y: x[:, :2].sum(),
        lambda x, y: x[:, :2].contiguous().sum(),
    ),
    "gaps that a draw may see": (
        lambda x, y: aten.bernoulli.p(x[:, :2], 0.5),
        lambda x, y: aten.bernoulli.p(x[:, :2].contiguous(), 0.5),
    ),
    "a type that autocast chose": (
        lambda x, y: aten._to_copy.default(in_autocast(x, y), dtype=torch.float32),
        lambda x, y: in_autocast(x, y).clone(),
    ),
    "an empty of no known size": tuple(
        lambda x, y, n=n: call(torch.empty, reduced(x).size(0), n) for n in (1, 2)
    ),
    "how aliases overlap": tuple(
        lambda x, y, n=n: add_(alias((z := x[0].clone().fill_(1))[1:]), alias(z[n : n + 3])).clone()
        for n in (0, 1)
    ),
    "what fills repeats": tuple(
        lambda x, y, n=n: last(x.expand(2, 4, 4).fill_(n), None) for n in (1, 2)
    ),
    "what is beside one payload of two": with_other_rest(
        lambda x: last(c10d.all_reduce_coalesced_.default([x[::2], z := x.clone()], "sum", "0"), z)
    ),
    "a payload that an alias overwrote": tuple(
        lambda x, y, n=n: last(alias(z := x.clone()).fill_(n), reduced(z)) for n in (1, 2)
    ),
    "a payload of no known size that an alias overwrote": tuple(
        lambda x, y, n=n: last(alias(z := x.nonzero()).fill_(n), reduced(z)) for n in (1, 2)
    ),
    "a collective into an alias": before_a_read(
        lambda z, y: c10d.all_reduce_.default(alias(z), "sum", "0"),
        lambda z, y: c10d.all_reduce_.default(alias(z), "max", "0"),
    ),
    "which of two operands leads": (overlapping(0, 1), overlapping(1, 0)),
    "how far an alias overlaps": (added_to_an_alias(0), added_to_an_alias(1)),
    "an output that a write overtook": tuple(
        lambda x, y, n=n: [alias(z := x.clone()), z.fill_(n)][0] for n in (1, 2)
    ),
    "an output that may be another": (
        lambda x, y: [z := x.clone(), last(x.clone(), alias(z))],
        lambda x, y: [z := x.clone(), x.clone(), alias(z)][1:],
    ),
    "a read before a collective into an alias": (
        lambda x, y: [neg(z := x.clone()), c10d.all_reduce_.default(alias(z), "sum", "0")][0],
        lambda x, y: last(c10d.all_reduce_.default(alias(z := x.clone()), "sum", "0"), neg(z)),
    ),
    "where a slice ends": tuple(
        lambda x, y, n=n: neg(x[: aten._local_scalar_dense.default(aten.argmin.default(y[n]))])
        for n in (0, 1)
    ),
    "a value of no known layout that is returned twice": (
        lambda x, y: [x.nonzero(), x.nonzero()],
        lambda x, y: [n := x.nonzero(), n],
    ),
    "the size of what a receive fills": (
        lambda x, y: c10d.irecv.default(x.nonzero(), 1, 0, "0"),
        lambda x, y: c10d.irecv.default(y.nonzero(), 1, 0, "0"),
    ),
    "the size of what is filled": (
        lambda x, y: aten.fill_.Scalar(x.nonzero(), 1),
        lambda x, y: aten.fill_.Scalar(y.nonzero(), 1),
    ),
    "a view of no known layout": (
        lambda x, y: x.nonzero().clone(),
        lambda x, y: torch.stack([x.nonzero()])[0],
    ),
}


def inputs():
    return numbered(4, 4), numbered(5, 4)[1:]


def verdict(before, after):
    return judged(written(after, *inputs()), written(before, *inputs())).verdict


@pytest.mark.parametrize("case", PROVED)
def test_what_no_call_can_see_may_change(case):
    assert verdict(*PROVED[case]) == "proved"


@pytest.mark.parametrize("case", NOT_PROVED)
def test_what_a_call_may_see_must_stay(case):
    before, after = NOT_PROVED[case]
    assert verdict(before, after) != "proved"
    assert verdict(before, lambda x, y: last(y.t(), before(x, y))) == "proved"


def test_calls_of_unknown_effects_are_said_to_differ_in_what_they_are_given():
    text = said(rewritten(lambda x: last(call(unknown, 1), None), lambda x: None))
    assert text.startswith("unknown: the generator's state is")


@pytest.mark.parametrize(
    ("other", "expected"), [((unknown, "%z"), "unknown"), ((aten.sin.default, "%z"), "proved")]
)
def test_only_a_call_of_unknown_effects_may_touch_an_attribute(other, expected):
    held = {"p": torch.ones(4, 4)}
    for own in ((neg, "%p"), (add_, "%p", 1)):
        orders = ({"a": other, "b": own}, {"b": own, "a": other})
        graphs = (graph(attributes=held, **nodes, returns="a b") for nodes in orders)
        assert judged(*graphs).verdict == expected


@pytest.mark.parametrize(
    ("other", "expected"), [((unknown, 1), "unknown"), ((first, "%z", 1), "proved")]
)
def test_only_an_unknown_result_may_be_an_attribute(other, expected):
    read, write = {"r": (neg, "%a")}, {"w": (add_, "%p", 1)}
    graphs = (
        graph(attributes={"p": torch.ones(4)}, a=other, **nodes, returns="r")
        for nodes in (read | write, write | read)
    )
    assert judged(*graphs).verdict == expected


def test_a_layer_reads_its_own_weights():
    class Model(torch.nn.Module):
        def __init__(self, layer, late):
            super().__init__()
            self.layer, self.late = layer, late

        def forward(self, x):
            steps = [lambda: self.layer(x), lambda: self.layer.weight.zero_()]
            return [step() for step in steps[:: self.late]][:: self.late][0]

    layer = torch.nn.Linear(4, 4).requires_grad_(False)
    graphs = (fx.symbolic_trace(Model(layer, late)) for late in (1, -1))
    assert judged(*graphs).verdict == "unknown"


def test_a_peer_that_is_computed_is_not_followed():
    def sending(x):
        return c10d.isend.default(x, x.size(0), 0, "0")

    def in_a_group(x):
        return c10d.all_reduce.default(x, "sum", x.size(0))

    for function, name in ((sending, "dst"), (in_a_group, "group_name")):
        text = said(rewritten(function, lambda x: x))
        assert text.startswith(f"unknown: the {name} of") and text.endswith("is not a constant")


def test_what_is_detached_has_no_history_to_cut_off():
    def detached(times):
        def function(x):
            x = aten.add.Tensor(x, call(aten.zeros.default, [4]))
            for _ in range(times):
                x = x.detach()
            return neg(x)

        return function

    trained = torch.ones(4, requires_grad=True)
    assert rewritten(detached(1), detached(2), trained).verdict == "proved"
    assert rewritten(detached(1), detached(0), trained).verdict == "unknown"


@pytest.mark.parametrize(("trained", "expected"), [(False, "proved"), (True, "unknown")])
def test_a_move_keeps_its_mode_if_autograd_may_record_it(trained, expected):
    def mode(on):
        return call(torch._C._set_grad_enabled, on)

    def inside(x, y):
        return [mode(False), torch.cat([x, y]), mode(True)][1]

    def outside(x, y):
        return last(mode(False), mode(True), torch.cat([x, y]))

    given = torch.ones(4, requires_grad=trained), torch.ones(4)
    assert rewritten(inside, outside, *given).verdict == expected


def test_a_rewritten_call_with_no_meta_has_the_layout_that_the_baseline_traced():
    before, after = (written(lambda x: neg(call(pair, x)[1])) for _ in range(2))
    node(after, "pair").meta.clear()
    assert judged(after, before).verdict == "proved"


def test_only_outs_that_all_keep_their_size_are_followed():
    def outs(*, one, other):
        return one, other

    def grown(x, *, out):
        return x, out

    schedproof.declare_effects(outs, resizes=["one", "other"])
    schedproof.declare_effects(grown, resizes=["x", "out"])
    for function in (
        lambda x, y: call(outs, one=x, other=y[:0]),
        lambda x, y: call(grown, x, out=y),
        lambda x, y: aten.nonzero.out(x, out=x.nonzero().new_empty(16, 2)),
        lambda x, y: aten.nonzero.out(x, out=aten.new_zeros.default(x, [16, 2], dtype=torch.long)),
    ):
        assert "may change the size" in said(rewritten(function, lambda x, y: x))


def test_writes_that_two_families_of_aliases_had_seen_count_once_they_are_joined():
    def joined(seen, one, other):
        def function(x, y):
            a, b = x.clone(), y.clone()
            aliases = alias(a), alias(b)
            call(either, a.fill_(one)[:0], b.fill_(other)[:0])
            return neg(aliases[seen])

        return function

    def either(x, y):
        return x

    schedproof.declare_effects(either, aliases=["x", "y"])
    assert verdict(joined(0, 1, 1), joined(0, 1, 1)) == "proved"
    assert verdict(joined(0, 1, 1), joined(0, 2, 1)) == "unknown"
    assert verdict(joined(1, 1, 1), joined(1, 1, 2)) == "unknown"


def test_a_wait_for_a_launch_of_the_graphs_own_changes_nothing():
    def waited(x, y):
        return neg(c10d.wait_tensor(c10d.all_reduce_.default(x, "sum", "0")))

    assert verdict(waited, lambda x, y: neg(c10d.all_reduce_.default(x, "sum", "0"))) == "proved"
    for view in (alias, lambda x: add_(x, 1)):
        pair = (lambda x, y, v=view: neg(c10d.wait_tensor(v(x))), lambda x, y, v=view: neg(v(x)))
        assert verdict(*pair) == "unknown"


def test_a_number_that_is_returned_twice_shares_no_memory():
    assert (
        verdict(lambda x, y: [x.size(0), x.size(0)], lambda x, y: [n := x.size(0), n]) == "proved"
    )


def test_a_declared_operator_is_not_read_by_its_name():
    def moved(declared):
        records = read_graph(written(lambda x: aten.clone.default(x)))
        with mock.patch.object(reader, "effects_in") as effects:
            effects.return_value = {node.name: Effects(declared=declared) for node in records}
            return any(isinstance(step, Move) for step in read_values(records, records)[0].steps)

    assert (moved(False), moved(True)) == (True, False)


def test_a_declared_operator_of_pytorchs_may_see_the_gaps_between_rows(monkeypatch):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})
    schedproof.declare_effects(aten.sum.default)
    assert verdict(*PROVED["a gap between rows"]) == "unknown"
