import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import snapshot
from schedproof.specs.fx.autograd import VERSION
from schedproof.specs.fx.changes import is_state, node_changes
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.modes import GRAD
from schedproof.specs.fx.records import Constant, NodeRecord, Ref
from tests.support.fx import aten, check, graph, outcome, reduce, send

X, Y, GONE, NEW = map(Ref, ("x", "y", "gone", "new"))


def records(extra, argument):
    sources = [NodeRecord(name, "placeholder", name) for name in ("x", "y", extra)]
    return [*sources, NodeRecord("a", "call_function", "f", (), {"k": argument})]


@pytest.mark.parametrize(
    ("was", "now", "changed"),
    [
        (X, X, False),
        (GONE, Y, False),
        (X, NEW, False),
        ([X, GONE], (X, Y), False),
        ({"p": GONE}, {"p": Y}, False),
        (X, Y, True),
        (X, 1, True),
        (1, 1.0, True),
        ([X], X, True),
        ([X], [X, X], True),
        ([1, 2], [Constant("1, 2")], True),
        ({"p": X}, {"p": Y}, True),
        ({"p": X}, {"p": X, "q": X}, True),
        ({"p": X}, X, True),
    ],
)
def test_an_argument_may_only_move_off_a_removed_node_or_onto_an_added_one(was, now, changed):
    assert bool(node_changes(records("new", now), records("gone", was)).changed) == changed


@pytest.mark.parametrize(("keys", "expected"), [("uv", ("proved", 2)), ("vu", ("changed-task", 3))])
def test_the_results_of_a_live_graph_keep_their_keys(keys, expected):
    def traced(keys):
        def step(pair):
            return dict(zip(keys, (pair[0] + 1, pair[1] * 3), strict=True))

        return make_fx(step, tracing_mode="fake")([torch.ones(()), torch.ones(())])

    after = traced(keys)
    result = after([torch.ones(()), torch.ones(())])["u"]
    assert (outcome(check(after, snapshot(traced("uv")))), result) == expected


def test_each_in_place_twin_is_found():
    new, old = (
        read_graph(graph(a=(target, "%x"), b=(target, "%z")))
        for target in (aten.neg_.default, aten.neg.default)
    )
    assert node_changes(new, old) == (set(), {"a", "b"}, set())


@pytest.mark.parametrize(
    ("one", "other", "beyond"),
    [
        ((aten.neg.default, "%x"), (aten.abs.default, "%x"), set()),
        ((aten.neg.default, "%x"), (torch._C._set_grad_enabled, False), {"a"}),
        (reduce("%x"), send("%x", 1), {"a"}),
    ],
)
def test_a_change_goes_beyond_values_if_either_side_switches_a_mode_or_sends(one, other, beyond):
    sides = [read_graph(graph(a=call)) for call in (one, other)]
    assert node_changes(*sides) == node_changes(*sides[::-1]) == ({"a"}, set(), beyond)


def test_modes_and_versions_are_state_and_a_storage_is_not():
    assert [is_state(buffer) for buffer in (GRAD, VERSION + "x", "x")] == [True, True, False]
