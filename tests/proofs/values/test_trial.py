"""A run on seeded data is a witness only of a difference that is real."""

import pytest
import torch

import schedproof
from schedproof.proofs.values import trial
from schedproof.specs.fx.live import read_graph
from schedproof.specs.values.reader import read_values
from tests.support.fx import graph
from tests.support.values import aten, c10d, gather, judged, reduce, said, scatter, traced
from tests.support.written import call, numbered, rewritten, written

neg, mul, add = aten.neg.default, aten.mul.Tensor, aten.add.Tensor


def rows(x):
    return aten.view.default(gather(x), [2, 4, 4])


def row(x, member):
    return aten.select.int(rows(x), 0, member)


def exchange(x):
    return c10d.all_to_all_single.default(x, [2, 2], [2, 2], "0")


def in_place(x):
    c10d.wait_tensor(c10d.all_reduce_coalesced_.default([y := neg(x), neg(x)], "sum", "0")[0])
    return neg(y)


def gathered_into(x):
    out = aten.new_empty.default(x, [32])
    c10d.all_gather_into_tensor_out.default(x, 2, "0", out=out)
    return aten.view.default(out, [2, 4, 4])


def half_filled(x, value):
    out = aten.new_empty.default(x, [2, 4])
    aten.fill_.Scalar(aten.select.int(out, 0, 1), value)
    return out


def drawn_around(x):
    first, _ = aten.rand_like.default(x), reduce(x)
    return add(first, aten.rand_like.default(x))


#: Pairs that are equal, though no law of the terms says so.
EQUAL = {
    "sum": (reduce, lambda x: aten.sum.dim_IntList(rows(x), [0])),
    "avg": (lambda x: reduce(x, "avg"), lambda x: aten.mean.dim(rows(x), [0])),
    "product": (lambda x: reduce(x, "product"), lambda x: mul(row(x, 0), row(x, 1))),
    "max": (lambda x: reduce(x, "max"), lambda x: aten.amax.default(rows(x), [0])),
    "min": (lambda x: reduce(x, "min"), lambda x: aten.amin.default(rows(x), [0])),
    "broadcast": (lambda x: c10d.broadcast.default(x, 1, "0"), lambda x: mul(row(x, 1), 1)),
    "all-to-all": (
        scatter,
        lambda x: aten.sum.dim_IntList(aten.view.default(exchange(x), [2, 2, 4]), [0]),
    ),
    "in place": (reduce, in_place),
    "into a tensor": (lambda x: mul(rows(x), 1), gathered_into),
    "rounding": (lambda x: mul(x, 3), lambda x: mul(mul(x, 30), 0.1)),
    "rounding near 0": (lambda x: mul(x, 0), lambda x: mul(x, 1e-9)),
    "draws": (
        drawn_around,
        lambda x: [
            drawn := add(aten.rand_like.default(x), aten.rand_like.default(x)),
            reduce(x),
            mul(drawn, 1),
        ][2],
    ),
    "uninitialised": (lambda x: half_filled(x, 1), lambda x: aten.new_ones.default(x, [2, 4])),
}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("case", EQUAL)
@pytest.mark.nightly
def test_equal_values_have_no_witness_and_others_do(case, ranks):
    before, after = EQUAL[case]
    verdicts = [
        rewritten(lambda x: before(x), spoiled, ranks=ranks).verdict
        for spoiled in (lambda x: after(x), lambda x: add(after(x), 0.01))
    ]
    assert verdicts == ["unknown", "refuted"]


@pytest.mark.parametrize(
    ("dtype", "scale", "within"),
    [(torch.float32, 1, 2**-14), (torch.float32, 64, 2**-8), (torch.half, 1, 2**-5)],
)
@pytest.mark.nightly
def test_a_difference_counts_past_a_share_of_the_largest_element(dtype, scale, within):
    def constants(first):
        values = (first, -scale, float("inf"), -float("inf"), float("nan"))
        return lambda x: aten.cat.default(
            [aten.new_full.default(x, [1], v, dtype=dtype) for v in values]
        )

    verdicts = [rewritten(constants(0), constants(within * n)).verdict for n in (1, 1.1)]
    assert verdicts == ["unknown", "refuted"]


def test_integers_are_drawn_small_enough_to_be_indices():
    def picked(shift):
        return lambda x, at: add(aten.index_select.default(x, 0, at), shift)

    assert rewritten(picked(0), picked(1), numbered(2), torch.zeros(64).long()).verdict == "refuted"


def test_integers_are_drawn_large_enough_to_differ_and_flags_both_ways():
    square = (lambda x: mul(x, 1), lambda x: mul(x, x))
    assert rewritten(*square, torch.ones(8).long()).verdict == "refuted"
    never = (lambda x: aten.all.default(x), lambda x: aten.any.default(x))
    assert rewritten(*never, torch.ones(6).bool()).verdict == "refuted"


def test_an_output_may_follow_a_number_or_a_tensor_with_no_elements():
    def outputs(factor):
        return lambda x: [1, mul(aten.slice.Tensor(x, 0, 0, 0), factor), mul(x, factor)]

    (finding,) = rewritten(outputs(2), outputs(3)).findings
    assert "of output 1 is" in finding.witness[0]


@pytest.mark.parametrize("limit", ["_MOST_BYTES", "_MOST_STEPS"])
@pytest.mark.nightly
def test_large_graphs_are_not_run(monkeypatch, limit):
    pair = (lambda x: mul(x, 2), lambda x: mul(x, 3))
    assert rewritten(*pair).verdict == "refuted"
    monkeypatch.setattr(trial, limit, 8)
    assert rewritten(*pair).verdict == "unknown"


