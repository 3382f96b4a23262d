import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from schedproof import snapshot
from schedproof.specs.fx.changes import node_changes
from schedproof.specs.fx.records import NodeRecord, Ref
from tests.support.fx import check, outcome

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
