"""Ranks after a pass that adds or removes operators."""

import pytest
from msgspec.structs import replace

from schedproof.proofs.ranks.rewrite import (
    check_rewrite,
    with_order_beyond_values,
    with_shared_order,
)
from schedproof.proofs.settings import Settings
from schedproof.specs.ranks.place import Place
from schedproof.specs.ranks.program import Listed, Payload, Return, Wait
from tests.support.programs import all_reduce, check, op, outcome, program

A, B = op("a"), op("b")
WRITE, READ = op("a", writes=["x"]), op("b", reads=["x"])
P, END = all_reduce("p", "x"), op("end", kind=Return)
U, V = (Place("x").part(name, "where it lies") for name in "uv")


def wait(name, launch="p"):
    return op(name, kind=Wait, awaits=[launch])


def rewritten(new, old, engine="graph"):
    sides = [program(*new)], [program(*old)], Settings(engine=engine)
    return with_shared_order(check_rewrite(*sides), *sides, changed=[()])


BROKEN = "broken-dependency"
#: The outcome, the new program and the old one.
REWRITES = {
    "a conflict that only the old one has": (BROKEN, [B, A], [WRITE, READ]),
    "a conflict that only the new one has": (BROKEN, [READ, WRITE], [A, B]),
    "a conflict that neither has": ("proved", [READ, A], [WRITE, B]),
    "a need that only the old one has": (BROKEN, [B, A], [A, op("b", needs=["a"])]),
    "a need of a removed operator": ("proved", [B], [A, op("b", needs=["a"])]),
    "a transfer's old conflict": (BROKEN, [READ, all_reduce("p", "y")], [P, wait("w"), READ]),
    "a transfer's new conflict": (BROKEN, [READ, P], [all_reduce("p", "y"), wait("w"), READ]),
    "another wait for one transfer": ("proved", [P, wait("v"), READ], [P, wait("w"), READ]),
    "a payload of another size": (
        "proved",
        [replace(P, call=P.call._replace(payloads=(Payload("float32", (8,)),)))],
        [P],
    ),
    "a launch that was none": ("extra-task", [P], [op("p")]),
    "a launch that is none any more": ("lost-task", [op("p")], [P]),
    "parts that may conflict": (
        "unknown",
        [op("b", reads=[V]), op("a", writes=[U])],
        [op("a", writes=[U]), op("b", reads=[V])],
    ),
    "a baseline that races with what is removed": ("unknown", [READ], [P, READ]),
    "a swap beside a doubtful wait for an added launch": (
        BROKEN,
        [all_reduce("q", "y"), op("w", kind=Wait, finds=[Listed("q", doubt="?")]), READ, WRITE],
        [WRITE, READ],
    ),
    "nothing shared": ("unknown", [A], [B]),
    "a transfer left in flight at another end": (
        BROKEN,
        [P, op("exit", kind=Return)],
        [P, wait("w"), END],
    ),
    "a result that is returned too early": (
        BROKEN,
        [op("early", "s"), op("end", kind=Return, needs=["early"])],
        [END],
    ),
}


@pytest.mark.parametrize("case", REWRITES)
def test_a_rewrite(case):
    expected, new, old = REWRITES[case]
    assert outcome(rewritten(new, old)).split()[-1] == expected


def test_a_transfer_that_is_left_in_flight_is_one_finding_at_the_return():
    [finding] = rewritten([P, A, END], [P, wait("w"), A, END]).findings
    assert finding.tasks == ["p", "end"]


def test_a_race_is_shown_once_beside_the_order_that_it_breaks():
    findings = rewritten([P, READ], [P, wait("w"), READ], engine="z3")
    assert [finding.code for finding in findings.findings] == ["race", BROKEN]
    assert [note[:8] for note in findings.notes] == ["not comp", "z3 shows"]


