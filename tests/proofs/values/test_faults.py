"""What a report says of a difference: the element, where it came from, and the witness."""

import pytest
import torch

from schedproof.proofs.settings import Settings
from schedproof.proofs.values import evaluation
from schedproof.proofs.values.boxes import TooIntricateError
from schedproof.proofs.values.check import with_same_values
from schedproof.proofs.values.contents import Content
from schedproof.specs.claims import unknown
from schedproof.specs.fx.live import read_graph
from schedproof.specs.report import Report
from tests.support.values import aten, c10d, gather, judged, reduce, said, scatter
from tests.support.written import numbered, rewritten, written

neg, mul, add = aten.neg.default, aten.mul.Tensor, aten.add.Tensor


def cast(x, dtype):
    return aten._to_copy.default(x, dtype=dtype)


def deep(x, times):
    for _ in range(times):
        x = cast(cast(x, torch.float64), torch.float32)
    return x


def halves(x):
    """The same elements, put together from bytes that lie apart."""
    raw = x.view(torch.uint8).view(-1, 4)
    return torch.cat([raw[:, 2:], raw[:, :2]], 1).view(torch.float32)


def first_bytes(x):
    """Each element is its own first byte, four times."""
    return x.view(torch.uint8).view(-1, 4)[:, :1].expand(-1, 4).contiguous().view(torch.float32)


def broadcast(x, root):
    return c10d.broadcast.default(x, root, "0")


def halved(x):
    return cast(x, torch.half)


def only(*_):
    return None