WORDS = torch.ones(8)
NOT_RUN = {
    "an operator that is not listed": (lambda x: aten.cummax.default(x, 0)[0], [WORDS]),
    "a method": (lambda x: x.neg(), [WORDS]),
    "a send": (lambda x: [c10d.isend.default(x, 1, 0, "0"), x][1], [WORDS]),
    "a target with gaps": (
        lambda x: c10d.all_reduce_.default(aten.slice.Tensor(x, 0, 0, 8, 2), "sum", "0"),
        [WORDS],
    ),
    "one of two targets with gaps": (
        lambda x: c10d.all_reduce_coalesced_.default([x[::2], neg(x)], "sum", "0")[1],
        [WORDS],
    ),
    "two devices": (lambda x, y: x, [WORDS, torch.ones(8, device="meta")]),
    "one storage of two types": (lambda x, y: x, [WORDS, WORDS.view(torch.int32)]),
}


@pytest.mark.parametrize("case", NOT_RUN)
@pytest.mark.nightly
def test_what_cannot_be_run_faithfully_has_no_witness(case):
    function, inputs = NOT_RUN[case]
    graphs = [
        written(lambda *given, n=n: add(function(*given), n), *(x.detach() for x in inputs))
        for n in (1, 2)
    ]
    assert judged(*graphs).verdict == "unknown"


def test_a_constant_is_not_drawn_at_random():
    ones = {"p": torch.ones(4, 4)}
    graphs = [graph(attributes=ones, y=(mul, "%p", other), returns="y") for other in (1, "%p")]
    assert judged(*graphs).verdict == "unknown"


def test_a_run_stays_on_the_cpu_however_a_device_is_spelt():
    def made(value):
        return lambda x: call(aten.full.default, [2], value, device="meta")

    assert rewritten(made(1.0), made(2.0)).verdict == "refuted"


def test_a_run_leaves_the_generator_as_it_was():
    state = torch.get_rng_state()
    assert rewritten(lambda x: mul(x, 2), lambda x: mul(x, 3)).verdict == "refuted"
    assert torch.get_rng_state().equal(state)


def test_ranks_that_disagree_on_a_collective_are_not_run():
    def ranks(shift, ops):
        return [written(lambda x, op=op: add(reduce(x, op), shift), WORDS) for op in ops]

    for ops, verdict in ((("max", "max"), "refuted"), (("sum", "max"), "unknown")):
        assert judged(ranks(1, ops), ranks(2, ops)).verdict == verdict


def test_a_run_takes_each_result_of_a_coalesced_collective():
    def second(x):
        return c10d.all_reduce_coalesced.default([neg(x), mul(x, 1)], "sum", "0")[1]

    assert rewritten(lambda x: reduce(x), second).verdict == "unknown"
    assert rewritten(lambda x: reduce(neg(x)), second).verdict == "refuted"


def test_a_graph_is_not_run_if_either_side_computes_on_a_tensor_of_no_known_size():
    def verdict(use):
        return rewritten(
            lambda x: [use(aten.nonzero.default(x)), mul(x, 2)][1], lambda x: mul(x, 3)
        ).verdict

    assert (verdict(lambda found: found), verdict(neg)) == ("refuted", "unknown")


def test_an_operator_whose_effects_are_declared_is_not_run(monkeypatch):
    monkeypatch.setattr("schedproof.specs.fx.declared._DECLARED", {})
    pair = (lambda x: mul(x, 2), lambda x: aten.sinh.default(x))
    assert rewritten(*pair).verdict == "refuted"
    schedproof.declare_effects(aten.sinh.default)
    assert rewritten(*pair).verdict == "unknown"


def test_a_run_compares_no_outputs_of_different_shapes():
    (finding,) = rewritten(lambda x: neg(x), lambda x: aten.rand_like.default(x[1:])).findings
    assert finding.witness == ["on seeded random inputs, the generator's state ends up different"]


@pytest.mark.parametrize(
    "collective",
    [
        lambda x: gather(x, 1),
        lambda x: aten.view.default(c10d.broadcast.default(aten.t.default(x), 0, "0"), [16]),
    ],
    ids=["a group of one", "a result is contiguous"],
)
def test_a_run_gets_through_a_collective(collective):
    pair = (lambda x: mul(collective(x), 2), lambda x: mul(collective(x), 3))
    assert rewritten(*pair).verdict == "refuted"


@pytest.mark.parametrize(
    ("collectives", "counts"),
    [([gather, gather], [1, 1]), ([gather, neg], []), ([lambda x: gather(x, 3)] * 2, [])],
    ids=["both arrive", "one waits for ever", "the group is smaller than the call says"],
)
def test_a_run_that_real_ranks_could_not_end_shows_nothing(collectives, counts):
    after, before = (
        [read_graph(written(lambda x, f=f, n=n: mul(f(x), n), WORDS)) for f in collectives]
        for n in (2, 3)
    )
    found = trial.tried(after, before, list(map(read_values, after, before)), [{"0": (0, 1)}] * 2)
    assert list(map(len, found)) == counts


@pytest.mark.parametrize(("takes", "verdict"), [([2, 2], "refuted"), ([2, 6], "unknown")])
def test_copies_of_a_rank_are_no_witness_if_they_send_other_than_it_takes(takes, verdict):
    """The mean of 8 rows is their sum over 8, but copies of this rank would bring it only 4."""

    def rows(x):
        return c10d.wait_tensor(c10d.all_to_all_single.default(x, takes, [2, 2], "0"))

    before = traced(lambda x: gather(rows(x).mean(0)))
    after = traced(lambda x: gather(rows(x).sum(0) / 8))
    assert said(judged(after, before)).startswith(verdict)
