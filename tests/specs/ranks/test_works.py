"""What a wait really ends. `test_works_on_gloo.py` holds real processes to the same rules."""

import operator
from contextlib import suppress

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import NotProvedError, checked, declare_effects, trace_ranks
from schedproof.specs.ranks.program import Listed, Wait
from schedproof.specs.ranks.transports import GLOO
from schedproof.specs.ranks.works import sooner_wait, under
from tests.support import programs
from tests.support.fx import (
    aten,
    batch,
    c10d,
    check,
    gather,
    graph,
    order,
    outcome,
    receive,
    reduce,
    reordered,
    send,
    wait,
)
from tests.support.waiting import halo, halves, overlapped, saving, scattered

WRITE_X = (aten.neg_.default, "%x")
SEND_X = batch("b", ("s", "isend", 1, "%x"))
TWO_RECEIVES = batch("b", ("p", "irecv", 1, "%x"), ("q", "irecv", 1, "%z"))
#: It may be `x` itself, or a copy.
PERHAPS_X = (aten.reshape.default, "%x", [-1])


def outcomes(*graphs, **options):
    return tuple(
        outcome(check(*graphs, engine="graph", transport=transport, **options))
        for transport in ("gloo", "nccl")
    )


#: On gloo, and on NCCL.
ONE_RANK = {
    "a wait on what is sent ends the send": (
        ("proved", "proved"),
        {"s": send("%x", 1), "u": wait("%x"), "w": WRITE_X},
    ),
    "a wait on both": (
        ("deadlock", "proved"),
        {"s": send("%x", 1), "u": wait("%s"), "v": wait("%x")},
    ),
    "two waits on the result": (
        ("proved", "proved"),
        {"s": send("%x", 1), "u": wait("%s"), "v": wait("%s")},
    ),
    "two waits on a receive": (
        ("proved", "proved"),
        {"r": receive("%x", 1), "u": wait("%r"), "v": wait("%x")},
    ),
    "a receive into what was sent": (
        ("deadlock", "proved"),
        {"s": send("%x", 1), "u": wait("%s"), "r": receive("%x", 1), "v": wait("%r")},
    ),
    "a receive into what was sent, left to the caller": (
        ("unknown", "proved"),
        {"s": send("%x", 1), "u": wait("%s"), "r": receive("%x", 1)},
    ),
    "a wait on what is sent in a batch": (
        ("proved", "race"),
        {**SEND_X, "u": wait("%x"), "w": WRITE_X},
    ),
    "a wait on both, in a batch": (
        ("deadlock", "proved"),
        {**SEND_X, "u": wait("%s"), "v": wait("%x")},
    ),
    "a wait on another part of the batch": (
        ("race", "proved"),
        {**TWO_RECEIVES, "u": wait("%q"), "w": WRITE_X},
    ),
    "a wait that may miss a batch does not end it": (
        ("unknown", "unknown"),
        {"c": PERHAPS_X, **TWO_RECEIVES, "v": wait("%c"), "w": WRITE_X},
    ),
    "a wait on another batch": (
        ("race", "race"),
        {**SEND_X, **batch("c", ("r", "irecv", 1, "%z")), "u": wait("%r"), "w": WRITE_X},
    ),
    "a wait on what may have been sent": (
        ("unknown", "proved"),
        {"c": PERHAPS_X, "s": send("%c", 1), "u": wait("%s"), "v": wait("%x")},
    ),
    "a wait that may miss the send does not end it": (
        ("unknown", "unknown"),
        {"c": PERHAPS_X, "s": send("%c", 1), "v": wait("%x"), "w": (aten.neg_.default, "%x")},
    ),
    "a wait that may find a launch leaves a race open": (
        ("unknown", "unknown"),
        {"c": PERHAPS_X, "r": receive("%x", 1), "v": wait("%c"), "w": WRITE_X},
    ),
    "but not one above that wait": (
        ("race", "race"),
        {"c": PERHAPS_X, "r": receive("%x", 1), "w": WRITE_X, "v": wait("%c")},
    ),
    "a wait on a sent input may end a transfer of the caller's": (
        ("unknown", "unknown"),
        {"g": gather("%x"), "s": send("%x", 1), "v": wait("%x")},
    ),
    "one on a tensor that the graph made ends none": (
        ("proved", "proved"),
        {"y": (aten.neg.default, "%x"), "g": gather("%y"), "s": send("%y", 1), "v": wait("%y")},
    ),
    "a write between the waits of a reduce-scatter": (
        ("race", "proved"),
        scattered(w=(aten.neg_.default, "%u"), v=wait("%q")),
    ),
    "such a write after another collective": (
        ("race", "proved"),
        {
            "a": reduce("%x"),
            "t": wait("%a"),
            **scattered(w=(aten.neg_.default, "%u"), v=wait("%q")),
        },
    ),
    "a write to its input between them": (("proved", "proved"), scattered(w=WRITE_X, v=wait("%q"))),
    "a read between them": (
        ("proved", "proved"),
        scattered(w=(aten.neg.default, "%u"), v=wait("%q")),
    ),
    "a write after them, and then another wait": (
        ("proved", "proved"),
        scattered(v=wait("%q"), w=(aten.neg_.default, "%u"), again=wait("%q")),
    ),
    "a write after the only wait": (("proved", "proved"), scattered(w=(aten.neg_.default, "%u"))),
    "a write before what may be the second wait": (
        ("unknown", "proved"),
        scattered(w=(aten.neg_.default, "%u"), t=(aten.type_as.default, "%q", "%q"), v=wait("%t")),
    ),
}


