from operator import getitem

import pytest
import torch

from schedproof.specs.errors import InputError
from schedproof.specs.fx.declared import declare_effects
from tests.support.fx import aten, check, graph, outcome, reduce_in_place, reordered, wait

BROKEN = "broken-dependency"
READ = (aten.neg.default, "%x")


def function():
    return lambda tensor, other=None, *, peer=0: None


def swapped(**nodes):
    before = graph(**nodes)
    *rest, a, b = nodes
    return outcome(check(reordered(before, " ".join([*rest, b, a])), before))


@pytest.mark.parametrize(
    ("options", "other", "expected"),
    [
        ({}, READ, "proved"),
        ({}, (aten.neg_.default, "%x"), BROKEN),
        ({"writes": ["tensor"]}, READ, BROKEN),
        ({"writes": ["other"]}, READ, "proved"),
        ({"writes": ["tensor"]}, (aten.t.default, "%x"), "proved"),
        ({"resizes": ["tensor"]}, (aten.t.default, "%x"), BROKEN),
        ({"random": True}, (aten.rand.default, [1]), BROKEN),
    ],
)
def test_a_declaration_settles_what_was_unknown(options, other, expected):
    mine = function()
    assert swapped(a=(mine, "%x", {"other": "%z"}), b=other) == "unknown"
    declare_effects(mine, **options)
    assert swapped(a=(mine, "%x", {"other": "%z"}), b=other) == expected


def test_a_view_that_is_resized_may_reach_the_rest_of_its_storage():
    grow = function()
    declare_effects(grow, resizes=["tensor"])
    rows = {"u": (aten.select.int, "%x", 0, 0), "v": (aten.select.int, "%x", 0, 1)}
    pair = {"a": (aten.neg_.default, "%u"), "b": (aten.neg.default, "%v")}
    assert [swapped(**rows, **pair), swapped(**rows, g=(grow, "%u"), **pair)] == [
        "proved",
        "unknown",
    ]


def test_a_transfer_fills_what_it_is_declared_to_write_until_its_wait():
    receive = function()
    declare_effects(receive, communicates="receive", peer="peer", writes=["tensor"], blocking=False)
    assert swapped(y=(receive, "%x"), a=wait("%y"), b=READ) == f"{BROKEN} race"


def test_a_later_declaration_replaces_an_earlier_one():
    mine = function()
    for aliases, expected in (((), "proved"), (["tensor"], BROKEN)):
        declare_effects(mine, aliases=aliases)
        assert swapped(v=(mine, "%x"), a=(aten.neg_.default, "%v"), b=READ) == expected


def test_a_declaration_does_not_pass_to_a_new_function_of_the_same_name(monkeypatch):
    old, new = function(), function()
    old.__name__ = new.__name__ = "kernel"
    monkeypatch.setitem(globals(), "kernel", old)
    declare_effects(old)
    assert swapped(a=(old, "%x"), b=READ) == "proved"
    monkeypatch.setitem(globals(), "kernel", new)
    assert swapped(a=(new, "%x"), b=READ) == "unknown"


def test_what_a_schema_marks_as_written_counts_too():
    @torch.library.custom_op("declared_test::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x.add_(1)

    declare_effects(bump)
    packet = torch.ops.declared_test.bump
    assert [swapped(a=(op, "%x"), b=READ) for op in (packet, packet.default)] == [BROKEN] * 2


def test_a_receive_hoisted_above_a_custom_send_is_refuted_once_declared():
    send, receive = function(), function()

    def rank(peer):
        return graph(s=(send, "%x", {"peer": peer}), r=(receive, "%z", {"peer": peer}))

    before = [rank(1), reordered(rank(0), "r s")]
    after = [reordered(before[0], "r s"), before[1]]
    assert outcome(check(after, before)) == "unknown"
    declare_effects(send, communicates="send", peer="peer")
    declare_effects(receive, communicates="receive", peer="peer", writes=["tensor"])
    assert [outcome(check(ranks, before)) for ranks in (before, after)] == ["proved", "deadlock"]


def test_a_launch_that_does_not_block_needs_a_wait():
    launch = function()
    declare_effects(launch, communicates="collective", group="other", blocking=False)
    module = graph(y=(launch, "%x", "dp"), w=wait("%y"), a=(aten.neg_.default, "%x"))
    assert [outcome(check(m)) for m in (module, reordered(module, "y a w"))] == ["proved", "race"]


def test_a_blocking_call_ends_no_other_transfer_into_its_storage():
    receive = function()
    declare_effects(receive, communicates="receive", peer="peer", aliases=["tensor"])
    module = graph(
        u=(aten.select.int, "%x", 0, 0),
        v=(aten.select.int, "%x", 0, 1),
        y=reduce_in_place("%u"),
        r=(receive, "%v"),
        a=(aten.neg.default, "%u"),
    )
    assert outcome(check(module)) == "race"


def test_a_declared_collective_may_have_the_name_of_a_functional_one():
    def all_to_all_single(tensor):
        return tensor

    declare_effects(all_to_all_single, communicates="collective")
    assert outcome(check([graph(a=(all_to_all_single, "%x"))] * 2)) == "proved"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"writes": ["tenser"]}, "writes names 'tenser'.*'tensor', 'other', 'peer'"),
        ({"aliases": "tensor"}, "must be a list"),
        ({"random": "yes"}, "True or False"),
        ({"communicates": "isend"}, "must be 'send'"),
        ({"communicates": "send"}, "needs peer="),
        ({"communicates": "send", "peer": "dst"}, "peer names 'dst'"),
        ({"group": "other"}, "need communicates="),
    ],
)
def test_a_bad_declaration_is_refused_and_changes_nothing(options, message):
    mine = function()
    with pytest.raises(InputError, match=message):
        declare_effects(mine, **options)
    assert swapped(a=(mine, "%x"), b=READ) == "unknown"