#: The two graphs, and what is said of them. The element's own ancestry is the witness.
TRACED = [
    (
        lambda x: x.clone(),
        lambda x: torch.cat([x[:3], x[2:3]]),
        "element [3, 0] of output 0 is element [2, 0] of input 0, and was element [3, 0]",
    ),
    (
        lambda x: halved(x[1:]),
        lambda x: halved(x[:3]),
        "input 0, as float16, and was element [1, 0] of input 0, as float16",
    ),
    (
        lambda x: cast(x[1], torch.int64),
        lambda x: cast(x[2], torch.int64),
        "is element [2, 0] of input 0, as int64",
    ),
    (
        lambda x: x[1, 2].clone(),
        lambda x: aten.new_ones.default(x, []),
        ": output 0 is the constant 1.0, and was element [1, 2] of input 0",
    ),
    (
        lambda x: gather(x[1])[5],
        lambda x: gather(x[1])[2],
        "from member 0 of group 0, and was element [1, 1] of input 0, from member 1",
    ),
    (
        lambda x: scatter(x[1:3]),
        lambda x: scatter(x[2:]),
        "the sum over group 0 of element [2, 0] of input 0 (on member 0, and 16 bytes on",
    ),
    (lambda x: reduce(x, "max"), lambda x: reduce(x, "min"), "is the min over group 0"),
    (
        lambda x: broadcast(x, 2),
        lambda x: broadcast(x, 1),
        "and was element [0, 0] of input 0, from member 2",
    ),
    (lambda x: gather(x[1, :1], 256), lambda x: gather(x[2, :1], 256), "element [0] of output 0"),
    (lambda x: deep(x[1], 5), lambda x: deep(x[2], 5), "is element [2, 0] of input 0, as float64"),
    (
        lambda x: x.clone(),
        lambda x: x.view(2, 8).clone(),
        "output 0 is float32[2, 8] on cpu, and was float32[4, 4] on cpu",
    ),
    (
        lambda x: None,
        lambda x: only(x[2:].zero_()),
        "element [2, 0] of input 0 is the constant 0.0",
    ),
    (lambda x: x.clone(), lambda x: aten.empty_like.default(x), "is uninitialised memory of"),
]
#: Here it takes a run.
RUN = [
    (lambda x: cast(x[1:], torch.int8), lambda x: cast(x[:3], torch.int8), "of input 0, as int8"),
    (
        lambda x: neg(x)[1, 2:],
        lambda x: aten.max.dim(x, 0)[0][2:],
        "is element [2] of max_dim (aten.max.dim), and was element [1, 2] of neg_default",
    ),
    (
        lambda x: aten.sum.default(x),
        lambda x: aten.mean.default(x),
        ": output 0 is mean_default (aten.mean.default), and was sum_default",
    ),
    (
        lambda x: add(x[0], neg(x[1])),
        lambda x: add(x[0], neg(x[2])),
        "output 0 depends on neg_default, and element [0] of its operand 0 is element [2, 0]",
    ),
    (
        lambda x: add(x[0], x[1]),
        lambda x: add(x[0], aten.cat.default([x[1, :3], x[0, :1]])),
        "element [3] of its operand 1 is element [0, 0] of input 0, and was element [1, 3]",
    ),
    (
        lambda x: halved(reduce(neg(x[1]))),
        lambda x: halved(reduce(neg(x[2]))),
        "output 0 depends on neg_default",
    ),
    (
        lambda x: aten.sum.default(x[1:]),
        lambda x: aten.sum.default(x),
        "with other arguments or layouts than it had",
    ),
    (
        lambda x: neg(x[1]),
        lambda x: aten.abs.default(x[2]),
        ": element [0] of output 0 is element [0] of abs_default",
    ),
    (
        lambda x: neg(x[1]),
        lambda x: aten.clone.default(x[2]),
        "is element [2, 0] of input 0, and was element [0] of neg_default",
    ),
    (
        lambda x: neg(neg(x)),
        lambda x: neg(aten.abs.default(x)),
        "output 0 depends on neg_default, and element [0, 0] of its operand 0 is",
    ),
    (
        lambda x: neg(aten.sum.default(x[1:])),
        lambda x: neg(aten.sum.default(x)),
        "output 0 depends on neg_default, and its operand 0 is sum_default",
    ),
    (lambda x: deep(x[1], 6), lambda x: deep(x[2], 6), "is an earlier value, as float64"),
    (lambda x: reduce(reduce(x[1])), lambda x: reduce(reduce(x[2])), "of the sum over group 0"),
    (lambda x: reduce(x), lambda x: reduce(x, "product"), "is the product over group 0"),
    (
        lambda x: only(aten.rand_like.default(x)),
        lambda x: None,
        "is the generator's state at the start, and was rand_like_default",
    ),
]
#: Nothing shows that these differ.
DOUBTFUL = [
    (
        lambda x: cast(halves(x[1]), torch.float64).view(torch.uint8)[3:, 7],
        lambda x: cast(halves(x[2]), torch.float64).view(torch.uint8)[3:, 7],
        "as float64",
    ),
    (
        lambda x: halved(halves(x[1])),
        lambda x: halved(halves(x[2])),
        "is element [2, 0] of input 0, as float16",
    ),
    (
        lambda x: reduce(reduce(x), group="1"),
        lambda x: reduce(reduce(x.t()), group="1"),
        "is the sum over group 1 of the sum over group 0 of element [1, 0]",
    ),
    (lambda x: gather(x[1], 257), lambda x: gather(x[2], 257), "from member 0 of group 0"),
    (lambda x: reduce(gather(x, 1)), lambda x: reduce(gather(x, 1), "max"), "is the max over"),
    (
        lambda x: reduce(reduce(x, "max"), "max"),
        lambda x: reduce(x, "max"),
        "was the max over group 0 of the max",
    ),
    (
        lambda x: reduce(cast(x, torch.bool)),
        lambda x: reduce(cast(x, torch.bool), "max"),
        "as bool",
    ),
    (lambda x: x.clone(), lambda x: deep(x, 1), "as float64, as float32, and was"),
    (
        lambda x: x.clone(),
        lambda x: aten._to_copy.default(x, device="meta"),
        "is float32[4, 4] on meta",
    ),
    (lambda x: x.clone(), lambda x: x.size(0), "output 0 is a value of no known layout"),
    (lambda x: [x.clone()], lambda x: (x.clone(),), "the graph returns ((_)), and returned ([_])"),
    (
        lambda x: None,
        lambda x: only(c10d.irecv.default(x.clone(), 1, 0, "0")),
        "only the rewritten graph changes what is asked of member 1 of group 0",
    ),
    (
        lambda x: only(c10d.isend.default(x, 1, 0, "0")),
        lambda x: None,
        "only the baseline changes what is sent to member 1 of group 0",
    ),
    (
        lambda x: only(reduce(torch.cat([x[0], x[2]]))),
        lambda x: only(reduce(x[0])),
        "nothing exchanges what",
    ),
    (lambda x: mul(reduce(x)[:2], 1), lambda x: scatter(x), "and was element [0, 0] of mul"),
    (lambda x: reduce(broadcast(x, 0), "max"), lambda x: reduce(broadcast(x, 0), "min"), "the min"),
    (
        lambda x: reduce(cast(x, torch.uint8)).view(torch.int32),
        lambda x: reduce(cast(x.t(), torch.uint8).contiguous()).view(torch.int32),
        "as uint8",
    ),
    (lambda x: x[1].view(torch.int32).clone(), lambda x: x[2].view(torch.int32).clone(), "[2, 0]"),
    (lambda x: halves(x[1]), lambda x: halves(x[2]), "is element [2, 0] of input 0"),
    (lambda x: first_bytes(x[1]), lambda x: first_bytes(x[2]), "is element [2, 0] of input 0"),
    (lambda x: gather(x[1], 2)[:4], lambda x: gather(x[2], 3)[:4], "is element [2, 0] of input 0"),
    (lambda x: broadcast(gather(x[1]), 2), lambda x: broadcast(gather(x[2]), 2), "from member 2"),
]