@pytest.mark.parametrize("case", ONE_RANK)
def test_one_rank(case):
    expected, nodes = ONE_RANK[case]
    assert outcomes(graph(**nodes)) == expected


def test_a_second_wait_is_found_by_both_engines_and_blamed_on_gloo(monkeypatch):
    monkeypatch.setattr("schedproof.proofs.plan.check.AUTO_Z3_SIZE", 6_000)
    report = check([graph(**ONE_RANK["a wait on both"][1]), graph(r=receive("%x", 0))])
    [finding] = report.findings
    assert report.claim("deadlock-free").engines == ["graph", "z3"]
    assert finding.message.startswith("rank0:v waits for rank0:s a second time")
    assert finding.message.endswith("(transport='nccl') this cannot happen")
    assert finding.hint == (
        "rank0:v stands below rank0:s, which sends that very storage and not a clone"
    )


def test_a_doubt_about_a_second_wait_names_the_wait_that_may_miss():
    module = graph(**ONE_RANK["a wait on what may have been sent"][1])
    reason = check(module, engine="graph").claim("deadlock-free").reason
    assert reason.startswith("on gloo v hangs if it waits for s a second time, and that depends")


def test_a_transports_rules_are_applied_once_and_leave_only_doubts_to_be_found():
    perhaps = Listed("b", doubt="a fact")
    waiting = programs.op("w", kind=Wait, finds=[Listed("a"), perhaps])
    launches = [programs.all_reduce(name, name) for name in "ab"]
    resolved = under(programs.program(programs.allocate("a"), *launches, waiting), GLOO)
    assert under(resolved, GLOO) is resolved
    assert (resolved.instructions[-1].awaits, resolved.instructions[-1].finds) == (["a"], [perhaps])


def test_a_wait_that_only_perhaps_finds_a_launch_may_be_sooner_too():
    launch, early = programs.all_reduce("a", "x"), programs.op("w", kind=Wait)
    sunk = programs.program(launch, programs.op("w", kind=Wait, finds=[Listed("a", doubt="?")]))
    assert sooner_wait(sunk, programs.program(early, launch)) == ("w", "a")
    assert sooner_wait(sunk, programs.program(launch)) is None


def test_with_no_device_one_send_among_collectives_is_checked_under_both_rules():
    inputs = {"x": torch.ones(4)}
    module = graph(inputs=inputs, meta=False, a=reduce("%x"), **SEND_X, u=wait("%x"), w=WRITE_X)
    assert "On NCCL: " in check(module, engine="graph").claim("race-free").reason


def own_send(x, peer):
    return c10d.isend(x, peer, 0, "0")


