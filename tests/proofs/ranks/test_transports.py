"""Gloo's rules and NCCL's, on graphs: what is chosen, what differs, and what reports say."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from schedproof import InputError, NotProvedError, assert_verified, checked, verify
from schedproof.proofs.fx.check import graphs_plan
from schedproof.proofs.ranks import hangs
from schedproof.proofs.ranks.transports import report_under
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import withdraw
from schedproof.specs.ranks.lowering import lower
from schedproof.specs.ranks.transports import GLOO, NCCL
from schedproof.specs.report import ReportWarning
from tests.support import programs
from tests.support.fx import (
    aten,
    batch,
    batched_exchange,
    check,
    graph,
    order,
    outcome,
    receive,
    reduce,
    reordered,
    send,
    wait,
)


def on(device):
    with FakeTensorMode():
        return {name: torch.empty(4, 4, device=device) for name in ("x", "y", "z")}


CPU = on("cpu")


def crossed_groups(**options):
    return [
        graph(a=reduce("%x", one), b=reduce("%z", other), u=wait("%a"), v=wait("%b"), **options)
        for one, other in ("gh", "hg")
    ]


def a_wait_on_one_part_of_a_batch():
    first = graph(
        inputs=CPU,
        **batch("b", ("p", "irecv", 1, "%x"), ("q", "irecv", 1, "%y")),
        u=wait("%p"),
        **batch("c", ("s", "isend", 1, "%z")),
        v=wait("%q"),
        w=wait("%s"),
    )
    second = graph(
        inputs=CPU,
        **batch("b", ("s", "isend", 0, "%x")),
        **batch("c", ("r", "irecv", 0, "%y")),
        u=wait("%r"),
        **batch("d", ("t", "isend", 0, "%z")),
        v=wait("%s"),
        w=wait("%t"),
    )
    return [first, second]


def plain_exchange(peer):
    return graph(s=send("%x", peer), r=receive("%z", peer), u=wait("%s"), v=wait("%r"))


def tagged(*tags):
    return [
        graph(a=send("%x", 1, tag=1), b=send("%z", 1, tag=2)),
        graph(a=receive("%x", 0, tag=tags[0]), b=receive("%z", 0, tag=tags[1])),
    ]


ONLY_ON_NCCL = {
    "two groups in opposite orders": (crossed_groups, "deadlock"),
    "a wait on one part of a batch": (a_wait_on_one_part_of_a_batch, "deadlock"),
    "a batched send to a plain receive": (
        lambda: [graph(**batch("b", ("s", "isend", 1, "%x"))), graph(r=receive("%x", 0))],
        "deadlock",
    ),
    "a send that crosses a collective": (
        lambda: [graph(s=send("%x", 1), a=reduce("%z")), graph(a=reduce("%z"), r=receive("%x", 0))],
        "deadlock",
    ),
    "two plain sends that cross": (lambda: [plain_exchange(1), plain_exchange(0)], "deadlock"),
    "tags out of order": (lambda: tagged(2, 1), "mismatched-message"),
    "tags out of order in one batch": (
        lambda: [
            graph(**batch("b", ("p", "isend", 1, "%x", 1), ("q", "isend", 1, "%z", 2))),
            graph(**batch("b", ("p", "irecv", 0, "%x", 2), ("q", "irecv", 0, "%z", 1))),
        ],
        "mismatched-message",
    ),
}


def codes(report):
    return [warning.code for warning in report.warnings]


@pytest.mark.parametrize("case", ONLY_ON_NCCL)
def test_what_fails_only_on_nccl(case):
    make, expected = ONLY_ON_NCCL[case]
    ranks = make()
    auto, gloo, nccl = (check(ranks, engine="graph", transport=t) for t in ("auto", "gloo", "nccl"))
    assert (outcome(auto), codes(auto)) == ("proved", ["hangs-on-nccl"])
    assert (outcome(gloo), codes(gloo)) == ("proved", [])
    assert (outcome(nccl), codes(nccl)) == (expected, [])
    assert nccl.findings[0].message.endswith("(transport='gloo') this cannot happen")


ON_BOTH = {
    "two groups in one order": lambda: crossed_groups()[:1] * 2,
    "sends that cross in a batch": lambda: [batched_exchange(1), batched_exchange(0)],
    "one rank receives first": lambda: [plain_exchange(1), reordered(plain_exchange(0), "r s u v")],
    "tags in order": lambda: tagged(1, 2),
    "one batch that meets two": lambda: [
        batched_exchange(1),
        graph(**batch("b", ("s", "isend", 0, "%x")), **batch("c", ("r", "irecv", 0, "%z"))),
    ],
    "a chain of three": lambda: [
        graph(s=send("%x", 1)),
        graph(r=receive("%x", 0), s=send("%z", 2)),
        graph(r=receive("%x", 1)),
    ],
}


@pytest.mark.parametrize("transport", ["auto", "gloo", "nccl"])
@pytest.mark.parametrize("case", ON_BOTH)
def test_what_is_safe_on_both(case, transport):
    report = check(ON_BOTH[case](), engine="graph", transport=transport)
    assert (outcome(report), report.warnings) == ("proved", [])


def test_both_engines_find_a_cycle_of_launches_and_it_is_given_whole(monkeypatch):
    monkeypatch.setattr("schedproof.proofs.plan.check.AUTO_Z3_SIZE", 6_000)
    size = 8
    ranks = [
        graph(s=send("%x", (n + 1) % size), r=receive("%z", (n - 1) % size)) for n in range(size)
    ]
    report = check(ranks, transport="nccl")
    assert report.claim("deadlock-free").engines == ["graph", "z3"]
    assert report.claim("race-free").verdict == "unknown"
    [finding], [warning] = report.findings, check(ranks, engine="graph").warnings
    assert sorted(finding.tasks) == [f"rank{n}:s" for n in range(size)]
    assert "sends and receives that cross in one batch" in finding.hint
    for n in range(size):
        peer = f"rank{(n + 1) % size}"
        link = f"rank{n}:s waits for {peer}:r, which stands behind {peer}:s"
        assert link in finding.witness
        assert link in warning.message


def test_a_half_batched_pair_is_named_with_its_lines():
    ranks = [graph(r=receive("%x", 1)), graph(**batch("b", ("s", "isend", 0, "%x")))]
    next(n for n in ranks[0].graph.nodes if n.name == "r").stack_trace = 'File "a.py", line 3'
    [finding] = check(ranks, engine="graph", transport="nccl").findings
    assert (finding.tasks, finding.where) == (["rank1:b[0]", "rank0:r"], {"rank0:r": "a.py:3"})
    assert finding.witness[0].startswith("rank1:b[0] is in a batch")


def test_ranks_in_step_need_no_second_plan(monkeypatch):
    monkeypatch.setattr(hangs, "check_plan", None)
    for ranks in (crossed_groups()[:1] * 4, [batched_exchange(1), batched_exchange(0)]):
        assert check(ranks, engine="graph")
        assert check(ranks, engine="graph", transport="nccl")


def test_a_second_plan_that_runs_out_of_time_proves_nothing(monkeypatch):
    real = hangs.check_plan
    monkeypatch.setattr(
        hangs, "check_plan", lambda *a, **k: withdraw(real(*a, **k), ["deadlock-free"], "too slow")
    )
    ranks = ON_BOTH["a chain of three"]()
    assert (
        check(ranks, engine="graph", transport="nccl").claim("deadlock-free").reason == "too slow"
    )
    report = check(ranks, engine="graph")
    assert report and "NCCL's rules is not known: too slow" in report.notes[-1]


@pytest.mark.parametrize(
    ("options", "expected", "rules"),
    [
        ({"inputs": CPU}, "proved", "the transport is gloo:"),
        ({"inputs": on("cuda")}, "deadlock", "the transport is NCCL:"),
        ({"inputs": on("meta")}, "deadlock", "the transport is NCCL:"),
        ({"meta": False}, "unknown", "the transport is gloo or NCCL"),
        ({"inputs": CPU | {"x": on("cuda")["x"]}}, "unknown", "the transport is gloo or NCCL"),
    ],
)
def test_auto_follows_the_device(options, expected, rules):
    ranks = crossed_groups(**options)
    report = check(ranks, engine="graph")
    assert outcome(report) == expected
    assert report.assumptions[-1].startswith(rules)
    assert check(ranks[:1] * 2, engine="graph")


def test_with_no_device_a_claim_is_decided_only_if_both_transports_agree():
    reason = check(crossed_groups(meta=False), engine="graph").claim("deadlock-free").reason
    assert "pass transport=" in reason and "On NCCL: rank0:a and rank1:a wait" in reason
    twice = graph(s=send("%x", 1), u=wait("%s"), v=wait("%x"), meta=False)
    assert "On gloo: v waits for s" in check(twice, engine="graph").claim("deadlock-free").reason
    racy = graph(s=send("%x", 1), w=(aten.neg_.default, "%x"), meta=False)
    assert outcome(check(racy, engine="graph")) == "race"


def test_the_device_is_found_through_waits_and_in_the_baseline():
    chained = graph(a=reduce("%x"), u=wait("%a"), b=reduce("%u"))
    bare = graph(a=reduce("%x"), u=wait("%a"), b=reduce("%u"), meta=False)
    for report in (check(chained, engine="graph"), check(bare, chained, engine="graph")):
        assert report.assumptions[-1].startswith("the transport is gloo:")


def test_ranks_on_different_kinds_of_device_are_not_known_to_meet():
    ranks = [graph(a=reduce("%x"), inputs=on(device)) for device in ("cpu", "cuda")]
    assert "back end for each" in check(ranks, engine="graph").claim("messages").reason


def test_a_report_names_a_transport_only_if_something_is_launched():
    for transport in ("auto", "nccl"):
        assumptions = check(graph(), engine="graph", transport=transport).assumptions
        assert "no input is in flight, unless the graph waits on it" in assumptions
        assert not any("transport" in line for line in assumptions)


def test_a_batch_brings_an_assumption_on_its_group():
    def assumed(module):
        return any("first batch" in line for line in check(module, engine="graph").assumptions)

    assert (assumed(batched_exchange(1)), assumed(plain_exchange(1))) == (True, False)


def test_a_fault_of_both_transports_blames_neither_and_gets_no_warning():
    ranks = [reordered(rank, "a u b v") for rank in crossed_groups()]
    for transport in ("auto", "nccl"):
        report = check(ranks, engine="graph", transport=transport)
        assert (outcome(report), report.warnings) == ("deadlock", [])
        assert "transport=" not in report.findings[0].message


@pytest.mark.parametrize("tag", [-1, 2**31])
def test_a_tag_that_gloo_cannot_take_is_not_proved(tag):
    ranks = [graph(s=send("%x", 1, tag=tag)), graph(r=receive("%x", 0, tag=tag))]
    assert "is not from 0 to" in check(ranks, engine="graph").claim("messages").reason


def test_a_tag_that_is_computed_is_not_known_to_meet():
    inputs = CPU | {"n": 0}
    ranks = [graph(s=send("%x", 1, tag="%n"), inputs=inputs), graph(r=receive("%x", 0))]
    assert "not known until it runs" in check(ranks, engine="graph").claim("messages").reason


def test_with_no_device_a_doubt_under_either_transport_stands():
    ranks = [graph(s=send("%x", 1), meta=False), graph(meta=False)]
    report = check(ranks, engine="graph", groups=[{"0": [0, 1]}] * 2)
    assert "no partner" in report.claim("deadlock-free").reason


def test_a_picture_shows_the_waits_of_its_transport():
    module = graph(s=send("%x", 1), u=wait("%s"), v=wait("%x"))
    waits = [graphs_plan([module], transport=each).task("v").waits for each in ("auto", "nccl")]
    assert waits == [{"s done": 2}, {"s done": 1}]


def test_a_send_and_a_receive_with_different_tags_hang_on_gloo():
    ranks = [graph(s=send("%x", 1, tag=1), u=wait("%s")), graph(r=receive("%x", 0))]
    assert outcome(check(ranks, engine="graph")) == "deadlock mismatched-message"


def test_a_launch_with_no_partner_may_hold_up_the_rest_on_nccl():
    ranks = [graph(s=send("%x", 1), a=reduce("%z"), u=wait("%a")), graph(a=reduce("%z"))]
    auto, nccl = (check(ranks, engine="graph", transport=each) for each in ("auto", "nccl"))
    assert (auto.claim("deadlock-free").verdict, auto.warnings) == ("proved", [])
    assert "no partner" in nccl.claim("deadlock-free").reason


def test_the_option_reaches_every_way_to_check():
    ranks = crossed_groups()
    assert outcome(verify(ranks, engine="graph", transport="nccl")) == "deadlock"
    with pytest.raises(NotProvedError, match="hangs-on-nccl"):
        assert_verified(ranks, engine="graph", strict=True)
    assert_verified(ranks, engine="graph", strict=True, transport="gloo")
    twice = graph(s=send("%x", 1), u=wait("%s"), v=wait("%x"))
    for same_nodes in (True, False):
        options = {"engine": "graph", "same_nodes": same_nodes}
        assert order(checked(lambda gm: gm, transport="nccl", **options)(twice)) == "s u v"
        with pytest.raises(NotProvedError, match="a second time"):
            checked(lambda gm: gm, **options)(twice)


@pytest.mark.parametrize("name", ["NCCL", None, ["gloo"]])
def test_another_name_is_refused(name):
    with pytest.raises(InputError, match="transport must be 'auto', 'nccl' or 'gloo'"):
        verify(graph(), transport=name)
    with pytest.raises(InputError, match="transport must be"):
        checked(print, transport=name)
    with pytest.raises(InputError, match="transport must be"):
        programs.check(programs.program(), transport=name)


@pytest.mark.parametrize(("transport", "assumed"), [("gloo", 1), ("nccl", 0), ("auto", 0)])
def test_groups_are_assumed_to_be_independent_only_on_gloo(transport, assumed):
    report = check(graph(a=reduce("%x"), meta=False), engine="graph", transport=transport)
    assert sum("progress independently" in line for line in report.assumptions) == assumed
    assert sum(".item() waits for no transfer" in line for line in report.assumptions) == 1


def test_what_either_transport_assumes_or_doubts_stays_in_the_joint_report():
    proved = check(graph(a=reduce("%x")), engine="graph")
    reports = {each: replace(proved, assumptions=[each.name]) for each in (GLOO, NCCL)}
    assert report_under([GLOO, NCCL], reports.get).assumptions[:2] == ["gloo", "nccl"]
    for doubting in reports:
        doubted = reports | {doubting: withdraw(proved, ["race-free"], "a doubt")}
        assert report_under([GLOO, NCCL], doubted.get).claim("race-free").reason == "a doubt"


def test_a_claim_that_the_transports_disagree_on_quotes_its_own_finding():
    ranks = [graph(s=send("%x", 1, tag=1), u=wait("%s")), graph(r=receive("%x", 0))]
    reports = {GLOO: check(ranks, engine="graph"), NCCL: check(tagged(1, 2), engine="graph")}
    joint = report_under([GLOO, NCCL], reports.get)
    hang, mismatch, *_ = reports[GLOO].findings
    assert hang.claim != mismatch.claim
    for finding in (hang, mismatch):
        claim = joint.claim(finding.claim)
        assert claim.reason.endswith(f"On gloo: {finding.message}")
        assert claim.covered == reports[GLOO].claim(finding.claim).covered != ""


def test_the_other_transport_is_checked_only_to_explain_a_finding():
    assert report_under([GLOO], {GLOO: check(graph(), engine="graph")}.__getitem__)


def hangs_of(ranks):
    return hangs.Hangs(lower(ranks, transport=GLOO)[0], None, Settings(engine="graph"))


def crossed_programs():
    return [
        programs.program(*(programs.all_reduce(name, name, group=name) for name in names))
        for names in ("gh", "hg")
    ]


def test_a_hang_on_nccl_replaces_an_earlier_doubt():
    proved = programs.check(crossed_programs(), transport="gloo")
    doubted = withdraw(proved, ["deadlock-free"], "a doubt")
    claim = hangs_of(crossed_programs()).added_to(doubted, NCCL).claim("deadlock-free")
    assert (claim.verdict, claim.reason, claim.engines) == ("refuted", "", ["graph"])
    half_batched = ONLY_ON_NCCL["a batched send to a plain receive"][0]()
    assert check(half_batched, transport="nccl").claim("deadlock-free").engines == ["graph"]


def test_a_warning_of_a_hang_on_nccl_gives_its_lines_and_keeps_what_was_said(monkeypatch):
    earlier = ReportWarning(code="hangs-on-nccl", message="an earlier one")
    proved = programs.check(crossed_programs(), transport="gloo")
    proved = replace(proved, warnings=[earlier], notes=["a note"])
    kept, added = hangs_of(crossed_programs()).warned(proved).warnings
    assert (kept, set(added.where.values())) == (earlier, {"train.py:g", "train.py:h"})
    monkeypatch.setattr(
        hangs, "check_plan", lambda *_, **__: withdraw(proved, ["permutation"], "?")
    )
    assert hangs_of(crossed_programs()).warned(proved).notes[0] == "a note"


def test_ranks_whose_messages_differ_get_no_warning_about_nccl():
    first, _ = crossed_groups()
    second = graph(a=reduce("%x", "h"), b=reduce("%z", "g", "max"), u=wait("%a"), v=wait("%b"))
    report = check([first, second], engine="graph")
    assert (outcome(report), report.warnings) == ("mismatched-message", [])


def test_a_hang_that_is_shown_already_is_not_sought_again():
    ranks = [reordered(rank, "a u b v") for rank in crossed_groups()]
    assert len(check(ranks, engine="graph", transport="nccl").findings) == 1


def test_the_given_groups_reach_the_check_of_the_ranks():
    ranks = [graph(a=reduce("%x")), graph()]
    assert check(ranks, engine="graph", groups=[{"0": [0]}, {"0": [1]}])
    assert outcome(check(ranks, engine="graph", groups=[{"0": [0, 1]}] * 2)) != "proved"


def test_a_half_batched_pair_is_named_batch_first_on_either_rank():
    ranks = [graph(**batch("b", ("s", "isend", 1, "%x"))), graph(r=receive("%x", 0))]
    [finding] = check(ranks, engine="graph", transport="nccl").findings
    assert finding.tasks == ["rank0:b[0]", "rank1:r"]


def test_one_rank_that_depends_on_the_transport_has_all_checked_under_both_rules():
    sender = graph(
        meta=False, **batch("b", ("s", "isend", 1, "%x")), u=wait("%x"), w=(aten.neg_.default, "%x")
    )
    receiver = graph(meta=False, **batch("b", ("r", "irecv", 0, "%x")))
    claim = check([sender, receiver, graph()], engine="graph").claim("race-free")
    assert (claim.verdict, "On NCCL: " in claim.reason) == ("unknown", True)