def test_a_name_is_no_target():
    with pytest.raises(InputError, match="an operator or a function"):
        declare_effects("mylib::send")


def traced(module, **values):
    for each in module.graph.nodes:
        if each.name in values:
            each.meta["val"] = values[each.name]
    return module


@pytest.mark.parametrize(
    ("aliases", "start", "read", "expected"),
    [
        ([], 0, 0, "unknown"),
        (["tensor"], 2, 2, "unknown"),
        (["tensor"], 0, 0, BROKEN),
        (["tensor"], 0, 2, "proved"),
    ],
)
def test_a_transfer_may_return_any_part_of_its_argument(aliases, start, read, expected):
    mine, x = function(), torch.ones(4)
    declare_effects(mine, communicates="collective", writes=["tensor"], aliases=aliases)
    module = graph(
        inputs={"x": x},
        r=(mine, "%x"),
        head=(aten.slice.Tensor, "%r", 0, 0, 2),
        half=(aten.slice.Tensor, "%x", 0, read, read + 2),
        a=(aten.neg_.default, "%head"),
        b=(aten.neg.default, "%half"),
    )
    traced(module, r=x[start:], head=x[start:][:2], a=x[start:][:2])
    assert outcome(check(reordered(module, "r head half b a"), module)) == expected


def test_a_wait_on_the_argument_ends_only_a_transfer_that_surely_returns_it():
    mine, x = function(), torch.ones(4)
    options = {"writes": ["tensor"], "aliases": ["tensor"], "blocking": False}
    declare_effects(mine, communicates="collective", **options)

    def verdict(waited, **values):
        nodes = {"r": (mine, "%x"), "w": wait(waited), "a": (aten.neg.default, "%r")}
        return outcome(check(traced(graph(inputs={"x": x}, **nodes), **values)))

    assert [verdict("%x"), verdict("%x", r=x.clone())] == ["unknown", "unknown"]
    assert [verdict("%x", r=x), verdict("%r")] == ["proved", "proved"]


@pytest.mark.parametrize("form", ["new", "in place", "in a list that is an input"])
def test_a_transfer_with_several_results_ends_only_once_each_is_waited_on(form):
    """It may be two collectives, and then a wait on the first result ends only the first."""
    mine, x, z = function(), torch.ones(4), torch.ones(4)
    in_place = {} if form == "new" else {"writes": ["tensor"], "aliases": ["tensor"]}
    declare_effects(mine, communicates="collective", blocking=False, **in_place)
    module = graph(
        inputs={"x": x, "z": z, "both": [x, z]},
        y=(mine, "%both" if "list" in form else ["%x", "%z"]),
        first=(getitem, "%y", 0),
        second=(getitem, "%y", 1),
        u=wait("%first"),
        v=wait("%second"),
        use=(aten.neg.default, "%second"),
        clear=(aten.zero_.default, "%z"),
    )
    results = (x, z) if in_place else (x.clone(), z.clone())
    traced(module, y=results, first=results[0], second=results[1])

    def verdict(order, against=None):
        return check(reordered(module, f"y first second {order}"), against).verdict

    assert [verdict("u v use clear"), verdict("v u use clear")] == ["proved", "proved"]
    assert [verdict("u use v clear"), verdict("u clear v use")] == ["unknown", "unknown"]
    assert (verdict("u v clear use", module) == "proved") == (not in_place)