def test_a_declared_send_is_not_known_to_be_listed_under_what_it_sends():
    declare_effects(own_send, communicates="send", peer="peer", blocking=False)
    sending = {"s": (own_send, "%x", 1)}
    assert outcomes(graph(**sending, u=wait("%s"), w=WRITE_X)) == ("proved", "proved")
    assert outcomes(graph(**sending, u=wait("%s"), v=wait("%x"))) == ("unknown", "proved")
    assert "proved" not in outcomes(graph(**sending, v=wait("%x"), w=WRITE_X))


def test_a_second_wait_on_a_collective_returns():
    waits = [programs.op(name, kind=Wait, awaits=["a"]) for name in "uv"]
    program = programs.program(programs.all_reduce("a", "x"), *waits)
    assert programs.check(program, transport="gloo")


def test_a_write_that_a_later_wait_undoes_names_both():
    before = graph(**scattered(v=wait("%q"), w=(aten.neg_.default, "%u")))
    race, dependency = check(reordered(before, "c p q u w v"), before, engine="graph").findings
    assert race.message.startswith("w writes a result of c, which v then overwrites")
    assert sorted(race.tasks) == ["c", "w"]
    assert race.hint == "a wait on a result of c stands below w: move v to just before w"
    assert dependency.hint == "w has to stay below every wait for c: move v to just before w"
    assert outcomes(reordered(before, "c p q v u w"), before) == ("proved", "proved")


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ("u m v", {}, "unknown"),
        ("u m v", {"weight": False}, "proved"),
        ("v u m", {}, "proved"),
        ("v u m", {"payload": True}, "unknown"),
    ],
)
def test_each_wait_on_a_reduce_scatter_raises_the_version_of_all_results(names, options, expected):
    before = saving(**options)
    assert outcome(check(reordered(before, f"c p q {names}"), before, engine="graph")) == expected


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (reduce("%x"), "proved"),
        ((c10d.all_reduce_coalesced.default, ["%z", "%x"], "sum", "0"), "proved"),
        ((c10d.broadcast.default, "%x", 0, "0"), "proved"),
        ((c10d.all_reduce_.default, "%x", "sum", "0"), "race"),
        ((c10d.broadcast_.default, "%x", 0, "0"), "race"),
        ((c10d.all_gather_into_tensor.default, "%x", 2, "0"), "race"),
        ((c10d.reduce_scatter_tensor.default, "%x", "sum", 2, "0"), "race"),
        ((c10d.all_to_all_single.default, "%x", [2, 2], [2, 2], "0"), "race"),
    ],
)
def test_an_input_may_be_written_in_flight_only_if_the_launch_clones_it(launch, expected):
    assert outcomes(graph(a=launch, w=WRITE_X)) == (expected, expected)


def test_a_launch_that_clones_its_input_still_reads_it():
    before = graph(a=reduce("%x"), w=WRITE_X)
    assert outcomes(reordered(before, "w a"), before) == ("broken-dependency",) * 2


def sunk_below_a_send(peer):
    """The wait `v` is not needed, but below `s` it holds the receive up."""
    before = graph(
        a=reduce("%x"), u=wait("%a"), v=wait("%a"), s=send("%u", peer), r=receive("%z", peer)
    )
    return reordered(before, "a u s v r"), before


def test_a_wait_that_sinks_below_a_send_of_its_storage_waits_for_that_send():
    after, before = zip(sunk_below_a_send(1), sunk_below_a_send(0), strict=True)
    assert outcome(check(list(after), list(before), engine="graph")) == "deadlock"
    reason = check(after[0], before[0], engine="graph").claim("deadlock-free").reason
    assert reason.startswith("v may now wait for s too")


@pytest.mark.parametrize(("names", "expected"), [("a b u c v", "unknown"), ("a b c u v", "proved")])
def test_a_lone_rank_may_wait_for_a_launch_no_sooner_than_before(names, expected):
    top, bottom = ((c10d.all_reduce_.default, f"%{row}", "sum", "0") for row in ("top", "bottom"))
    before = halves(a=top, u=wait("%a"), b=bottom, c=reduce("%z"), v=wait("%b"))
    assert outcomes(reordered(before, f"top bottom {names}"), before) == (expected, expected)


