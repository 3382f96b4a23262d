import pytest

from schedproof.specs.fx.changes import changed_nodes
from schedproof.specs.fx.records import NodeRecord, Ref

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
    assert bool(changed_nodes(records("new", now), records("gone", was))) == changed
