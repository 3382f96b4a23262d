"""What launches and waits touch and find, and that the overlap pass keeps what each wait does."""

import operator
import random
from collections import Counter

import pytest
import torch

from schedproof import declare_effects
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.footprints import footprints
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.specs.fx.waits import WorkLists, awaited_launches, copied_by_waits, wait_order
from schedproof.specs.plan.columns import Mode
from tests.support.fx import (
    aten,
    batch,
    c10d,
    check,
    gather,
    graph,
    order,
    receive,
    reduce,
    send,
    wait,
)
from tests.support.limits import sampled

pytestmark = pytest.mark.usefixtures("no_copies")


def drawn_graph(draw):
    """Each launch is soon waited for, through a result or through what it was handed."""
    nodes = {
        "top": (aten.slice.Tensor, "%x", 0, 0, 2),
        "bottom": (aten.slice.Tensor, "%x", 0, 2, 4),
        "either": (aten.type_as.default, "%z", "%z"),
    }
    tensors = ["top", "bottom", "z", "either"]
    for n in range(draw.randrange(2, 7)):
        a, b = (f"%{name}" for name in draw.sample(tensors, 2))
        p, q, c = f"p{n}", f"q{n}", f"c{n}"
        scatter = (c10d.reduce_scatter_tensor_coalesced.default, [a, b], "sum", 1, "0")
        items = {p: (operator.getitem, f"%{c}", 0), q: (operator.getitem, f"%{c}", 1)}
        launch, waited = draw.choice(
            [
                ({p: send(a, 1)}, [p]),
                ({p: send(a, 1)}, [a[1:]]),
                ({p: receive(a, 1)}, [p]),
                ({p: reduce(a)}, [p, p]),
                (batch(c, (p, "isend", 1, a), (q, "irecv", 1, b)), draw.choice([[p, q], [q]])),
                (batch(c, (p, "isend", 1, a)), [a[1:]]),
                ({c: scatter, **items}, [p, q]),
            ]
        )
        nodes |= launch | {f"w{n}_{i}": wait(f"%{name}") for i, name in enumerate(waited)}
        if "isend" not in str(launch):
            tensors.append(f"w{n}_0")
        work = draw.choice([aten.neg.default, aten.neg_.default])
        nodes[f"n{n}"] = (work, f"%{draw.choice(tensors)}")
    return graph(**nodes)


def test_what_is_proved_under_a_transport_stays_so():
    seen = Counter()
    for seed in sampled(range(1500), every=30):
        draw = random.Random(seed)
        before = drawn_graph(draw)
        config = PassConfig(cost=lambda _, draw=draw: draw.randrange(9), max_memory_growth=None)
        after = AutoOverlapPass().run(snapshot_graph(before), config)
        for transport in ("gloo", "nccl"):
            if check(before, engine="graph", transport=transport):
                report = check(after, before, engine="graph", transport=transport)
                assert report, (seed, order(before), order(after), str(report))
                seen[transport] += order(after) != order(before)
    assert min(seen["gloo"], seen["nccl"]) > 5


def found(**nodes):
    """The footprints of the inputs, of these nodes and of the output."""
    return footprints(read_graph(graph(**nodes)))


def touched(accesses):
    return {(place.buffer, Mode(mode).name, bool(place.widening)) for place, mode in accesses}


def own_receive(tensor, peer):
    raise NotImplementedError


def test_a_transfer_writes_an_argument_that_the_launch_does_not_return():
    options = {"communicates": "receive", "peer": "peer", "writes": ["tensor"]}
    declare_effects(own_receive, **options, blocking=False)
    assert ("x", "WRITE", False) in touched(found(r=(own_receive, "%x", 1))[2].transfer)


def test_a_launch_that_clones_reads_its_input_at_once_and_is_listed_under_its_result():
    *_, cloning, gathering, _ = found(a=reduce("%x"), g=gather("%x"))
    assert touched(cloning.accesses) == {("x", "READ", False)}
    assert [[each.storage for each in f.storages] for f in (cloning, gathering)] == [["a"], ["g"]]


@pytest.mark.parametrize(("launch", "widened"), [(send("%c", 1), True), (gather("%c"), False)])
def test_only_a_launch_that_does_not_pack_may_touch_the_gaps_of_a_view(launch, widened):
    transfer = found(c=(aten.select.int, "%x", 1, 0), a=launch)[3].transfer
    assert ("x", "READ", widened) in touched(transfer)