def test_a_proof_says_how_much_was_compared():
    report = rewritten([A, B, op("c")], [A, B, op("d")])
    assert report.claim("dependencies").covered.endswith("and the order of 2 shared nodes")
    assert report.notes == ["not compared: 1 added node: c", "not compared: 1 removed node: d"]


def test_a_launch_that_has_lost_its_device_keeps_that_of_the_baseline():
    report = rewritten([P], [replace(P, device="cpu")])
    assert report.assumptions[-1].startswith("the transport is gloo: ")


Q, GRAPH = all_reduce("q", "y"), Settings(engine="graph")


@pytest.mark.parametrize(("ranks", "verdict"), [(1, "unknown"), (2, "proved")])
def test_an_earlier_wait_is_doubted_only_if_the_peers_are_unseen(ranks, verdict):
    new, old = program(P, wait("v"), Q), program(P, Q, wait("w"))
    assert check_rewrite([new] * ranks, [old] * ranks, GRAPH).verdict == verdict


@pytest.mark.parametrize("ranks", [1, 2])
def test_only_a_lone_rank_assumes_that_its_peers_delay_the_same_launches(ranks):
    new = program(Q, all_reduce("bucket", "z"), replace(P, needs=["bucket"]))
    report = check_rewrite([new] * ranks, [program(P, Q)] * ranks, GRAPH)
    assert ("every rank delays p behind the same buckets" in report.scope) == (ranks == 1)


def test_the_baseline_has_the_groups_that_are_given():
    ranks = [program(P, wait("w")), program(P, Q, wait("w", "q"))]
    assert check_rewrite(ranks, ranks, GRAPH, groups=[{"0": [0]}, {"0": [1]}]).verdict == "proved"


def test_one_rank_of_two_may_rename_a_launch():
    old, renamed = program(P, wait("w")), program(all_reduce("r", "x"), wait("w", "r"))
    sides = [old, renamed], [old, old], GRAPH
    assert with_shared_order(check_rewrite(*sides), *sides, changed=[(), ()]).verdict == "proved"


SET, USE = op("a", writes=["mode"]), op("b", reads=["mode"])
ALSO_X, SETTING = all_reduce("q", "x"), all_reduce("p", "mode")
#: The outcome on two ranks whose values are proved, the new program and the old one.
BEYOND_VALUES = {
    "a conflict over data": ("proved", [READ, WRITE], [WRITE, READ]),
    "a conflict over state": (BROKEN, [USE, SET], [SET, USE]),
    "a new conflict over state": (BROKEN, [USE, SET], [A, B]),
    "state that is set on another stream": (BROKEN, [replace(SET, stream="s"), USE], [SET, USE]),
    "a transfer's conflict over data": (
        "proved",
        [ALSO_X, wait("v", "q"), P],
        [P, wait("w"), ALSO_X],
    ),
    "a transfer's conflict over state": (BROKEN, [USE, SETTING], [SETTING, wait("w"), USE]),
    "a result that a launch no longer takes": ("proved", [P, SET], [SET, replace(P, needs=["a"])]),
    "a changed operator with no state": ("proved", [replace(op("other"), name="a")], [A]),
    "a changed operator with state": ("changed-task", [replace(SET, origin=B.origin)], [SET]),
}


@pytest.mark.parametrize("case", BEYOND_VALUES)
def test_equal_values_excuse_all_but_what_touches_state(case):
    expected, new, old = BEYOND_VALUES[case]
    sides = [program(*new, END)] * 2, [program(*old, END)] * 2, GRAPH
    options = {"changed": [["a"] if "changed" in case else []] * 2, "is_state": "mode".__eq__}
    assert outcome(with_order_beyond_values(check(program(A)), *sides, **options)) == expected


def test_a_rank_that_shares_nothing_hides_no_fault_of_another():
    sides = [program(A), program(USE, SET)], [program(B), program(SET, USE)], GRAPH
    options = {"changed": [(), ()], "is_state": "mode".__eq__}
    assert outcome(with_order_beyond_values(check(program(A)), *sides, **options)) == BROKEN
