"""What a report on rank programs doubts, assumes and notes."""

import pytest
from msgspec.structs import replace

from schedproof.proofs.plan.check import ASSUMPTION
from schedproof.proofs.ranks.check import NO_BASELINE
from schedproof.specs.errors import InputError
from schedproof.specs.ranks.program import Call, Computed, Launch, Listed, Return, Wait
from tests.support.programs import all_reduce, check, op, outcome, program

P, Q, N = all_reduce("p", "x"), all_reduce("q", "y"), op("n")
W = op("w", kind=Wait, awaits=["p"])


def message(collective, **arguments):
    return op("m", kind=Launch, call=Call(collective, {"group_name": "0", **arguments}, ()))


def unknown(report):
    return [claim.claim for claim in report.claims if claim.verdict == "unknown"]


def test_there_must_be_a_rank():
    with pytest.raises(InputError, match="no graph"):
        check([])


@pytest.mark.parametrize(
    "groups",
    [
        {0: {}, 1: {}},
        [{}],
        [{}, []],
        [{"g": [0], "h": 1}, {}],
        [{"g": [0, "1"]}, {}],
        [{"g": {0}}, {}],
    ],
)
def test_groups_are_a_mapping_of_lists_for_each_rank(groups):
    with pytest.raises(InputError, match="one dict for each rank"):
        check([program(N)] * 2, groups=groups)


def test_an_unmodelled_operator_voids_proofs_of_order_but_no_refutation():
    report = check(program(N, unmodelled=["set_"]))
    assert unknown(report) == ["deadlock-free", "race-free", "dependencies", "messages"]
    assert report.claim("messages").reason == "set_ cannot be modelled yet"
    assert outcome(check(program(P, op("a", reads=["x"]), unmodelled=["set_"]))) == "race"


def test_launches_that_cannot_be_matched_void_a_refutation_too():
    ranks = [program(message("broadcast", src=root)) for root in (Computed("%n"), 0)]
    assert outcome(check(ranks)) == "unknown"


#: A new order of P Q W N, and its outcome on two ranks that also have an opaque operator.
BESIDE_OPAQUE = [
    ([P, Q, W, N], "proved"),
    ([N, P, Q, W], "proved"),
    ([P, W, Q, N], "unknown"),
    ([Q, P, W, N], "unknown"),
]


@pytest.mark.parametrize(("order", "expected"), BESIDE_OPAQUE)
def test_beside_an_opaque_operator_no_rank_may_wait_any_sooner(order, expected):
    new, old = program(*order, opaque=["f"]), program(P, Q, W, N, opaque=["f"])
    assert outcome(check([new] * 2, [old] * 2)) == expected


def test_beside_an_opaque_operator_a_lone_rank_is_refuted_for_that_alone():
    report = check(program(Q, P, opaque=["f"]), program(P, Q, opaque=["f"]))
    assert (outcome(report), unknown(report)) == ("broken-dependency", [])


def test_an_opaque_operator_needs_a_baseline_and_may_be_a_missing_partner():
    assert outcome(check(program(N, opaque=["f"]))) == "unknown"
    ranks = [program(P, W), program(N, opaque=["f"])]
    assert outcome(check(ranks, ranks, groups=[{"0": [0, 1]}] * 2)) == "unknown"


def test_a_report_assumes_only_what_its_programs_call_for():
    def assumed(*ranks, **options):
        first, *rest = check(list(ranks), **options).assumptions
        assert first == ASSUMPTION
        return [" ".join(line.split()[:3]) for line in rest]

    caller, rules = "the caller waits", [".item() waits for", "the transport is"]
    assert assumed(program(N, assumptions=["all is well"])) == ["all is well"]
    assert assumed(program(P)) == [caller, "the other ranks", *rules]
    assert assumed(program(P), program(P)) == [caller, "a group's members", *rules]
    pair = program(message("isend", dst=1)), program(message("irecv", src=0))
    assert assumed(*pair, groups=[{"0": [0, 1]}] * 2) == [caller, *rules]
    assert assumed(program(P), transport="gloo")[-2] == "process groups progress"


def test_a_lone_rank_and_the_transport_limit_a_proof():
    def scope(*ranks):
        return [" ".join(line.split()[:3]) for line in check(list(ranks)).scope]

    assert sorted(scope(program(P))) == ["the other ranks", "the transport is"]
    assert scope(program(P), program(P)) == ["the transport is"]


def test_a_report_keeps_the_plans_notes_and_says_what_a_baseline_would_add():
    report = check(program(P, op("a", reads=["x"])), engine="z3")
    assert (report.notes[0].startswith("z3 shows"), report.notes[1:]) == (True, [NO_BASELINE])


@pytest.mark.parametrize(("kept", "noted"), [("a", True), ("ab", False)])
def test_a_baseline_that_is_mostly_not_found_by_name_is_explained(kept, noted):
    notes = check(program(*map(op, kept)), program(*map(op, "abcd"))).notes
    assert any("renames nodes" in note for note in notes) == noted


def test_a_finding_on_a_later_rank_names_its_launch():
    [finding] = check([program(P, W, N), program(P, op("a", reads=["x"]), W)]).findings
    assert sorted(finding.tasks) == ["rank1:a", "rank1:p"]


def test_a_baseline_binds_the_subject_with_its_needs_beside_its_ended_transfers():
    end = op("end", kind=Return)
    new, old = program(op("b"), op("a"), end), program(op("a"), op("b", needs=["a"]), end)
    assert outcome(check(new, old)) == "broken-dependency"


def test_a_lone_rank_has_no_tag_to_match():
    assert outcome(check(program(message("isend", dst=1, tag=Computed("%n"))))) == "proved"


SEND = message("isend", dst=0)
ONCE, TWICE = (op(name, kind=Wait, awaits=["m"]) for name in ("once", "twice"))
PERHAPS_TWICE = op("perhaps", kind=Wait, finds=[Listed("m", by_input=True, doubt="a fact")])


def test_a_send_that_may_be_awaited_twice_is_doubted_on_a_later_rank_too():
    ranks = [program(message("irecv", src=1)), program(SEND, ONCE, PERHAPS_TWICE)]
    assert check(ranks, transport="gloo").claim("deadlock-free").reason.startswith("on gloo perh")


def test_a_wait_that_may_hang_voids_no_sure_deadlock():
    assert outcome(check(program(SEND, ONCE, TWICE, PERHAPS_TWICE), transport="gloo")) == "deadlock"


def test_nor_does_a_wait_that_has_sunk_below_a_launch():
    old = program(op("w", kind=Wait), P, SEND, ONCE)
    new = program(P, W, SEND, ONCE)
    assert check(new, old, transport="gloo").claim("deadlock-free").verdict == "unknown"
    new, old = program(P, W, SEND, ONCE, TWICE), program(*old.instructions, TWICE)
    assert check(new, old, transport="gloo").claim("deadlock-free").verdict == "refuted"


def test_one_batch_among_other_launches_is_enough_for_the_assumption_on_batches():
    report = check(program(P, replace(SEND, batch="b")))
    assert any("before its first batch" in line for line in report.assumptions)