@pytest.mark.parametrize(
    ("before", "after", "words", "witness"),
    [*((*case, "give each element") for case in TRACED), *((*case, "on seeded") for case in RUN)],
)
@pytest.mark.nightly
def test_a_finding_names_the_element_and_its_witness(before, after, words, witness):
    report = rewritten(before, after)
    assert words in said(report)
    assert report.findings[0].witness[-1].startswith(witness)


@pytest.mark.parametrize(("before", "after", "words"), DOUBTFUL)
def test_a_reason_says_what_may_differ(before, after, words):
    text = said(rewritten(before, after))
    assert text.startswith("unknown") and words in text


def test_a_finding_lists_its_nodes_and_counts_the_outputs_that_differ():
    def outputs(row):
        return lambda x: [neg(x), neg(inner := neg(x[row])), inner]

    before, after = written(outputs(1)), written(outputs(2))
    for node in after.graph.nodes:
        node.stack_trace = f'File "{node.name}.py", line 7, in step' if "_2" in node.name else None
    (finding,) = judged(after, before).findings
    assert (finding.tasks, finding.count) == (["neg_default_1", "neg_default_2"], 2)
    assert finding.where == {"neg_default_2": "neg_default_2.py:7"}
    assert "of output 1 is" in finding.witness[0] and finding.hint


def test_a_finding_on_all_ranks_names_the_first_and_counts_them_all():
    before = [written(lambda x: x[1].clone()) for _ in range(3)]
    report = judged([before[0], *(written(lambda x: x[2].clone()) for _ in range(2))], before)
    (finding,) = report.findings
    assert (finding.tasks, finding.count, len(finding.witness)) == (["rank1:clone"], 2, 1)
    assert finding.message.startswith("on rank 1, element")


@pytest.mark.parametrize(
    ("collective", "size"),
    [(reduce, 2), (lambda x: gather(x, 3), 3), (lambda x: broadcast(x, 3), 4)],
)
def test_a_lone_ranks_witness_says_how_large_its_group_is(collective, size):
    report = rewritten(lambda x: collective(x[1]), lambda x: collective(x[2]))
    assert report.findings[0].witness[0] == f"on a group of {size} ranks"


def test_the_caller_of_a_body_may_not_use_what_differs():
    after, before = written(lambda x: x[1].clone()), written(lambda x: x[2].clone())
    assert judged(after, before, body=True).verdict == "unknown"


def test_an_input_that_is_part_of_its_storage_is_told_by_its_own_elements():
    pair = (lambda x: x[1, 1].clone(), lambda x: x[0, 1].clone())
    assert "is element [0, 1] of input 0, and was element [1, 1]" in said(
        rewritten(*pair, numbered(3, 2)[1:])
    )
    assert "is byte 8 of the storage of input 0" in said(rewritten(*pair, numbered(2, 2).t()))


def test_a_proof_says_what_it_covers_and_assumes():
    def assumed(function, ranks):
        report = rewritten(function, function, ranks=ranks)
        return [
            any(w in a for a in report.assumptions) for w in ("an operator", "other ranks", "round")
        ]

    assert assumed(lambda x: neg(x), 1) == [True, False, False]
    assert assumed(lambda x: gather(x), 1) == [True, True, False]
    assert assumed(lambda x: reduce(x), 2) == [True, False, True]
    (claim,) = rewritten(lambda x, y: x, lambda x, y: x, ranks=2).claims
    assert claim.covered.startswith("2 outputs, 4 inputs and") and claim.engines == ["graph"]


def test_a_claim_that_is_refuted_or_read_off_the_nodes_names_its_engine():
    (refuted,) = rewritten(lambda x: x[1].clone(), lambda x: x[2].clone()).claims
    (alike,) = rewritten(lambda x: x.t_(), lambda x: x.t_()).claims
    assert refuted.engines == alike.engines == ["graph"]
    assert refuted.covered.startswith("1 output") and "node for node" in alike.covered


def test_the_report_keeps_what_it_held_and_values_wait_for_the_claims_that_they_rest_on():
    records = [read_graph(written(lambda x: neg(x)))]

    def amended(*claims):
        report = Report(claims=list(claims), assumptions=["earlier"])
        return with_same_values(report, records, records, Settings(engine="graph"), None)

    assert amended().assumptions[0] == "earlier"
    waiting = amended(unknown("race-free", "why")).claim("same-values")
    assert waiting.verdict == "unknown" and waiting.reason.startswith("not checked")