MADE = {"y": (aten.neg.default, "%x")}
WRITES, MAY_WRITE = {("y", "WRITE", False)}, {("y", "WRITE", True)}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"s": send("%y", 1)}, set()),
        ({"r": receive("%y", 1)}, set()),
        ({"g": gather("%y")}, WRITES),
        ({"w": (aten.neg_.default, "%y")}, WRITES),
        ({"r": (own_receive, "%y", 1)}, WRITES),
        ({"s": send("%x", "%y")}, WRITES),
        ({"s": send("%y", 1), "f": (print, "%z")}, MAY_WRITE),
    ],
)
def test_a_wait_on_no_result_writes_unless_only_the_graph_can_have_launched_there(nodes, expected):
    declare_effects(own_receive, communicates="receive", peer="peer", writes=["tensor"])
    accesses = found(**MADE, **nodes, v=wait("%y"))[-2].accesses
    assert {each for each in touched(accesses) if each[0] == "y"} == expected


#: With no layout known, `c` may be `x` itself, or a copy.
PERHAPS_X = {"inputs": {"x": torch.ones(4)}, "meta": False, "c": (aten.reshape.default, "%x", [4])}


def test_what_may_be_a_copy_has_a_list_of_its_own_and_perhaps_its_sources():
    [own] = found(**PERHAPS_X, v=wait("%c"))[-2].storages
    assert (own.storage, own.perhaps) == ("c", ("c", "x"))


@pytest.mark.parametrize(("launched", "waited"), [("%c", "%x"), ("%x", "%c")])
def test_the_doubt_of_a_wait_says_what_may_be_a_copy(launched, waited):
    [work] = WorkLists(found(**PERHAPS_X, r=receive(launched, 1), v=wait(waited))).found[3]
    assert work.doubt.startswith("whether c is a copy or a view")


def test_a_blocking_launch_is_on_no_list():
    declare_effects(own_receive, communicates="receive", peer="peer", aliases=["tensor"])
    assert WorkLists(found(r=(own_receive, "%x", 1), v=wait("%r"))).found == {3: []}


def test_each_input_that_keeps_a_send_listed_is_an_assumption():
    first, second = WorkLists(found(v=wait("%z"), s=send("%z", 1))).assumptions()
    assert first.startswith("no input is in flight")
    assert second.startswith("on gloo, each run gets a new z")


def test_the_waits_of_every_reduce_scatter_copy_its_results():
    nodes = {}
    for c in "cd":
        nodes[c] = (c10d.reduce_scatter_tensor_coalesced.default, ["%x", "%z"], "sum", 2, "0")
        nodes |= {f"{c}0": (operator.getitem, f"%{c}", 0), f"{c}w": wait(f"%{c}0")}
    copied = copied_by_waits(found(**nodes))
    assert {name: len(each) for name, each in copied.items()} == {"cw": 2, "dw": 2}


def test_a_wait_awaits_only_the_launches_that_it_surely_finds_under_a_result():
    launches = {"s": send("%x", 1), "p": receive("%c", 1), "r": receive("%x", 1)}
    assert awaited_launches(found(**PERHAPS_X, **launches, v=wait("%x"))) == {5: [4]}


def test_a_wait_may_end_every_batch_that_touches_its_storage_and_no_other_node():
    ended = wait_order(
        found(
            **MADE,
            t=(aten.neg.default, "%x"),
            other=(aten.add.Tensor, "%x", "%t"),
            **batch("b", ("p", "isend", 1, "%x"), ("q", "irecv", 1, "%y")),
            **batch("c", ("r", "isend", 1, "%x"), ("s", "irecv", 1, "%z")),
            v=wait("%x"),
        )
    ).ended
    [accesses] = ended.values()
    assert {place.buffer for place, _ in accesses} & set("xyzt") == set("xyz")


@pytest.mark.parametrize(
    ("returns", "expected"), [("s", ["s"]), ("view", ["s"]), ("copy", []), ("x", [])]
)
def test_a_send_is_returned_by_its_result_or_an_alias_of_that(returns, expected):
    uses = {"view": (aten.alias.default, "%s"), "copy": (aten.clone.default, "%s")}
    nodes = found(s=send("%x", 1), **uses, returns=returns)
    assert WorkLists(nodes).returned_sends(nodes[-1].node) == expected
