"""Changes that look safe within one graph, but hang its peers or its caller."""

import pytest
import torch

from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.settings import Settings
from tests.support.fx import (
    aten,
    c10d,
    check,
    graph,
    outcome,
    receive,
    reduce,
    reduce_in_place,
    reordered,
    send,
    wait,
)
from tests.support.gloo_pool import GlooPool, RanksHung


def exchange(names, peer=1):
    """A name that ends in 2 is a node of the pass's own."""
    nodes = {
        "s": send("%x", peer),
        "r": receive("%z", peer),
        "r2": receive("%z", peer),
        "u": wait("%s"),
        "u2": wait("%s"),
        "v": wait("%r"),
        "v2": wait("%r2"),
        "a": reduce("%x"),
        "a2": reduce("%x"),
        "b": wait("%a"),
        "b2": wait("%a2"),
        "flat": (aten.reshape.default, "%z", [-1]),
        "maybe": wait("%flat"),
        "maybe2": wait("%flat"),
    }
    return graph(**{name: nodes[name] for name in names.split()})


def rewritten(new, old):
    return check_graphs([new], [old], Settings(), same_nodes=False, transport="gloo")


@pytest.mark.parametrize(
    ("new", "old", "reason"),
    [
        ("s u2 r v", "s r u v", "s may now be awaited sooner"),
        ("s r u2 v", "s r v", "s may now be awaited sooner"),
        ("flat r maybe2 s u v", "flat r s u v", "r may now be awaited sooner"),
        ("s u r2 v2", "s u", "the pass adds r2"),
        ("r v", "s r u v", "the pass removes s"),
        ("s r u2 v", "s r u v", ""),
        ("s r u2 v", "s u r v", ""),
        ("s u a2 b2", "s a u b", ""),
        ("flat r maybe s u2 v", "flat r maybe s u v", ""),
        ("flat r s maybe2 u v", "flat r s u v", ""),
    ],
)
def test_a_rewrite_asks_no_more_of_the_peers_than_its_baseline(new, old, reason):
    claim = rewritten(exchange(new), exchange(old)).claim("deadlock-free")
    assert claim.verdict == ("unknown" if reason else "proved")
    assert claim.reason.startswith(reason)


def test_a_transfer_that_stays_in_flight_excuses_no_other():
    sent = {"s": send("%z", 1)}
    old = graph(**sent, a=reduce_in_place("%x"), w=wait("%a"))
    new = graph(**sent, b=reduce_in_place("%x"))
    assert outcome(rewritten(new, old)) == "broken-dependency"
    assert outcome(rewritten(new, graph(**sent, a=reduce_in_place("%x")))) == "proved"
    assert outcome(rewritten(old, old)) == "proved"


def returning(peer, returns="s", order="c s alias fresh r w v"):
    module = graph(
        c=(aten.clone.default, "%x"),
        w=wait("%c"),
        s=send("%c", peer),
        alias=(aten.alias.default, "%s"),
        fresh=(aten.clone.default, "%alias"),
        r=receive("%z", peer),
        v=wait("%r"),
        returns=returns,
    )
    return reordered(module, order)


@pytest.mark.parametrize(
    ("returns", "transport", "expected"),
    [
        ("s", "gloo", "unknown"),
        ("alias", "gloo", "unknown"),
        ("fresh", "gloo", "proved"),
        ("v", "gloo", "proved"),
        ("s", "nccl", "proved"),
    ],
)
def test_the_caller_may_wait_on_a_returned_send_a_second_time(returns, transport, expected):
    module = returning(1, returns, "c s r w v alias fresh")
    assert check(module, transport=transport).claim("deadlock-free").verdict == expected


def test_a_send_that_only_the_caller_waits_on_is_proved():
    module = graph(s=send("%x", 1), returns="s")
    assert outcome(check(module)) == "proved"


def _run_and_wait(rank, build, options):
    for result in build(peer=1 - rank, **options)(torch.ones(4, 4), torch.ones(4, 4)):
        c10d.wait_tensor(result)


@pytest.mark.parametrize(
    ("build", "before", "after"),
    [
        (exchange, {"names": "s r u v"}, {"names": "s u2 r v"}),
        (returning, {"order": "c w s alias fresh r v"}, {}),
    ],
)
def test_on_gloo_these_changes_hang(build, before, after):
    with GlooPool(2) as pool:
        pool.run(_run_and_wait, build, before)
        pool.still = 3
        with pytest.raises(RanksHung):
            pool.run(_run_and_wait, build, after)