def test_a_run_on_all_ranks_may_find_a_fault_on_one():
    def scaled(factor):
        return written(lambda x: aten.sum.default(mul(x, factor)))

    (finding,) = judged([scaled(2), scaled(3)], [scaled(2), scaled(2)]).findings
    assert finding.message.startswith("on rank 1") and len(finding.witness) == 1
    assert finding.witness[0].startswith("on seeded random inputs, output 0 is")


def test_a_reduction_names_what_each_member_put_in():
    def ranks(*rows):
        return [written(lambda x, row=row: reduce(x[row]), numbered(4, 4)) for row in rows]

    report = judged(ranks(1, 3), ranks(1, 2))
    assert "element [1, 0] of input 0 and element [3, 0] of input 0, and was" in said(report)
    assert report.findings[0].witness[0].startswith("give each")


def test_what_rests_on_a_meta_that_may_be_stale_is_no_witness():
    report = rewritten(lambda x: aten.cummax.default(x, 0)[0], lambda x: x[1:].sin())
    assert said(report).startswith("unknown: output 0 is float32[3, 4]")


def test_a_lone_rank_may_not_drop_a_collective_that_is_not_followed():
    def uneven(x):
        return only(c10d.all_to_all_single.default(x, [1, 3], [1, 3], "0"))

    assert "nothing exchanges what" in said(rewritten(uneven, lambda x: None))


@pytest.mark.parametrize("takes", [[1, 3], [0, 0]])
def test_a_lone_rank_may_not_send_other_values_even_if_it_gets_none(takes):
    def sending(row):
        return lambda x: only(
            c10d.all_to_all_single.default(x[row], takes, [1, 3], "0"), neg(x[row])
        )

    assert said(rewritten(sending(0), sending(0))) == "proved"
    assert "nothing exchanges what all_to_all" in said(rewritten(sending(0), sending(1)))


def test_ranks_that_are_alike_cannot_all_gather_from_one_place():
    def in_place(x):
        return c10d.all_gather_into_tensor_out.default((z := x.clone())[:2], 2, "0", out=z)

    after, before = written(in_place), written(lambda x: gather(x[:2]))
    assert said(judged(after, before)) == "proved"
    assert "is not member 1's part" in said(judged([after] * 2, [before] * 2))


def test_a_run_for_a_lone_rank_says_how_large_its_group_is():
    report = rewritten(lambda x: reduce(mul(x, 2)), lambda x: reduce(mul(x, 3)))
    assert report.findings[0].witness[0] == "on a group of 2 ranks"


def test_a_reduction_with_a_constant_or_with_uninitialised_memory_has_no_witness():
    def product(other):
        mine = [written(lambda x, at=at: reduce(x[at], "product"), numbered(4, 4)) for at in (0, 1)]
        theirs = written(lambda x: reduce(other(x[0]), "product"))
        return judged([mine[0], theirs], [mine[1], theirs]).verdict

    assert product(lambda x: x) == "refuted"
    assert product(aten.zeros_like.default) == product(aten.empty_like.default) == "unknown"


def test_outputs_that_are_packed_otherwise_are_refuted_only_if_their_number_changes():
    sending = (lambda x: [x], lambda x: (x, only(c10d.isend.default(x, 1, 0, "0"))))
    assert rewritten(*sending).verdict == "unknown"


def test_a_timeout_that_is_long_enough_changes_nothing(monkeypatch):
    monkeypatch.setattr(evaluation, "_WORK_OF_A_TERM", 10**9)
    records, settings = (
        [read_graph(written(lambda x: neg(x)))],
        Settings(engine="graph", timeout=600),
    )
    assert with_same_values(Report(claims=[]), records, records, settings, None).verdict == "proved"


def test_a_value_may_come_from_a_call_that_only_another_rank_makes():
    def ranks(*functions):
        return [written(lambda x, f=f: mul(broadcast(f(x), 1), 2), numbered(4)) for f in functions]

    text = said(judged(ranks(neg, aten.abs.default), ranks(neg, neg)))
    assert text.startswith("refuted: on rank 0, output 0 depends on mul")
    assert "is a value whose elements are not followed" in text


def test_a_reduction_of_what_one_member_has_reduced_already_takes_a_run():
    def ranks(op):
        return [
            written(lambda x, at=at: reduce([reduce(x[0]), x[1]][at], op), numbered(4, 4))
            for at in (0, 1)
        ]

    (finding,) = judged(ranks("max"), ranks("sum")).findings
    assert finding.witness[0].startswith("on seeded")


def test_the_first_element_is_tried_where_no_difference_can_be_placed(monkeypatch):
    def give_up(*_):
        raise TooIntricateError

    monkeypatch.setattr(Content, "differences", give_up)
    text = said(rewritten(lambda x: x[1].clone(), lambda x: x[2].clone()))
    assert text.startswith("refuted: element [0] of output 0 is element [2, 0]")