@pytest.mark.parametrize(("names", "expected"), [("c a v b", "unknown"), ("c a b v", "proved")])
def test_a_wait_that_may_find_a_launch_may_close_a_cycle(names, expected):
    first = graph(c=PERHAPS_X, a=send("%c", 1), b=reduce("%z"), v=wait("%x"))
    second = graph(b=reduce("%z"), u=wait("%b"), r=receive("%x", 0))
    report = check([reordered(first, names), second], engine="graph", transport="gloo")
    assert report.claim("deadlock-free").verdict == expected


def test_beside_an_unknown_operator_no_rank_may_wait_for_a_launch_sooner():
    def rank(*names):
        parts = {
            "w": programs.op("w", kind=Wait, awaits=["a"] if names[0] == "a" else []),
            **{name: programs.all_reduce(name, name) for name in "ab"},
        }
        return programs.program(*map(parts.get, names), opaque=["f"])

    for names, expected in (("awb", "unknown"), ("wab", "proved")):
        report = programs.check([rank(*names)] * 2, [rank(*"wab")] * 2, transport="gloo")
        assert report.verdict == expected


def test_a_transfer_that_a_rewrite_perhaps_still_ends_is_not_refuted():
    after = graph(a=reduce("%x"), t=(operator.getitem, "%a", 0), v=wait("%t"))
    with pytest.raises(NotProvedError) as error:
        checked(lambda _: after, same_nodes=False)(graph(a=reduce("%x"), u=wait("%a")))
    assert error.value.report.verdict == "unknown"


def test_a_rewrite_lists_only_nodes_as_added():
    checked_pass = checked(lambda _: graph(**scattered(v=wait("%q"))), same_nodes=False)
    with suppress(NotProvedError):
        checked_pass(graph())
    assert checked_pass.report.notes[0] == "compared by value: 5 added nodes: c, p, q, u and v"


def test_the_overlap_pass_keeps_a_wait_above_a_send_from_its_storage():
    before = [halo(0), halo(1)]
    after = list(map(overlapped, before))
    assert order(after[0]).index(" v") < order(after[0]).index(" s")
    assert outcomes(after, before) == ("proved", "proved")
    hung = reordered(before[0], "top bottom r s v use u")
    assert outcomes([hung, before[1]], before) == ("deadlock", "proved")


@pytest.mark.parametrize("sending", [{"s": send("%u", 1)}, batch("b", ("s", "isend", 1, "%u"))])
def test_the_overlap_pass_keeps_a_write_below_the_wait_that_ends_a_send(sending):
    before = graph(
        a=reduce("%x"), u=wait("%a"), **sending, v=wait("%u"), w=(aten.neg_.default, "%u")
    )
    assert check(overlapped(before), before, engine="graph", transport="gloo")


def test_a_send_that_stays_listed_under_an_input_is_an_assumption():
    def assumed(module):
        return [line for line in check(module, engine="graph").assumptions if "next run" in line]

    [line] = assumed(halo(0))
    assert "gets a new x: PyTorch keeps s listed under it, so the next run's v" in line
    assert not assumed(graph(s=send("%x", 1), u=wait("%s")))
    assert not assumed(graph(s=send("%x", 1), u=wait("%x")))
    assert not assumed(graph(u=wait("%x"), r=receive("%x", 1)))


@pytest.mark.parametrize(
    ("mode", "shared", "expected"),
    [("fake", False, "proved"), ("fake", True, "deadlock"), ("real", True, "unknown")],
)
def test_a_send_from_one_input_is_listed_under_another_in_its_storage(mode, shared, expected):
    def step(edge, ghost):
        c10d.wait_tensor(c10d.isend(edge, 1, 0, "0"))
        return c10d.wait_tensor(c10d.irecv(ghost, 1, 0, "0"))

    def build(rank):
        edge, ghost = torch.ones(2, 4)
        return make_fx(step, tracing_mode=mode)(edge, ghost if shared else ghost.clone())

    assert outcomes(trace_ranks(build, 2)[0]) == (expected, "proved")
